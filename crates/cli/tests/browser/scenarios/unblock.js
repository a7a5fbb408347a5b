// Support finds out why a customer is denied, and unblocks them.

import assert from "node:assert/strict";
import { card, confirm, field, open, press, sees } from "../steps.js";

const CARD = "4111111111111111";
const RULES = `attributes:
  plan: { table: plans, by: merchant, default: free }
rules:
  - name: merchant
    match: { api: order }
    per: [merchant]
    limit: 2/h
    overrides: [{ when: { plan: gold }, limit: 50/h }]
  - { name: wrong-pin, match: { api: pin }, per: [card], algorithm: sliding-window, limit: 1/h, lock_for: 15min }
`;
const [ORDER, PIN] = [{ api: "order", merchant: "m-17" }, { api: "pin", card: CARD }];

async function merchant(page, server) {
  const limits = card(page, "merchant");
  await limits.getByRole("link", { name: "m-17" }).click();
  await sees(limits, /Denying.*0 of 2/s);

  await press(limits, "Temporary limit…");
  await field(page, "Limit, such as").fill("plenty");
  await press(page.getByRole("dialog"), "Set limit");
  await sees(page.locator("#confirm-error"), "plenty");
  await field(page, "Limit, such as").fill("unlimited");
  await confirm(page, "Set limit");
  await sees(limits, /Has room now.*unlimited.*Temporary until/s);
  assert.equal((await server.check(ORDER)).allowed, true);
  await press(limits, "End temporary limit…");
  await confirm(page, "End");
  await sees(limits, "Denying");

  await press(limits, "Reset…");
  await confirm(page, "Reset");
  await sees(limits, /Has room now.*2 of 2/s);
  assert.equal((await server.check(ORDER)).allowed, true);
}

async function tables(page, server) {
  const result = page.locator("#row-result");
  await open(page, "Tables");
  await page.locator("#table-name").fill("plans");
  await field(page, "CSV file").setInputFiles({ name: "plans.csv", mimeType: "text/csv", buffer: Buffer.from("merchant,plan\nm-1,gold\nm/2,free\n") });
  await press(page, "Replace table…");
  await confirm(page, "Replace");
  await sees(page.locator("#table-list tr"), /plans\s*2/);
  await page.locator("#row-key").fill("m/2");
  await press(page, "Look up");
  await sees(result, "free");
  await press(page, "Remove…");
  await confirm(page, "Remove");
  await press(page, "Look up");
  await sees(result, "no such row");

  await page.locator("#row-key").fill("m-17");
  await page.locator("#row-value").fill("gold");
  await press(page, "Set…");
  await confirm(page, "Set");
  assert.equal((await server.check(ORDER)).limit, 50);
  await open(page, "Keys");
  await page.getByRole("textbox", { name: "merchant" }).fill("m-17");
  await press(page, "Look up");
  await sees(card(page, "merchant"), /50\/h.*plan\s*gold/s);
}

async function secret(page, server) {
  await open(page, "Overview");
  await card(page, "wrong-pin").getByRole("link", { name: /^hash:.*1111$/ }).click();
  await sees(page.locator("#key-hint"), "does not keep this key's value");
  await page.getByRole("textbox", { name: "card" }).fill(CARD);
  await press(page, "Look up");
  await sees(card(page, "wrong-pin"), "Locked");
  await press(card(page, "wrong-pin"), "Reset…");
  await confirm(page, "Reset");
  await sees(card(page, "wrong-pin"), "Has room now");
  assert.equal((await server.check(PIN)).allowed, true);
  const kept = await page.evaluate(() => JSON.stringify([location.href, document.body.innerText, sessionStorage, localStorage]));
  assert.ok(!kept.includes(CARD), kept);
}

export async function play({ servers: [server], visit }) {
  await server.push(RULES);
  for (const attributes of [ORDER, ORDER, ORDER, PIN, PIN]) await server.check(attributes);
  const page = await visit(server);
  await merchant(page, server);
  await tables(page, server);
  await secret(page, server);
}
