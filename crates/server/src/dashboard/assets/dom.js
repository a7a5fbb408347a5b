// Building the page. Strings only ever become text nodes, so markup in a key or a name stays text.

/** @typedef {Node | string | false | null | undefined} Child */

/** A table with more columns than this does not fit a phone. */
const NARROW_COLUMNS_MAX = 3;

/**
 * The page's element with this id.
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new Error(`the page has no #${id}`);
  return /** @type {T} */ (found);
}

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * A new element.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/**
 * Gives `parent` these children, and leaves alone whatever is unchanged, so that focus, scrolling and
 * selected text survive a refresh. The children must have no listeners.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(child);
    else if (old instanceof Element && old.cloneNode().isEqualNode(child.cloneNode())) {
      fill(old, ...child.childNodes);
    } else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Shows `text` in an element, or hides the element if there is none.
 * @param {HTMLElement} element
 * @param {string | false | null} text
 */
export function say(element, text) {
  element.hidden = !text;
  fill(element, text);
}

/**
 * A table, or `otherwise` if it has no rows. On a phone, a wide one becomes a list of labelled values.
 * @param {(string | {number: string})[]} headings
 * @param {Child[][]} rows
 * @param {string} [otherwise]
 */
export function table(headings, rows, otherwise) {
  if (rows.length === 0) return h("p", { class: "empty" }, otherwise);
  const columns = headings.map((it) => (typeof it === "string" ? { class: "", "data-label": it } : { class: "number", "data-label": it.number }));
  const head = columns.map((column) => h("th", column, column["data-label"]));
  const body = rows.map((row) => h("tr", {}, ...row.map((cell, at) => h("td", columns[at], cell))));
  const parts = [h("thead", {}, h("tr", {}, ...head)), h("tbody", {}, ...body)];
  return h("div", { class: "scroll" }, h("table", { class: columns.length > NARROW_COLUMNS_MAX ? "wide" : "" }, ...parts));
}

/** The heading of a column of numbers. @param {string} number */
export const numbers = (number) => ({ number });

/** The rows that have a value. @param {[string, Child][]} rows */
export const facts = (...rows) =>
  h("dl", { class: "facts" }, ...rows.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])));

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) => h("div", { class: "card" }, h("h2", {}, title), ...children);

/** @type {(name: string, value: string, note: Child, tone?: string) => HTMLElement} */
export const tile = (name, value, note, tone = "") =>
  h("div", {}, h("dt", {}, name), h("dd", { class: tone }, value, h("small", {}, note)));

/** @type {(text: string, tone: string) => HTMLElement} */
export const pill = (text, tone) => h("span", { class: `pill ${tone}` }, text);

/** @type {(text: string) => HTMLElement} */
export const code = (text) => h("code", {}, text);

/** @type {(text: Child, tone: string) => HTMLElement} */
export const note = (text, tone) => h("p", { class: `note ${tone}` }, text);

/** A button that `onAction` answers. @type {(text: string, action: string, subject: string, label?: string) => HTMLElement} */
export const button = (text, action, subject, label = text) =>
  h("button", { type: "button", "data-action": action, "data-subject": subject, "aria-label": label }, text);

/**
 * Answers the buttons within `parent`, which may be replaced at any refresh.
 * @param {HTMLElement} parent
 * @param {Record<string, (subject: string) => unknown>} actions
 */
export function onAction(parent, actions) {
  parent.addEventListener("click", ({ target }) => {
    const { action, subject = "" } = target instanceof HTMLButtonElement ? target.dataset : {};
    if (action) actions[action](subject);
  });
}

/** @type {(form: string, act: (event: SubmitEvent) => unknown) => void} */
export const onSubmit = (form, act) =>
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    act(event);
  });

/** Gives a list these choices, and keeps the chosen one. @type {(list: HTMLElement, choices: string[]) => void} */
export const offer = (list, choices) => fill(list, ...choices.map((value) => h("option", { value }, value)));

/**
 * Shows what the latest question comes to, and no earlier answer meanwhile.
 * @param {HTMLElement} place
 * @returns {(ask: () => Promise<Child[]>) => Promise<void>}
 */
export function answers(place) {
  let asked = 0;
  return async (ask) => {
    const turn = ++asked;
    place.replaceChildren(h("p", { class: "empty" }, "…"));
    const parts = await ask().catch((cause) => [note(cause.message, "warning")]);
    if (turn === asked) fill(place, ...parts);
  };
}
