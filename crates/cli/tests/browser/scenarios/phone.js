// Every page in Chinese on a phone, with markup in a rule's name and in a key.

import assert from "node:assert/strict";
import { open, press, sees } from "../steps.js";

const WIDTH = 360;
const [RULE, KEY] = [`<marquee>r</marquee>&a=1#?`, `"><img src=x onerror=alert(1)><marquee>${"k".repeat(50)}`];
const RULES = `rules:\n  - { name: '${RULE}', per: [user], limit: 1/h } # </textarea><marquee>\n`;

export async function play({ servers: [server], visit }) {
  await server.push(RULES);
  void server.load({ user: KEY });
  const page = await visit(server, { viewport: { width: WIDTH, height: 700 }, locale: "zh-CN" });
  const shows = async (selector, text) => {
    await sees(page.locator(selector), text);
    assert.equal(await page.locator("marquee, main img").count(), 0);
    const isTooWide = (element) => element.scrollWidth > element.clientWidth;
    const places = await page.locator("html, .scroll:visible").all();
    assert.ok(!(await Promise.all(places.map((place) => place.evaluate(isTooWide)))).includes(true), `${selector} does not fit`);
  };

  assert.equal(await page.locator("html").getAttribute("lang"), "zh-Hans");
  await shows("article", KEY);
  await shows("#alerts", `键“${KEY}”`);
  await page.getByRole("link", { name: RULE, exact: true }).click();
  await shows("#rule-name", RULE);
  await shows("#rule-keys", KEY);
  await page.locator("#rule-keys").getByRole("link").first().click();
  await shows("#key-name", KEY);
  await shows("#key-limits", "拒绝中");
  await shows("#key-denials", KEY);
  await open(page, "拒绝记录");
  await shows("#denial-list", KEY);

  await open(page, "诊断");
  await page.locator("#attributes").fill(`user=${JSON.stringify(KEY)}`);
  await press(page, "诊断");
  await shows("#explanation", "额度已用完");
  await shows("#explanation", KEY);

  await open(page, "规则");
  await shows("#history", "生效中");
  await page.locator("#text").fill(RULES.replace("1/h", "'<marquee>'"));
  await shows("#verdict", "<marquee>");
  await page.locator("#text").fill(RULES.replace("1/h", "2/h"));
  await shows("#diff", RULE);
  await open(page, "映射表");
  await shows("#table-list", "尚未载入");
  await open(page, "运行状况");
  await shows("#health-tables", "令牌服务器");
}
