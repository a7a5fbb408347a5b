// One operator watches limits bite, asks why, and uses the emergency switch.

import assert from "node:assert/strict";
import { button, card, drawn, explain, field, finds, flip, holdAnswer, loseAnswer, open, press, sees } from "../steps.js";

const RULES = `rules:
  - { name: user, per: [user], limit: 90000/s }
  - { name: daily, algorithm: fixed-window, limit: 100/day, match: { api: report } }
  - { name: trial, per: [user], limit: 1/s, mode: shadow, match: { api: order } }
  - { name: orders, limit: 2/s, match: { api: order } }
  - { name: closed, limit: 0/s, match: { api: old, user: u 1 } }
`;

function hasRed(canvas) {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.some((red, at) => at % 4 === 0 && red > 200 && data[at + 1] < 60);
}

async function watch(page, server) {
  const orders = card(page, "orders");
  await sees(orders, /Denying \d+%/);
  await sees(orders, "Limit 2/s");
  await sees(page.getByRole("article").first(), "orders");
  await finds(() => orders.locator("canvas").evaluate(hasRed), true);
  await orders.getByRole("img").press("ArrowLeft");
  await sees(orders.locator(".cursor"), /\d:\d\d/);
  await sees(card(page, "user"), "u-42");

  await sees(card(page, "trial").locator("th"), "Would deny");
  assert.equal(await card(page, "trial").locator(".bad, .refused").count(), 0);
  await server.check({ api: "report", user: "u-1" }, { cost: 40 });
  await sees(card(page, "daily"), /40% of quota used.*Quota used 40%/);
  assert.equal(await card(page, "daily").locator("figcaption .limit").count(), 0);

  await page.getByRole("link", { name: "Rule “orders” is denying" }).click();
  await sees(page.locator("#rule-name"), "orders");
  await field(page, "Time range").selectOption("1h");
  await page.waitForURL(/#rule\?rule=orders&range=1h$/);
  await page.reload();
  await finds(async () => (await drawn(page.locator("#rule-chart"))).times[0], "−60 min");
  const [frame, canvas] = await Promise.all([".plot", "canvas"].map((it) => page.locator(`#rule-chart ${it}`).boundingBox()));
  assert.deepEqual(canvas, frame);
  await open(page, "Overview");
  await page.waitForFunction(() => document.getElementById("range").value === "5min");
}

async function ask(page) {
  await sees(await explain(page, "api=old user=u 1"), "Denied by closed: the limit is zero");
  const release = await holdAnswer(page, (request) => request.url().endsWith("explain"));
  const answer = await explain(page, "api=new\nuser=u-1");
  assert.equal(await answer.innerText(), "…");
  release();
  await sees(answer, "Allowed.");
}

async function useTheSwitch(page, server) {
  const [old, banner] = [{ api: "old", user: "u 1" }, page.locator("#emergency-banner")];
  await press(await flip(page, "allow-all"), "Cancel");
  assert.equal((await server.check(old)).allowed, false);

  await loseAnswer(page, (request) => request.url().endsWith("emergency"));
  const dialog = await flip(page, "allow-all");
  await press(dialog, "Switch to allow-all");
  await sees(dialog, /may have been applied.*switch is at allow-all/s);
  await press(dialog, "Cancel");
  assert.equal((await server.check(old)).allowed, true);
  await sees(await explain(page, "api=old user=u 1"), /Allowed.*switch is at allow-all, and decides.*closed.*Denies/s);

  await server.change("PUT", "v1/emergency", { mode: "deny-all", for: "10min" });
  const { until } = await server.get("v1/emergency");
  await sees(banner, "deny-all until");
  await press(page, "Emergency…");
  assert.ok(await button(dialog, "Switch to deny-all").isDisabled());
  await page.keyboard.press("Enter");
  await press(dialog, "Cancel");
  assert.equal((await server.get("v1/emergency")).until, until);
  await sees(await explain(page, "user=u-1"), /the emergency switch is at deny-all.*user.*Fits/s);

  await press(await flip(page, "fail-open"), "Switch to fail-open");
  await sees(banner, "fail-open until");
  await press(await flip(page, "off"), "Switch to off");
  await banner.waitFor({ state: "hidden" });
}

export async function play({ servers: [server], visit }) {
  await server.push(RULES);
  void server.load({ api: "order", user: "u-42" });
  const page = await visit(server);
  await watch(page, server);
  server.endLoad();
  await ask(page);
  await useTheSwitch(page, server);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press(page, "Switch between light and dark");
  assert.notEqual(await background(), light);
}
