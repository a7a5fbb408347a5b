// Checks that the Chinese texts are exactly those that the dashboard shows, with the same placeholders.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { CHINESE } from "../../../server/src/dashboard/assets/chinese.js";

const ASSETS = new URL("../../../server/src/dashboard/assets/", import.meta.url);
/** Names and examples, which are alike in every language. */
const UNTRANSLATED = /^sluicegate$|^\w+=|^[\d-]*$/;

const read = (name) => readFileSync(new URL(name, ASSETS), "utf8");
const found = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1].trim());
const placeholders = (text) => found(text, /\{(\w+)\}/g).sort();

const page = read("index.html").replace(/<noscript>.*<\/noscript>/, "");
const scripts = readdirSync(ASSETS).filter((name) => name.endsWith(".js"));
const texts = new Set([
  ...[...found(page, />([^<]+)</g), ...found(page, /(?:aria-label|placeholder)="([^"]+)"/g)].filter((text) => !UNTRANSLATED.test(text)),
  ...scripts.flatMap((name) => found(read(name), /\bt\("([^"]+)"/g)),
]);

assert.deepEqual([...texts].filter((text) => !CHINESE.has(text)), [], "these texts have no translation");
assert.deepEqual([...CHINESE.keys()].filter((text) => !texts.has(text)), [], "these translations are not used");
for (const [english, chinese] of CHINESE) assert.deepEqual(placeholders(chinese), placeholders(english), english);
