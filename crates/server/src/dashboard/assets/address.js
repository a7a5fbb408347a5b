// Links between pages. The part of the address after `#` names a page and what it shows.

import { code, h } from "./dom.js";

/** @type {(page: string, parameters?: Record<string, string>) => string} */
export const address = (page, parameters) => (parameters ? `#${page}?${new URLSearchParams(parameters)}` : `#${page}`);

export function current() {
  const [page, query] = location.hash.slice(1).split("?");
  return { page: page || "overview", parameters: new URLSearchParams(query) };
}

/** Keeps a list's choice in the address, under `name`. @type {(list: HTMLSelectElement, name: string) => (parameters: URLSearchParams) => string} */
export function keptInAddress(list, name) {
  list.addEventListener("change", () => {
    const { page, parameters } = current();
    location.replace(address(page, { ...Object.fromEntries(parameters), [name]: list.value }));
  });
  return (parameters) => {
    list.selectedIndex = Math.max([...list.options].findIndex(({ value }) => value === parameters.get(name)), 0);
    return list.value;
  };
}

/** @type {(rule: string) => HTMLElement} */
export const ruleLink = (rule) => h("a", { href: address("rule", { rule }) }, rule);

/** `key` is as the server shows it, so no secret gets into the address. @type {(rule: string, key: string) => HTMLElement} */
export const keyLink = (rule, key) => h("a", { href: address("key", { rule, key }) }, code(key));

/** The key that these shown values make up. @param {import("./types").Attributes} attributes */
export const keyOf = (attributes) => Object.keys(attributes).sort().map((name) => attributes[name]).join(", ") || "(all)";
