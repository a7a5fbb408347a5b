// What a person does on the dashboard.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

export const PATIENCE_MS = 60_000;

/** Waits until `place` shows `text`. */
export const sees = (place, text) => place.filter({ hasText: text }).first().waitFor();

export const open = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
export const button = (place, name) => place.getByRole("button", { name, exact: true });
export const press = (place, name) => button(place, name).click();
export const field = (page, label) => page.getByLabel(label).filter({ visible: true });
export const card = (page, name) => page.getByRole("article", { name, exact: true });

/** What the chart in `place` has been drawn from: the values of each kind of line, and the times on its axis. */
export const drawn = (place) =>
  place.locator("canvas").evaluate((canvas) => {
    const { data, scales } = window.Chart.getChart(canvas);
    const lines = Object.fromEntries(data.datasets.map((line) => [line.label, line.data.map(({ y }) => y)]));
    return { lines, times: scales.x?.ticks.map(({ label }) => label) ?? [] };
  });

/** Waits until `look` gives what is `expected`. */
export async function finds(look, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  let found;
  while (!isDeepStrictEqual((found = await look()), expected) && Date.now() < deadline) await sleep(100);
  assert.deepEqual(found, expected);
}

/** Answers the open dialog, and waits for it to close. */
export async function confirm(page, verb) {
  await press(page.getByRole("dialog"), verb);
  await page.getByRole("dialog").waitFor({ state: "hidden" });
}

export async function signIn(page, token) {
  await page.getByRole("dialog", { name: "Admin token" }).waitFor();
  await page.keyboard.type(token);
  await page.keyboard.press("Enter");
}

export async function explain(page, attributes) {
  await open(page, "Explain");
  await page.locator("#attributes").fill(attributes);
  await press(page, "Explain");
  return page.locator("#explanation");
}

export async function flip(page, mode) {
  await press(page, "Emergency…");
  await page.getByRole("radio", { name: new RegExp(`^${mode}`) }).check();
  return page.getByRole("dialog");
}

/** Lets the next request that `matches` reach the server, and gives it to `answer` with its response. */
export async function intercept(page, matches, answer) {
  let isUsed = false;
  await page.route("**/v1/**", async (route) => {
    if (isUsed || !matches(route.request())) return route.fallback();
    isUsed = true;
    await answer(route, await route.fetch());
  });
}

/** Keeps the answer to the next request that `matches` from the page, until the result is called. */
export async function holdAnswer(page, matches) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await intercept(page, matches, (route, response) => released.then(() => route.fulfill({ response })));
  return release;
}

export const loseAnswer = (page, matches) => intercept(page, matches, (route) => route.abort());
