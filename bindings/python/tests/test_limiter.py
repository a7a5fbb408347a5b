import asyncio
import enum
import subprocess
import sys
import time
from datetime import timedelta
from types import MappingProxyType

import pytest
from conftest import PATIENCE, eventually

from sluicegate import (
    ClosedError,
    ConfigError,
    DeniedError,
    InvalidRequestError,
    Limiter,
    ManualClock,
    StoreUnavailableError,
)

USERS = "rules: [{name: users, per: [user], algorithm: sliding-window, limit: 10/day}]"
BANK = """rules:
  - {name: slots, algorithm: concurrency, limit: 1, hold: 1h}
  - {name: bank, breaker: {error_ratio: 100%, min_calls: 2, open_for: 1h}}"""


def test_values_count_as_their_text():
    limiter = Limiter(rules_text=USERS)
    seven = enum.IntEnum("Number", {"SEVEN": 7}).SEVEN
    left = [limiter.check({"user": user}).remaining for user in ("7", 7, b"7", seven, "true", True)]
    assert left == [9, 8, 7, 6, 9, 8]
    assert limiter.check(MappingProxyType({"user": "7", "plan": None})).remaining == 5
    assert not limiter.check({"user": "7"}, 6)
    assert (limiter.status()["allowed"], limiter.status()["denied"]) == (7, 1)


@pytest.mark.parametrize(
    ("attributes", "cost", "kind", "cause"),
    [
        ({"user": 1.5}, 1, TypeError, "'user' must be str"),
        ("user", 1, TypeError, "Mapping"),
        ({"user": "\ud800"}, 1, InvalidRequestError, "surrogates"),
        ({"user": "x" * 20_000}, 1, InvalidRequestError, "longer"),
        ({}, -1, InvalidRequestError, "whole number"),
        ({}, 1.5, InvalidRequestError, "whole number"),
    ],
)
def test_bad_input_names_its_cause(attributes, cost, kind, cause):
    with pytest.raises(kind, match=cause):
        Limiter(rules_text=USERS).check(attributes, cost)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs rules"),
        ({"rules": "missing.yaml"}, "missing.yaml"),
        ({"rules_text": "rules: [{name: a, limit: often}]"}, "often"),
        ({"rules_text": USERS, "stor": "memory"}, "stor"),
        ({"rules_text": USERS, "store_timeout": -1}, "store_timeout"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(ConfigError, match=cause):
        Limiter(**options)


def test_a_rules_file_is_followed_and_its_faults_are_logged(rules, caplog):
    with Limiter(rules(USERS), trusted_proxies=["10.0.0.0/8", "::1"]) as limiter:
        rules(USERS.replace("10/day", "20/day"))
        eventually(lambda: limiter.check({}, 0).limit == 20)
        rules(USERS.replace("10/day", "often"))
        eventually(lambda: "often" in caplog.text)
    with pytest.raises(ClosedError):
        limiter.check({})


def test_usage_is_saved_when_the_program_exits(tmp_path):
    program = f"""import sluicegate
limiter = sluicegate.Limiter(rules_text={USERS!r}, data_dir={str(tmp_path)!r})
print(limiter.check({{}}).remaining)"""
    runs = [
        subprocess.check_output([sys.executable, "-c", program], timeout=PATIENCE) for _ in "ab"
    ]
    assert runs == [b"9\n", b"8\n"]


@pytest.mark.parametrize("guard", [lambda it: it.admit({}), lambda it: it.check({}).ticket])
def test_a_block_holds_its_slot_and_reports_how_it_ended(guard):
    limiter = Limiter(rules_text=BANK)
    for raised in (KeyboardInterrupt, KeyboardInterrupt, OSError, OSError):
        with pytest.raises(raised), guard(limiter):
            assert limiter.check({}).rule == "slots"
            raise raised
    with pytest.raises(DeniedError) as denied, limiter.admit({}):
        pass
    assert denied.value.decision.reason == "breaker-open"


def test_admit_waits_its_turn_and_a_cancelled_wait_frees_its_slot():
    queue = "\n  - {name: queue, algorithm: leaky-bucket, limit: 10/s, max_wait: 1s}"
    limiter = Limiter(rules_text=BANK + queue, clock=ManualClock())

    async def admitted():
        started = time.monotonic()
        async with limiter.admit({}):
            return time.monotonic() - started

    async def main():
        await admitted()
        waiting = asyncio.create_task(admitted())
        await asyncio.sleep(0)
        assert limiter.check({}).rule == "slots"
        waiting.cancel()
        await asyncio.wait([waiting])
        assert await admitted() >= 0.2

    asyncio.run(main())


@pytest.mark.parametrize("in_thread", [False, True])
def test_waiting_for_the_store_blocks_neither_the_loop_nor_the_gil(redis, in_thread):
    limiter = Limiter(rules_text=USERS, store=redis.url, store_timeout=timedelta(seconds=PATIENCE))
    assert limiter.check({}).remaining == 9

    async def main():
        with redis.frozen():
            check = asyncio.to_thread(limiter.check, {}) if in_thread else limiter.check_async({})
            waiting = asyncio.create_task(check)
            await asyncio.sleep(0.1)
            assert not waiting.done()
        return await waiting

    decision = asyncio.run(main())
    assert (decision.remaining, decision.degraded) == (8, False)


def test_an_id_is_replayed_and_settled_on_another_node(redis):
    options = {"store": redis.url, "store_timeout": 0.5, "id_lifetime": 600}
    with Limiter(rules_text=USERS, **options) as one, Limiter(rules_text=USERS, **options) as other:
        with one.admit({}, 5, id="order-1") as decision:
            assert not decision.replayed
        assert other.check({}, 5, id="order-1").replayed
        asyncio.run(other.settle_async("order-1", 2))
        one.settle("order-1", 2)
        assert one.check({}, 0).remaining == 8
        one.check({}, id="order-2")
        with redis.frozen(), pytest.raises(StoreUnavailableError):
            other.settle("order-2", 0)


def test_a_cancelled_check_frees_its_slot(redis):
    limiter = Limiter(rules_text=BANK, store=redis.url, store_timeout=PATIENCE)
    limiter.check({}, 0)
    with redis.frozen(), pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(limiter.check_async({}), 0.05))
    eventually(lambda: limiter.check({}).allowed)


def test_only_a_stated_success_hands_an_attempt_back():
    limiter = Limiter(rules_text="rules: [{name: pin, limit: 9/day, count: errors}]")
    left = []
    for work in [
        lambda ticket: ticket.done("ok"),
        lambda ticket: ticket.done_with_status(204, 0),
        lambda ticket: None,
        lambda ticket: ticket.done(),
        lambda ticket: ticket.done_with_status(401, 0),
    ]:
        with limiter.admit({}) as decision:
            work(decision.ticket)
        left.append(limiter.check({}, cost=0).remaining)
    with limiter.check({}).ticket:
        pass
    assert [*left, limiter.check({}, cost=0).remaining] == [9, 9, 8, 7, 6, 5]
