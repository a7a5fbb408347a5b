// The page of a load test whose limit held, with a burst.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { sees } from "../steps.js";

/** The height of each point of a chart's last two lines; a lower number is higher up. */
const heights = (chart) => [...chart.querySelectorAll("polyline")].slice(-2).map((line) => Array.from(line.points, ({ y }) => y));

export async function play({ report, visit }) {
  for (const width of [1200, 360]) {
    const page = await visit({ url: pathToFileURL(report).href }, { viewport: { width, height: 700 } });
    await sees(page.locator(".verdict"), /^PassedLimit 20 tokens a second, burst 100\. Cost 2 a request\. Started \d{4}-\d\d-\d\d/);
    const [allowed, admitted] = await page.locator("svg:visible").first().evaluate(heights);
    assert.ok(admitted[0] < admitted.at(-1), "the burst shows");
    assert.ok(admitted.every((y, at) => y >= allowed[at]), `${admitted} crosses ${allowed}`);
    assert.ok(await page.locator("html").evaluate((html) => html.scrollWidth <= html.clientWidth), `it is wider than ${width}`);
  }
}
