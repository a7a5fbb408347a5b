// The middleware in Express and the plugin in Fastify: /status/N answers N, /hold never ends, and /slow
// emits its response and the function that answers it.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import test from "node:test";

import express from "express";
import fastify from "fastify";
import { rateLimit as middleware } from "sluicegate/express";
import { rateLimit as plugin } from "sluicegate/fastify";

import { eventually, open, rulesFile, start, startRedis } from "./support.mjs";

const options = {
  attributes: async (request) => ({ user: request.headers["x-signed-in"] }),
  cost: (request) => Number(request.headers["x-cost"] ?? 1),
};

const slow = new EventEmitter();

const frameworks = {
  async express(limiter) {
    const app = express().use(middleware(limiter, options));
    app.get("/status/:code", (request, response) => response.status(Number(request.params.code)).send("served"));
    app.get("/hold", (_, response) => response.write("."));
    app.get("/slow", (_, response) => slow.emit("call", response, () => response.send("late")));
    const server = app.listen(0, "127.0.0.1");
    await once(server, "listening");
    return server;
  },
  async fastify(limiter) {
    const app = fastify({ routerOptions: { caseSensitive: false } }).register(plugin, { limiter, ...options });
    app.get("/status/:code", (request, reply) => reply.code(Number(request.params.code)).send("served"));
    app.get("/hold", (_, reply) => void reply.hijack().raw.write("."));
    app.get("/slow", (_, reply) => new Promise((answer) => slow.emit("call", reply.raw, () => answer("late"))));
    await app.listen({ host: "127.0.0.1", port: 0 });
    return app.server;
  },
};

for (const [framework, listen] of Object.entries(frameworks)) {
  const serve = async (t, settings) => {
    const server = await listen(open(t, settings));
    t.after(() => server.close().closeAllConnections());
    const get = (target, headers) => fetch(`http://127.0.0.1:${server.address().port}${target}`, { headers });
    return { get, status: async (...request) => (await get(...request)).status };
  };

  test(`${framework}: requests are read by the rules, and responses end tickets`, async (t) => {
    const { get, status } = await serve(t, {
      rulesText: `attributes: {user: {query: user}, shop: {header: X-Shop}}
rules:
  - {name: user, match: {method: GET, path: /status/201}, per: [user], limit: 2/day}
  - {name: ip, match: {path: /status/202}, per: [ip], limit: 1/day}
  - {name: slots, match: {path: /hold}, algorithm: concurrency, limit: 1, hold: 1h}
  - {name: bank, match: {shop: é}, breaker: {error_ratio: 50%, min_calls: 4, open_for: 1h}}`,
    });
    const served = await get("/status/201?user=ann");
    assert.deepEqual([await served.text(), served.headers.get("X-RateLimit-Remaining")], ["served", "1"]);
    assert.equal(await status("/status/%3201?user=bob", { "X-Signed-In": "ann" }), 201);
    const denied = await get("/status/201?user=ann");
    assert.deepEqual([denied.status, (await denied.json()).rule], [429, "user"]);
    assert.ok(denied.headers.get("Retry-After") > 40_000);
    assert.equal((await get("/status/201?user=bob", { "X-Cost": 2 })).headers.get("X-RateLimit-Remaining"), "0");
    assert.equal(await status("/status/201?user=ann&user=bob"), 400);

    for (const [hops, expected] of [
      ["192.0.2.1, 192.0.2.9", 202],
      ["192.0.2.2, 192.0.2.9", 429],
      ["192.0.2.1", 202],
    ]) {
      assert.equal(await status("/status/202", { "X-Forwarded-For": hops }), expected);
    }

    const held = await get("/hold");
    assert.deepEqual([held.status, await status("/hold")], [200, 429]);
    await held.body.cancel();
    await eventually(async () => (await status("/hold")) === 200);

    const shop = { "X-Shop": Buffer.from("é").toString("latin1") };
    for (const code of [404, 501, 200, 500, 502, 503]) assert.equal(await status(`/status/${code}`, shop), code);
    assert.equal((await (await get("/status/200", shop)).json()).reason, "breaker-open");
  });

  test(`${framework}: a handler keeps its slot after its client has left`, async (t) => {
    const { get, status } = await serve(t, {
      rulesText: "rules: [{name: a, algorithm: concurrency, limit: 1, hold: 1h}]",
    });
    const left = assert.rejects(get("/slow"));
    const [response, answer] = await once(slow, "call");
    response.socket.destroy();
    await Promise.all([left, once(response, "close")]);
    assert.equal(await status("/status/200"), 429);
    answer();
    await eventually(async () => (await status("/status/200")) === 200);
  });

  test(`${framework}: a change of case escapes no rule`, async (t) => {
    const { get } = await serve(t, {
      rulesText: `attributes: {shop: {path_segment: 2}}
rules:
  - {name: lower, match: {path: /status/200}, limit: 9/day}
  - {name: camel, match: {path: /shops/*/createOrder}, limit: 9/day}
  - {name: vip, match: {path: /Vip/*, shop: Ab}, limit: 9/day}`,
    });
    for (const [target, rule] of [
      ["/STATUS/200", "lower"],
      ["/shops/1/createOrder", "camel"],
      ["/Shops/é/CREATEORDER/?a=b", "camel"],
      ["/shops/1/createOrders", undefined],
      ["/vIP/Ab", "vip"],
    ]) {
      assert.equal((await get(target)).headers.get("RateLimit")?.split('"')[1], rule, target);
    }
  });

  test(`${framework}: one limit is shared with a Rust node through an outage`, async (t) => {
    const rules = rulesFile(t, "rules: [{name: total, algorithm: sliding-window, limit: 60/day}]");
    const redis = await startRedis(t);
    const flags = "--ephemeral --resp off --http 127.0.0.1:PORT --store-timeout 500ms".split(" ");
    const node = await start(t, "sluicegate", "serve", ...flags, "--rules", rules, "--store", redis.url);
    const ask = async (cost) =>
      (await fetch(`http://${node.address}/v1/check`, { method: "POST", body: JSON.stringify({ cost }) })).json();
    const { get, status } = await serve(t, { rules, store: redis.url, storeTimeout: 500 });
    const bothSee = (left) =>
      eventually(async () => {
        const [ours, theirs] = [await get("/status/200", { "X-Cost": 0 }), await ask(0)];
        return (
          ours.headers.get("X-RateLimit-Remaining") === String(left) && theirs.remaining === left && !theirs.degraded
        );
      });

    assert.equal(await status("/status/200"), 200);
    assert.ok((await ask(9)).allowed);
    await bothSee(50);
    await redis.frozen(async () => {
      assert.ok((await ask(0)).degraded);
      assert.equal(await status("/status/200"), 200);
    });
    await bothSee(49);
    assert.ok((await ask(49)).allowed);
    await bothSee(0);
    assert.equal(await status("/status/200"), 429);
  });
}
