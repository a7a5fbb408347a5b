import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import test from "node:test";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";

import { DeniedError, Limiter, ManualClock, setLogger } from "sluicegate";

import { eventually, folder, open, PATIENCE_MS, rulesFile, startRedis } from "./support.mjs";

const USERS = "rules: [{name: users, per: [user], algorithm: sliding-window, limit: 10/day}]";

/** A CommonJS program that prints what one check leaves, and never closes its limiter. */
const program = (options, then = "") => `const { Limiter } = require("sluicegate");
  new Limiter(${JSON.stringify({ rulesText: USERS, ...options })}).check({}).then((it) => { console.log(it.remaining); ${then} });`;
const output = async (source) => (await promisify(execFile)("node", ["-e", source], { timeout: PATIENCE_MS })).stdout;

test("values count as their text", async (t) => {
  const limiter = open(t, { rulesText: USERS });
  const long = "é".repeat(100);
  const left = [];
  for (const user of ["7", 7, 7n, "true", true, long, long, `${long}!`]) {
    left.push((await limiter.check({ user, plan: null })).remaining);
  }
  assert.deepEqual(left, [9, 8, 7, 9, 8, 9, 8, 9]);
  assert.deepEqual((await limiter.status()).rules, [{ name: "users", allowed: 8, denied: 0, shadowDenied: 0 }]);
});

test("a getter may make a check of its own, and attributes count as they were at the call", async (t) => {
  const limiter = open(t, { rulesText: USERS });
  const changing = { user: "ann" };
  const early = limiter.check(changing);
  changing.user = "bob";
  await early;
  const nested = {
    user: "ann",
    get plan() {
      void limiter.check({ note: "longer than a name", user: "bob" }, { cost: 2 });
      return "free";
    },
  };
  assert.equal((await limiter.check(nested)).remaining, 8);
  assert.equal((await limiter.check({ uses: "ann" })).remaining, 9);
  assert.equal((await limiter.check({ user: "ann" })).remaining, 7);
});

test("bad input names its cause", async (t) => {
  const limiter = open(t, { rulesText: USERS });
  for (const [attributes, options, message] of [
    [{ user: 1.5 }, {}, /"user" must be/],
    [{ user: {} }, {}, /"user" must be/],
    [new Map([["user", "ann"]]), {}, /plain object/],
    ["ann", {}, /plain object/],
    [{ user: "\ud800" }, {}, /well-formed/],
    [{ user: "x".repeat(3 << 20) }, {}, /over 2 MiB/],
    [{ user: "x".repeat(20_000) }, {}, /longer/],
    [{}, { cost: -1 }, /whole number/],
    [{}, { cost: "2" }, /whole number/],
    [{}, { id: 7 }, /an id is a string/],
    [{}, 2, /options/],
  ]) {
    await assert.rejects(limiter.check(attributes, options), { code: "invalid-request", message });
  }
});

test("bad options name their cause", async () => {
  assert.throws(() => new Limiter({ stor: "memory" }), { code: "config", message: /stor/ });
  await assert.rejects(new Limiter().ready(), { code: "config", message: /needs rules/ });
  await assert.rejects(new Limiter({ rules: "missing.yaml" }).check({}), { code: "config", message: /missing.yaml/ });
  await assert.rejects(output(`new (require("sluicegate").Limiter)({ rules: "missing.yaml" })`), /missing.yaml.*\n/);
});

test("a rules file is followed, and its faults are logged", async (t) => {
  const [file, lines] = [rulesFile(t, USERS), []];
  setLogger((level, line) => lines.push(`${level} ${line}`));
  const limiter = open(t, { rules: pathToFileURL(file) });
  await limiter.ready();
  writeFileSync(file, USERS.replace("10/day", "20/day"));
  await eventually(async () => (await limiter.check({}, { cost: 0 })).limit === 20);
  writeFileSync(file, USERS.replace("10/day", "often"));
  await eventually(() => lines.some((line) => /^(warn|error) .*often/s.test(line)));
  await limiter.close();
  await assert.rejects(limiter.check({}), { code: "closed" });
});

