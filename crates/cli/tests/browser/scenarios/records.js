// Looking up one order's denial, and a month's usage.

import assert from "node:assert/strict";
import { card, field, open, press, sees } from "../steps.js";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const RULES = `rules:
  - { name: monthly, per: [merchant], algorithm: fixed-window, limit: 4/month, usage: true }
  - { name: trial, match: { merchant: m-2 }, limit: 1/h, mode: shadow }
`;

export async function play({ servers: [server], visit }) {
  await server.push(RULES);
  for (const merchant of [...Array(7).fill("m-1"), "m-2", "m-2"]) await server.check({ merchant });
  await server.check({ merchant: "m-1" }, { id: "order-1042", trace_id: TRACE });
  const page = await visit(server);
  const rows = page.locator("#denial-list tbody tr");
  const search = async (label, text) => {
    await field(page, label).fill(text);
    await press(page, "Search");
  };

  while ((await server.get("v1/denials")).denials.length < 3);
  await open(page, "Denials");
  await sees(rows, /trial.*would deny: the limit is used up/);
  await sees(rows, /monthlym-1the limit is used up3/);
  await search("Attributes", "merchant=m-3");
  await sees(page.locator("#denial-list"), "No denials");
  await field(page, "Attributes").clear();
  await search("Request id", "order-1042");
  await page.reload();
  await sees(rows, `order-1042trace ${TRACE}`);
  assert.equal(await rows.count(), 1);

  await rows.getByRole("link", { name: "m-1" }).click();
  await sees(card(page, "monthly"), /0 of 4.*Used this period\s*4/s);
  await sees(page.locator("#key-denials"), "order-1042");

  await open(page, "Usage");
  await sees(page.locator("#usage-list tbody"), "m-144100%m-22450%");
  await field(page, "Period").fill("soon");
  await press(page, "Show");
  await sees(page.locator("#usage-list .note"), "the period must be");
}
