// Signing in and out, what each token is offered, and a followed file that breaks.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { button, card, field, open, press, sees, signIn } from "../steps.js";

const CHANGES = ["Emergency…", "Apply", "Add set", "Reset…", "Set…"];

/** The buttons for changes that a token is shown. */
async function offered(page, token) {
  await signIn(page, token);
  const found = new Set();
  const look = async (place, text) => {
    await sees(place, text);
    for (const name of CHANGES) if (await button(page, name).isVisible()) found.add(name);
  };
  await page.evaluate(() => (location.hash = "#key?rule=private&key=u-1"));
  await look(card(page, "private"), "Has room now");
  await open(page, "Tables");
  await look(page.locator("#table-list"), "No table");
  await page.evaluate(() => (location.hash = "#rules?set=pay"));
  await look(page.locator("#source"), "0 rules in force");
  await press(page, "Sign out");
  return CHANGES.filter((name) => found.has(name));
}

export async function play({ servers: [server], visit }) {
  const page = await visit(server);
  const dialog = page.getByRole("dialog", { name: "Admin token" });
  await signIn(page, "guess");
  await sees(dialog, "the token is wrong");
  await signIn(page, "for-checks");
  await sees(dialog, "lacks the role read");
  assert.equal(await page.getByText("private").count(), 0);

  assert.deepEqual(await offered(page, "for-viewer"), []);
  assert.deepEqual(await offered(page, "for-ann"), ["Apply", "Add set", "Reset…", "Set…"]);
  assert.deepEqual(await offered(page, "for-pay"), ["Apply", "Add set", "Set…"]);
  assert.deepEqual(await offered(page, "for-root"), CHANGES);
  await dialog.waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);

  await signIn(page, "for-root");
  await open(page, "Rules");
  await page.reload();
  await sees(page.locator("#source"), "They are edited at");
  assert.equal(await field(page, "Rules file").isEditable(), false);
  writeFileSync(server.rulesFile, "rules:\n  - name: private\n    per: [user]\n    limit: lots\n");
  await sees(page.locator("#rules-error"), /were not taken.*line 4/);
}
