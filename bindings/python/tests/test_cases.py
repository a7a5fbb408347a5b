"""`cases.json`, which every language's package runs."""

import asyncio
import json
from pathlib import Path

import pytest

import sluicegate

FILE = json.loads((Path(__file__).parents[2] / "cases.json").read_text(encoding="utf-8"))
ERRORS = {
    "invalid-request": sluicegate.InvalidRequestError,
    "conflict": sluicegate.ConflictError,
    "unknown-id": sluicegate.UnknownIdError,
}
ABSENT = {"degraded": False, "replayed": False, "would_deny": []}


def blocking(limiter, method, *args, **kwargs):
    return getattr(limiter, method)(*args, **kwargs)


def on_a_loop(limiter, method, *args, **kwargs):
    return asyncio.run(getattr(limiter, method + "_async")(*args, **kwargs))


@pytest.mark.parametrize("call", [blocking, on_a_loop])
@pytest.mark.parametrize("case", FILE["cases"], ids=lambda case: case["name"])
def test_case(case, call):
    clock, tickets = sluicegate.ManualClock(FILE["start_ms"] / 1000), {}

    def run(step):
        if "done" in step:
            return tickets[step["done"]].done(step["outcome"])
        if "settle" in step:
            return call(limiter, "settle", step["settle"], step["cost"])
        given = {name: step[name] for name in ("cost", "id") if name in step}
        decision = call(limiter, "check", step["check"], **given)
        assert (decision.ticket is not None) == ("ticket" in step), step
        tickets[step.get("ticket")] = decision.ticket
        return decision

    rules = json.dumps(case["rules"], ensure_ascii=False)
    with sluicegate.Limiter(rules_text=rules, clock=clock) as limiter:
        for step in case["steps"]:
            clock.advance(step.get("advance_ms", 0) / 1000)
            expected = step.get("expect", {})
            if "error" in expected:
                with pytest.raises(ERRORS[expected["error"]]):
                    run(step)
                continue
            decision = run(step)
            for field, value in expected.items():
                assert getattr(decision, field) == (
                    ABSENT.get(field) if value is None else value
                ), step
