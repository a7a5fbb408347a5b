// Four servers on one Redis, seen from the first while the others and then Redis go.

import assert from "node:assert/strict";
import { card, explain, open, sees } from "../steps.js";

const RULES = `rules:
  - { name: merchant, match: { api: order }, per: [merchant], limit: 1000/min }
  - { name: each, match: { api: ping }, scope: node, limit: 10/s }
  - { name: bank, match: { api: pay }, per: [bank], breaker: { window: 1min, open_for: 5min } }
  - { name: strict, match: { api: strict }, limit: 100/s, on_failure: deny }
`;

async function together(page, servers) {
  await sees(page.locator("#tiles"), "on 4 nodes");
  await sees(card(page, "each"), "Limit of all nodes 40/s");
  const merchants = Array.from({ length: 10 }, (_, at) => 10 - at);
  for (const number of merchants) {
    const send = (server) => server.check({ api: "order", merchant: `m${number}` });
    await Promise.all(servers.slice(1).flatMap((server) => Array.from({ length: number }, () => send(server))));
  }
  for (let call = 0; call < 5; call++) {
    const { ticket } = await servers[1].check({ api: "pay", bank: "b1" });
    await servers[1].change("POST", "v1/done", { ticket, outcome: "error" });
  }
  await sees(card(page, "bank"), "Breaker open");
  await sees(page.locator("#alerts"), `is open for "b1" on`);
  await card(page, "merchant").getByRole("link", { name: "merchant" }).click();
  await sees(page.locator("#rule-keys tbody"), new RegExp(`^${merchants.map((number) => `m${number}${number * 3}`).join("")}$`));
}

export async function play({ servers, redis, visit }) {
  const [watcher, survivor, killed, stopped] = servers;
  await watcher.push(RULES);
  const page = await visit(watcher);
  for (const server of servers) while ((await server.rules()) !== RULES);
  await together(page, servers);

  await open(page, "Health");
  const row = ({ address }) => page.locator("#health-tables tr").filter({ hasText: `(${address})` });
  process.kill(stopped.pid, "SIGTERM");
  await row(stopped).waitFor({ state: "detached" });
  process.kill(killed.pid, "SIGKILL");
  await sees(row(killed), "Lost");
  await open(page, "Overview");
  await sees(page.locator("#alerts"), killed.address);
  assert.ok(!(await page.locator("#alerts").innerText()).includes(stopped.address));

  void survivor.load({ api: "ping" });
  await sees(card(page, "each"), "Denying");
  process.kill(redis, "SIGKILL");
  await sees(page.locator("#tiles"), /Requests0\/son 1 node · 2 not heard from/);
  await sees(card(page, "each"), /Idle.*Demand 0\/s/);
  await open(page, "Health");
  await sees(row(survivor), "Unknown");
  await sees(await explain(page, "api=strict"), /the store is unreachable.*so on_failure decides.*strict/s);
}
