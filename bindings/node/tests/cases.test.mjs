// cases.json, which every language's package runs.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";

import { ManualClock } from "sluicegate";

import { open } from "./support.mjs";

const file = JSON.parse(readFileSync(new URL("../../cases.json", import.meta.url), "utf8"));
const absent = { degraded: false, replayed: false, wouldDeny: [] };
assert.ok(file.cases.length > 0);

for (const { name, rules, steps } of file.cases) {
  test(name, async (t) => {
    const clock = new ManualClock(file.start_ms);
    const limiter = open(t, { rulesText: JSON.stringify(rules), clock });
    const tickets = {};
    const run = async (step) => {
      if (step.done) return tickets[step.done].done(step.outcome);
      if (step.settle) return limiter.settle(step.settle, step.cost);
      const decision = await limiter.check(step.check, { cost: step.cost, id: step.id });
      assert.equal(decision.ticket !== null, "ticket" in step);
      tickets[step.ticket] = decision.ticket;
      return decision;
    };
    for (const step of steps) {
      clock.advance(step.advance_ms ?? 0);
      if (step.expect?.error) {
        await assert.rejects(run(step), { code: step.expect.error });
        continue;
      }
      const decision = await run(step);
      for (const [written, value] of Object.entries(step.expect ?? {})) {
        const field = written.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
        assert.deepEqual(decision[field], value ?? absent[field] ?? null, `${field} of ${JSON.stringify(step)}`);
      }
    }
  });
}
