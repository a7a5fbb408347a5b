// Picks the page from the address, and refreshes it every second while it is visible.

import { current } from "./address.js";
import * as api from "./api.js";
import * as denials from "./denials.js";
import { byId, fill, say } from "./dom.js";
import * as rules from "./editor.js";
import * as emergency from "./emergency.js";
import "./explain.js";
import { plural } from "./format.js";
import * as health from "./health.js";
import * as key from "./key.js";
import { t } from "./language.js";
import * as overview from "./overview.js";
import * as rule from "./rule.js";
import { setCaller } from "./session.js";
import * as tables from "./tables.js";
import * as usage from "./usage.js";

/**
 * @typedef {object} Page
 * @property {(parameters: URLSearchParams) => unknown} [enter] called when the address changes
 * @property {(status: import("./types").Status, parameters: URLSearchParams) => unknown} [show] called at each refresh
 */

const REFRESH_MS = 1000;

const PAGES = new Map(Object.entries(/** @type {Record<string, Page>} */ ({ overview, rule, denials, key, explain: {}, rules, tables, usage, health })));

/** @type {(text: string, tone: string) => void} */
function showState(text, tone) {
  byId("state").className = `pill ${tone}`;
  fill(byId("state"), text);
  document.title = tone === "good" ? "sluicegate" : `${text} · sluicegate`;
}

/** Shows the page that the address names, and returns it. */
function turnPage() {
  const { page: asked, parameters } = current();
  const name = PAGES.has(asked) ? asked : "overview";
  for (const other of PAGES.keys()) byId(other).hidden = other !== name;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${name === "rule" ? "overview" : name}` ? "page" : null;
  }
  PAGES.get(name)?.enter?.(parameters);
  return PAGES.get(name);
}

let page = turnPage();

async function refresh() {
  try {
    const status = await api.status();
    setCaller(await api.whoami());
    const { alerts } = status;
    showState(alerts.length > 0 ? plural(alerts.length, t("{n} alert"), t("{n} alerts")) : t("Healthy"), alerts[0]?.severity ?? "good");
    byId("partial").hidden = status.covers_fleet;
    emergency.show(status);
    await page?.show?.(status, current().parameters);
    say(byId("offline"), null);
  } catch (cause) {
    // A rule was removed while its card was being drawn.
    if (cause instanceof api.Refusal && cause.status === 404) return;
    showState(t("No data"), "critical");
    say(byId("offline"), t("These figures are not current: {cause}", { cause: cause instanceof Error ? cause.message : String(cause) }));
  }
}

let hurry = () => {};
addEventListener("hashchange", () => (page = turnPage()));
for (const event of ["hashchange", "change", "input", "click", "close", "visibilitychange", "resize"]) {
  addEventListener(event, ({ target }) => target instanceof HTMLTextAreaElement || hurry(), { capture: true });
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
byId("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

for (;;) {
  const next = new Promise((resolve) => {
    hurry = () => setTimeout(resolve);
    setTimeout(resolve, REFRESH_MS);
  });
  if (!document.hidden) await refresh();
  await next;
}
