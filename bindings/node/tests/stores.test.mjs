// Every kind of store and rule source, on its real server.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { eventually, folder, freePort, open, PATIENCE_MS, rulesFile, start, startRedis } from "./support.mjs";

const QUOTA = "rules: [{name: quota, limit: 10/day, on_failure: deny}]";
const REDIS = ["--bind", "127.0.0.1", "--port", "PORT"];
const SHARED = { rulesText: QUOTA, shareRules: true };

const STORES = {
  async "Redis Sentinel"(t) {
    const settings = join(folder(t), "sentinel.conf");
    writeFileSync(settings, `sentinel monitor orders 127.0.0.1 ${(await startRedis(t)).port} 1\n`);
    const sentinel = await start(t, "redis-server", settings, "--sentinel", ...REDIS);
    return [`redis+sentinel://${sentinel.address}/orders`, SHARED];
  },
  async "Redis Cluster"(t) {
    const cluster = ["--cluster-enabled", "yes", "--cluster-port", `${await freePort()}`];
    const node = await start(t, "redis-server", ...REDIS, "--dir", folder(t), ...cluster);
    const ask = (...words) => execFileSync("redis-cli", ["-p", node.port, "cluster", ...words]);
    ask("addslotsrange", "0", "16383");
    await eventually(() => ask("info").includes("cluster_state:ok"));
    return [`redis+cluster://${node.address}`, SHARED];
  },
  async "token servers of which the first is down"(t) {
    const ports = ["--http", "off", "--resp", "127.0.0.1:PORT"];
    const server = await start(t, "sluicegate", "serve", "--ephemeral", "--rules", rulesFile(t, QUOTA), ...ports);
    return [`sluicegate://127.0.0.1:${await freePort()},${server.address}`, {}];
  },
};

for (const [name, startStore] of Object.entries(STORES)) {
  test(`two limiters share a limit and the store's rules on ${name}`, async (t) => {
    const [store, own] = await startStore(t);
    const options = { store, storeTimeout: PATIENCE_MS };
    const [one, other] = [open(t, { ...options, ...own }), open(t, options)];
    for (const limiter of [one, other]) await eventually(async () => (await limiter.status()).rules.length > 0);
    assert.equal((await one.check({}, { cost: 8, id: "order-1" })).remaining, 2);
    assert.equal((await other.check({}, { cost: 3 })).reason, "limit");
    await other.settle("order-1", 5);
    assert.equal((await one.check({})).remaining, 4);
    await Promise.all([one.close(), other.close()]);
  });
}

test("rules follow Nacos", async (t) => {
  const nacos = await start(
    t,
    "env",
    "RNACOS_SDK_HOST=127.0.0.1",
    "RNACOS_HTTP_PORT=PORT",
    `RNACOS_GRPC_PORT=${await freePort()}`,
    "RNACOS_HTTP_CONSOLE_PORT=0",
    `RNACOS_DATA_DIR=${folder(t)}`,
    "rnacos",
  );
  const publish = (content) =>
    eventually(async () => {
      const body = new URLSearchParams({ group: "G", dataId: "rules", content });
      const reply = await fetch(`http://${nacos.address}/nacos/v1/cs/configs`, { method: "POST", body });
      return (await reply.text()) === "true";
    });
  await publish(QUOTA);
  const limiter = open(t, { rules: `nacos://${nacos.address}/G/rules` });
  const limitIs = (limit) => eventually(async () => (await limiter.check({}, { cost: 0 })).limit === limit);
  await limitIs(10);
  await publish(QUOTA.replace("10/day", "20/day"));
  await limitIs(20);
});
