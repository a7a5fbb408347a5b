// An overloaded rule is shared out by priority and among keys.

import { card, explain, finds, sees } from "../steps.js";

const RULES = `rules:
  - { name: total, limit: 10/s, priorities: [{ api: checkout }], fair: { per: [merchant] } }
`;

/** A shed key is still admitted now and then, so one answer is not enough. */
async function answerTo(page, attributes) {
  const answer = await explain(page, attributes);
  await sees(answer, "total");
  return answer.innerText();
}

export async function play({ servers: [server], visit }) {
  await server.push(RULES);
  void server.load({ api: "search", merchant: "m-1" });
  const page = await visit(server);
  await card(page, "total").getByRole("link", { name: "Shares under overload" }).click();
  const rows = page.locator("#rule-shares tbody tr");
  await sees(page.locator("#rule-shares"), "is asked of 10/s");
  await sees(rows.first(), /checkout.*0\/s0\/s/);
  await sees(rows.last(), /all others.*1, at [\d.]+\/s for a weight of 1/);
  await sees(page.locator("#rule-shares"), "is an estimate");
  await finds(async () => /the time is an estimate/.test(await answerTo(page, "api=search merchant=m-1")), true);
}
