// Usage: node play.js SCENARIO SETTING, where SETTING is JSON with `servers`. `main.rs` starts them.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { Server } from "./server.js";
import { PATIENCE_MS } from "./steps.js";

const [scenario, setting] = [process.argv[2], JSON.parse(process.argv[3])];
const servers = setting.servers.map((server) => new Server(server));

const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
assert.ok(executablePath, "chromium is not on PATH");
const browser = await chromium.launch({ executablePath });
const [pages, faults] = [[], []];

/** Opens a server's dashboard, or a file, in a browser of its own, and watches it for errors. */
async function visit({ url }, options = {}) {
  const page = await browser.newPage(options);
  pages.push(page);
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog said ${dialog.message()}`));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`it loaded ${request.url()}`));
  page.on("console", (message) => {
    // The scenarios provoke refusals and cuts on purpose.
    if (message.type() === "error" && !/status of 40[01349]|ERR_FAILED/.test(message.text())) faults.push(message.text());
  });
  const response = await page.goto(url);
  if (!url.startsWith("file:")) assert.match(response.headers()["content-security-policy"], /^default-src 'none'; script-src 'self';/);
  return page;
}

try {
  const { play } = await import(`./scenarios/${scenario}.js`);
  await play({ ...setting, servers, visit }).catch(async (cause) => {
    faults.push(cause.stack, ...(await Promise.all(pages.filter((page) => !page.isClosed()).map((page) => page.locator("body").innerText()))));
  });
  assert.ok(faults.length === 0, faults.join("\n"));
} finally {
  servers.forEach((server) => server.endLoad());
  await browser.close();
}
