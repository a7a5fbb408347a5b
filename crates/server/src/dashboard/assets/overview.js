// The first page: totals, alerts, and a card for each rule.

import { address, keptInAddress, keyLink, ruleLink } from "./address.js";
import { alertList } from "./alerts.js";
import * as api from "./api.js";
import { TrafficChart } from "./chart.js";
import { byId, fill, h, numbers, pill, say, table, tile } from "./dom.js";
import { count, duration, percent, plural, rate } from "./format.js";
import { t } from "./language.js";
import { denial, describe, share, standing } from "./rule.js";

/** @import { Counts, Rule, Status, TopKeys } from "./types" */

/** How many more cards each press of the button shows. */
const PAGE = 9;
const KEYS_SHOWN = 3;
/** A rule keeps its place at the front for this long after a denial, so that cards do not jump about. */
const FRONT_MS = 60_000;

const [filter, order] = [byId("filter", HTMLInputElement), byId("order", HTMLSelectElement)];
const rangeIn = keptInAddress(byId("range", HTMLSelectElement), "range");
const traffic = new TrafficChart(170);
byId("traffic").append(traffic.element);

let shown = PAGE;
byId("more").addEventListener("click", () => (shown += PAGE));

class Card {
  #heading = h("div");
  #keys = h("div");
  #chart = new TrafficChart(170);
  element;

  /** @param {string} name */
  constructor(name) {
    this.element = h("article", { class: "card", "aria-label": name }, this.#heading, this.#chart.element, this.#keys);
  }

  close() {
    this.#chart.close();
  }

  /**
   * @param {Rule} rule
   * @param {Status} status
   * @param {string} range
   */
  async refresh(rule, status, range) {
    const title = h("div", { class: "title" }, h("h3", {}, ruleLink(rule.name)), pill(...standing(rule, status)));
    const isShedding = status.shedding.some((it) => it.rule === rule.name);
    const shares = isShedding && h("a", { class: "link line", href: address("rule", { rule: rule.name }) }, t("Shares under overload"));
    fill(this.#heading, title, h("small", {}, describe(rule), shares));
    const [keys] = await Promise.all([rule.limit.per ? api.keys(rule.name) : null, this.#chart.refresh(rule, range)]);
    const passedOver = rule.local.passed_over + (rule.clients?.passed_over ?? 0);
    const warning = t("Requests passed over because their caller cannot end a ticket: {count}.", { count: count(passedOver) });
    fill(this.#keys, passedOver > 0 && h("p", { class: "warning" }, warning), keys ? notableKeys(rule, keys) : outcomes(rule));
  }
}

/** The most denied keys, and then the busiest. @type {(rule: Rule, keys: TopKeys) => HTMLElement} */
function notableKeys(rule, { busiest, most_denied }) {
  const { heading, tone } = denial(rule);
  const keys = new Set([...most_denied, ...busiest].map(({ key }) => key));
  const rows = [...keys].slice(0, KEYS_SHOWN).map((key) => {
    const [requests, denied] = [busiest, most_denied].map((list) => list.find((it) => it.key === key)?.requests);
    return [keyLink(rule.name, key), requests ? count(requests) : "–", denied ? h("span", { class: tone }, count(denied)) : "–"];
  });
  return table([t("Keys, last minute"), numbers(t("Requests")), numbers(heading)], rows, t("No requests in the last minute."));
}

/** @param {Rule} rule */
function outcomes(rule) {
  const { local, clients, per_second } = rule;
  /** @type {(name: string, field: keyof Counts) => string[]} */
  const row = (name, field) => [name, rate(per_second[field]), count(local[field] + (clients?.[field] ?? 0))];
  const rows = [row(t("Allowed"), "allowed"), row(denial(rule).heading, denial(rule).field), row(t("Denied elsewhere"), "denied_elsewhere")];
  return table([t("Requests"), numbers(t("Now")), numbers(t("Counted here"))], rows);
}

/** @type {Map<string, Card>} */
let cards = new Map();
/** When each rule was last seen to deny. @type {Map<string, number>} */
const deniedAt = new Map();

/** @type {Record<string, (rule: Rule) => number>} */
const RANKS = {
  denying: (rule) => (Date.now() - (deniedAt.get(rule.name) ?? 0) > FRONT_MS ? 0 : rule.limit.mode === "shadow" ? 1 : 2),
  file: () => 0,
  use: share,
  denied: (rule) => rule.per_second.denied,
};

/** @param {Status} status */
function tiles({ nodes, silent_nodes, memory, store, live, decision_p99_ms }) {
  const allowed = nodes.reduce((sum, node) => sum + node.allowed_per_second, 0);
  const denied = nodes.reduce((sum, node) => sum + node.denied_per_second, 0);
  const storeState = !store ? t("In memory") : store.degraded ? t("Unreachable") : t("Connected");
  const heard = plural(nodes.length, t("on {n} node"), t("on {n} nodes"));
  const unheard = silent_nodes.length > 0 && t("{count} not heard from", { count: silent_nodes.length });
  const version = live.sets.length > 1 ? t("in {count} sets", { count: live.sets.length }) : live.version ? t("version {version}", { version: live.version }) : t("in force");
  return [
    tile(t("Requests"), rate(allowed + denied), [heard, unheard].filter(Boolean).join(" · ")),
    tile(t("Denied"), percent(denied / (allowed + denied)), rate(denied), denied > 0 ? "bad" : ""),
    tile(t("Decision time"), duration(decision_p99_ms), t("p99 on this node")),
    tile(t("Store"), storeState, store?.address ?? plural(memory.keys, t("{n} key"), t("{n} keys")), store?.degraded ? "bad" : ""),
    tile(t("Rules"), count(live.rules), version),
  ];
}

/**
 * @param {Status} status
 * @param {URLSearchParams} parameters
 */
export async function show(status, parameters) {
  fill(byId("tiles"), ...tiles(status));
  fill(byId("alerts"), ...alertList(status));

  for (const rule of status.rules) if (rule.per_second[denial(rule).field] > 0) deniedAt.set(rule.name, Date.now());
  const [wanted, rank] = [filter.value.trim().toLowerCase(), RANKS[order.value]];
  const matching = status.rules.filter((rule) => rule.name.toLowerCase().includes(wanted)).sort((a, b) => rank(b) - rank(a));
  const rules = matching.slice(0, shown);
  fill(byId("rule-count"), matching.length > shown && t("{shown} of {all}", { shown, all: count(matching.length) }));
  byId("more").hidden = matching.length <= shown;
  const nothing = wanted ? t("No rule has that in its name.") : t("No rules are in force.");
  say(byId("no-cards"), rules.length === 0 && nothing);

  for (const [name, card] of cards) if (!rules.some((rule) => rule.name === name)) card.close();
  cards = new Map(rules.map(({ name }) => [name, cards.get(name) ?? new Card(name)]));
  const [list, elements] = [byId("cards"), [...cards.values()].map((card) => card.element)];
  const isSameCards = elements.length === list.children.length && elements.every((it) => it.parentNode === list);
  const isSameOrder = elements.every((element, at) => element === list.children[at]);
  // Moving the cards would take the focus from under the keyboard.
  if (!isSameCards || !(isSameOrder || list.matches(":focus-within"))) list.replaceChildren(...elements);
  const range = rangeIn(parameters);
  await Promise.all([traffic.refresh(undefined, range), ...rules.map((rule) => cards.get(rule.name)?.refresh(rule, status, range))]);
}
