// Two operators edit the same rules, over a network that fails them.

import assert from "node:assert/strict";
import { button, confirm, field, holdAnswer, loseAnswer, open, press, sees, signIn } from "../steps.js";

const rules = (orders, refunds) => `rules:\n  - name: orders\n    limit: ${orders}\n\n  - name: refunds\n    limit: ${refunds}\n`;
const isPush = (request) => request.method() === "PUT" && !request.url().includes("dry_run");

const type = (page, text) => field(page, "Rules file").fill(text);
const text = (page) => field(page, "Rules file").inputValue();
const hears = (page, words) => sees(page.locator("#verdict"), words);
const shows = (page, wanted) => page.waitForFunction((wanted) => document.getElementById("text").value === wanted, wanted);

async function apply(page, text, version) {
  await type(page, text);
  await press(page, "Apply");
  await hears(page, `Applied as version ${version}`);
}

async function alone(ann, server) {
  await press(ann, "Start from an example");
  await hears(ann, "Valid.");
  await type(ann, rules("lots", "1/s"));
  await hears(ann, "line 3");
  assert.ok(await button(ann, "Apply").isDisabled());
  await type(ann, rules("1/s", "1/s"));
  await sees(ann.locator("#diff ins"), "name: refunds");
  assert.equal(await server.rules(), "rules: []\n");
  await apply(ann, rules("1/s", "1/s"), 1);
}

async function together(ann, bob, server) {
  await shows(bob, rules("1/s", "1/s"));
  await type(ann, rules("2/s", "1/s"));
  await apply(bob, rules("1/s", "20/s"), 2);
  await sees(ann.locator("#theirs"), /Applied meanwhile by bob.*\+ +limit: 20\/s/s);
  await field(ann, "Note for the history").fill("for the sale");
  await press(ann, "Apply");
  await hears(ann, "Applied as version 3");
  assert.equal(await server.rules(), rules("2/s", "20/s"));

  await sees(bob.locator("#history li"), /Version 3.*for the sale.*ann/s);
  await press(bob, "Changes in version 3");
  await sees(bob.locator("#history ins"), "limit: 2/s");
  await press(bob, "Roll back to version 1");
  await sees(bob.getByRole("dialog"), /every later version: 3 \(ann.*2 \(bob/);
  await confirm(bob, "Cancel");
  await press(bob, "Undo version 2");
  await confirm(bob, "Undo");
  await hears(bob, "Undone as version 4");
  assert.equal(await server.rules(), rules("2/s", "1/s"));

  await Promise.all([ann, bob].map((page) => shows(page, rules("2/s", "1/s"))));
  await type(ann, rules("3/s", "1/s"));
  await apply(bob, rules("30/s", "1/s"), 5);
  await hears(ann, "also changed line 3");
  await press(ann, "Prefer my text");
  await sees(ann.locator("#diff del"), "limit: 30/s");
  await apply(ann, rules("3/s", "1/s"), 6);
}

async function overABadNetwork(ann, server) {
  await loseAnswer(ann, isPush);
  await type(ann, rules("4/s", "1/s"));
  await press(ann, "Apply");
  await hears(ann, /may have been applied.*in force as version 7/);

  const release = await holdAnswer(ann, isPush);
  await type(ann, rules("5/s", "1/s"));
  await press(ann, "Apply");
  await type(ann, rules("5/s", "5/s"));
  release();
  await hears(ann, /Applied as version 8.*Valid/s);
  assert.deepEqual([await text(ann), await server.rules()], [rules("5/s", "5/s"), rules("5/s", "1/s")]);

  const cut = (route) => route.abort();
  await ann.route("**/*", cut);
  const failedCheck = ann.waitForEvent("requestfailed", (request) => request.url().includes("dry_run"));
  await type(ann, rules("6/s", "6/s"));
  await failedCheck;
  await ann.unroute("**/*", cut);
  await press(ann, "Apply");
  await hears(ann, "Applied as version 9");

  await press(ann, "Roll back to version 1");
  await confirm(ann, "Roll back");
  await shows(ann, rules("1/s", "1/s"));
}

async function inAnotherSet(ann, server) {
  const pay = "rules:\n  - { name: pay, limit: 9/s }\n";
  await type(ann, rules("7/s", "1/s"));
  await field(ann, "Name of a new set").fill("pay");
  await press(ann, "Add set");
  await shows(ann, "rules: []\n");
  await apply(ann, pay, 1);
  assert.equal(await server.rules("pay"), pay);
  await ann.locator("#sets").getByRole("link", { name: "default" }).click();
  await shows(ann, rules("7/s", "1/s"));
  await press(ann, "Discard changes");
  await shows(ann, rules("1/s", "1/s"));
}

async function withASecret(ann, server) {
  await apply(ann, `${rules("1/s", "1/s")}    unless: { api_key: sk-live-0123456789 }\n`, 11);
  const stored = await server.rules();
  assert.match(stored, /api_key: hash:\S+:6789 }/);
  await shows(ann, stored);
  assert.ok(await button(ann, "Discard changes").isDisabled());
}

export async function play({ servers: [server], visit }) {
  server.token = "for-root";
  const [ann, bob] = [await visit(server), await visit(server)];
  for (const [page, token] of [[ann, "for-ann"], [bob, "for-bob"]]) {
    await signIn(page, token);
    await open(page, "Rules");
  }
  await alone(ann, server);
  await together(ann, bob, server);
  await bob.close();
  await overABadNetwork(ann, server);
  await inAnotherSet(ann, server);
  await withASecret(ann, server);
}
