// The page's language: Simplified Chinese if the browser prefers Chinese to English.

import { CHINESE } from "./chinese.js";

const preferred = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag));
export const language = preferred?.toLowerCase().startsWith("zh") ? "zh-Hans" : "en";

/**
 * An English text in the page's language, with each `{name}` replaced by its value.
 * @param {string} text
 * @param {Record<string, string | number>} values
 */
export function t(text, values = {}) {
  const translated = language === "en" ? text : (CHINESE.get(text) ?? text);
  return translated.replace(/\{(\w+)\}/g, (whole, name) => String(values[name] ?? whole));
}

/** Translates the texts and labels of the document as it was served. */
function translateDocument() {
  document.documentElement.lang = language;
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node = texts.nextNode(); node; node = texts.nextNode()) {
    node.nodeValue = (node.nodeValue ?? "").replace(/\S.*\S/s, (text) => t(text));
  }
  for (const name of ["aria-label", "placeholder"]) {
    for (const element of document.querySelectorAll(`[${name}]`)) element.setAttribute(name, t(element.getAttribute(name) ?? ""));
  }
}

translateDocument();
