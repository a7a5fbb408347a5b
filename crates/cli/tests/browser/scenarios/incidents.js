// Each key is a row and an incident of its own, however alike two are.

import assert from "node:assert/strict";
import { card, finds, sees } from "../steps.js";

const RULES = `rules:
  - { name: daily, match: { api: report }, per: [user], limit: 100/day }
  - { name: merchant, match: { api: order }, per: [merchant], limit: 100/s }
`;

async function longKeys(page, server) {
  for (const middle of ["a", "b"]) await server.check({ api: "report", user: `${"x".repeat(100)}${middle}${"y".repeat(100)}` }, { cost: 60 });
  await sees(card(page, "daily"), "60% of quota used");
  const rows = card(page, "daily").locator("tbody tr");
  await finds(() => rows.count(), 2);
  assert.equal(new Set(await rows.getByRole("link").allInnerTexts()).size, 2);
  await sees(page.locator("#alerts"), "Nothing is firing.");
  assert.equal(await page.locator("#alerts li").count(), 0);
}

async function deniedFirst(page, server) {
  for (let sent = 0; sent < 5; sent++) await server.check({ api: "report", user: "busy" });
  await server.check({ api: "report", user: "refused" }, { cost: 101 });
  await sees(card(page, "daily").locator("tbody"), /^refused11busy5–/);
}

/** A key's pace is taken over 5 to 10 seconds, so 30 seconds' worth at once is 300% to 600%, and 12 are 120% to 240%. */
async function incidents(page, server) {
  const alerts = page.locator("#alerts li").filter({ hasText: "Key near its limit" });
  for (const [merchant, seconds] of [["m-1", 30], ["m-2", 12]]) {
    await Promise.all(Array.from({ length: seconds }, () => server.check({ api: "order", merchant }, { cost: 100 })));
    await sees(alerts, new RegExp(`“${merchant}” is at.*since.*peak`));
  }
  await finds(() => alerts.filter({ hasText: "reached" }).count(), 2);
  const told = async (merchant) => /reached (\d+)%.* · (.+) – /s.exec(await alerts.filter({ hasText: merchant }).innerText());
  const [[, firstPeak, firstStart], [, secondPeak, secondStart]] = [await told("m-1"), await told("m-2")];
  assert.ok(firstPeak > 240 && secondPeak > 100 && secondPeak <= 240, `${firstPeak}% and ${secondPeak}%`);
  assert.notEqual(firstStart, secondStart);
  assert.equal(await alerts.count(), 2);
  await alerts.filter({ hasText: "m-2" }).getByRole("link").click();
  await sees(page.locator("#key-name"), "m-2");
}

export async function play({ servers: [server], visit }) {
  await server.push(RULES);
  const page = await visit(server);
  await longKeys(page, server);
  await deniedFirst(page, server);
  await incidents(page, server);
}