test("usage is saved however the process exits", async (t) => {
  const dataDir = folder(t);
  assert.equal(await output(program({ dataDir }, "process.exit()")), "9\n");
  assert.equal(await output(program({ dataDir })), "8\n");
  assert.equal(await output(program({ dataDir })), "7\n");
});

test("a pending check keeps a process or worker alive, and an idle limiter does not", async (t) => {
  const options = { store: (await startRedis(t)).url, storeTimeout: PATIENCE_MS };
  assert.equal(await output(program(options)), "9\n");
  const worker = new Worker(program(options), { eval: true, stdout: true });
  const [[printed], [status]] = await Promise.all([once(worker.stdout, "data"), once(worker, "exit")]);
  assert.deepEqual([String(printed), status], ["8\n", 0]);
});

test("waiting for the store leaves the event loop free, and each check gets its own answer", async (t) => {
  const redis = await startRedis(t);
  const limiter = open(t, { rulesText: USERS, store: redis.url, storeTimeout: PATIENCE_MS });
  await limiter.check({});
  const costs = [1, 2, 3, 4, 5];
  const [checks] = await redis.frozen(async () => {
    const all = Promise.all(costs.map((cost) => limiter.check({ user: cost }, { cost })));
    assert.equal(await Promise.race([all, setTimeout(100, "waiting")]), "waiting");
    return [all];
  });
  assert.deepEqual(
    (await checks).map((decision) => decision.remaining),
    [9, 8, 7, 6, 5],
  );
});

test("an id is replayed and settled on another node", async (t) => {
  const redis = await startRedis(t);
  const options = { rulesText: USERS, store: redis.url, storeTimeout: 500, idLifetime: 600_000 };
  const [one, other] = [open(t, options), open(t, options)];
  const order = { cost: 5, id: "order-1" };
  assert.equal(await one.run({}, (decision) => decision.replayed, order), false);
  assert.equal((await other.check({}, order)).replayed, true);
  await other.settle("order-1", 2);
  await assert.rejects(one.settle("order-1", 3), { code: "conflict" });
  assert.equal((await one.check({}, { id: "order-2" })).remaining, 7);
  await redis.frozen(() => assert.rejects(other.settle("order-2", 0), { code: "store-unavailable" }));
});

test("run waits its turn, holds its slot and reports how it ended", async (t) => {
  const rulesText = `rules:
    - {name: slots, algorithm: concurrency, limit: 1, hold: 1h}
    - {name: queue, algorithm: leaky-bucket, limit: 50/s, max_wait: 1s}
    - {name: bank, breaker: {error_ratio: 100%, min_calls: 2, open_for: 1h}}`;
  const limiter = open(t, { rulesText, clock: new ManualClock() });
  const aborted = Object.assign(new Error(), { name: "AbortError" });
  for (const error of [aborted, aborted, new Error("declined"), new Error("declined")]) {
    const started = performance.now();
    const work = async ({ waitMs }) => {
      // A timer may fire within the millisecond before its time.
      assert.ok(performance.now() - started > waitMs - 2);
      assert.equal((await limiter.check({})).rule, "slots");
      throw error;
    };
    await assert.rejects(limiter.run({}, work), (thrown) => thrown === error);
  }
  await assert.rejects(
    limiter.run({}, assert.fail),
    (it) => it instanceof DeniedError && it.decision.reason === "breaker-open",
  );
});

test("only a stated success hands an attempt back", async (t) => {
  const limiter = open(t, { rulesText: "rules: [{name: pin, limit: 9/day, count: errors}]" });
  const left = [];
  for (const work of [
    ({ ticket }) => ticket.done("ok"),
    ({ ticket }) => ticket.doneWithStatus(204, 1),
    () => false,
    ({ ticket }) => ticket.done(),
    ({ ticket }) => ticket.doneWithStatus(401, 1),
  ]) {
    await limiter.run({}, work);
    left.push((await limiter.check({}, { cost: 0 })).remaining);
  }
  assert.deepEqual(left, [9, 9, 8, 7, 6]);
});
