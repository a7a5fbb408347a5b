// Attributes as people type them.

import { t } from "./language.js";

/** A value runs up to the next `name=`, unless it is in double quotes. */
const PAIR = /\s*([^\s=]+)\s*=("(?:[^"\\]|\\.)*"|.*?)(?=\s+[^\s=]+=|\s*$)/gy;

/**
 * Reads `name=value` pairs that spaces or lines separate.
 * @param {string} text
 * @returns {import("./types").Attributes}
 */
export function parseAttributes(text) {
  const pairs = new Map();
  for (const line of text.split("\n").filter((line) => line.trim())) {
    const found = [...line.matchAll(PAIR)];
    if (found.length === 0) throw new Error(t("Write “{line}” as name=value.", { line }));
    for (const [, name, value] of found) {
      if (pairs.has(name)) throw new Error(t("“{name}” is given twice.", { name }));
      const quoted = value.trim().match(/^"(.*)"$/);
      pairs.set(name, quoted ? quoted[1].replace(/\\(["\\])/g, "$1") : value.trim());
    }
  }
  return Object.fromEntries(pairs);
}
