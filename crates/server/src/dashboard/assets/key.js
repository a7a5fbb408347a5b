// The page for one key: how it stands under each rule that counts it, and how to unblock it.

import { address, keyOf, ruleLink } from "./address.js";
import * as api from "./api.js";
import { parseAttributes } from "./attributes.js";
import { denialTable } from "./denials.js";
import { confirm, report } from "./dialog.js";
import { button, byId, card, code, facts, fill, h, note, offer, onAction, onSubmit, pill, say } from "./dom.js";
import { duration, exact, reason, time } from "./format.js";
import { t } from "./language.js";
import { NEAR } from "./rule.js";
import { may } from "./session.js";

/** @import { Attributes, KeyState, Rule, Status } from "./types" */

/** The most rules that are asked about at each refresh. */
const RULES_MAX = 12;
const DENIALS_MAX = 20;
/** Marks a shown key that does not hold its values: they are secret, missing, cut short or escaped. */
const NOT_VERBATIM = /hash:[0-9a-f]{12}|^\(missing\)$|…|\\/;
/** What a search of the denial log does not take for an attribute's name. */
const SEARCH_WORDS = ["id", "trace_id", "rule", "limit"];

const [ruleList, fields, news] = [byId("key-rule", HTMLSelectElement), byId("key-fields"), byId("key-news")];

/** The values that were typed for each shown key. They may be secret, so they live only in this tab's memory. @type {Map<string, Attributes>} */
const typed = new Map();
/** What the buttons act on, by rule. @type {Map<string, api.KeyRef>} */
let subjects = new Map();
let shown = { rule: "", key: "" };

/** @param {Rule} rule */
const namesOf = ({ limit }) => (limit.per ? limit.per.split(", ") : []);

/** The values in a shown key, if they can be told apart. @type {(rule: Rule, key: string) => Attributes | undefined} */
function split(rule, key) {
  const names = namesOf(rule);
  const values = names.length > 1 ? key.split(", ") : [key];
  return names.length <= 1 || values.length === names.length ? Object.fromEntries(names.map((name, at) => [name, values[at]])) : undefined;
}

/** @type {(rule: Rule, state: KeyState) => HTMLElement} */
function standing({ limit }, { reason, retry_after_ms }) {
  if (retry_after_ms === 0 && !reason) return pill(t("Has room now"), "good");
  if (limit.mode === "shadow") return pill(t("Would deny"), "warning");
  return pill(reason === "locked" ? t("Locked") : t("Denying"), "bad");
}

/** @type {(rule: string, ...children: import("./dom.js").Child[]) => HTMLElement} */
const ruleCard = (rule, mark, ...children) =>
  h("article", { class: "card", "aria-label": rule }, h("div", { class: "title" }, h("h2", {}, ruleLink(rule)), mark), ...children);

/** @type {(rule: Rule, state: KeyState) => HTMLElement} */
function stateCard(rule, state) {
  const { limit, remaining, retry_after_ms, temporary_until } = state;
  const isBounded = limit !== null && remaining !== null;
  const buttons = [
    button(t("Reset…"), "reset", rule.name),
    button(t("Temporary limit…"), "limit", rule.name),
    temporary_until && button(t("End temporary limit…"), "end", rule.name),
  ];
  return ruleCard(
    rule.name,
    standing(rule, state),
    state.degraded && note(t("The store is unreachable, so this is only this node's view."), "warning"),
    isBounded && h("meter", { max: `${limit}`, high: `${limit * NEAR}`, optimum: "0", value: `${limit - remaining}`, "aria-label": t("Quota used") }),
    facts(
      [t("Limit"), rule.limit.is_per_node ? `${state.quota} · ${t("on each node")}` : state.quota],
      [t("Temporary until"), temporary_until && time(temporary_until)],
      ...Object.entries(state.looked_up ?? {}).map(([name, value]) => /** @type {[string, Node]} */ ([name, code(value)])),
      [t("Left"), isBounded && t("{shown} of {all}", { shown: exact(remaining), all: exact(limit) })],
      [t("Used this period"), rule.limit.has_usage && typeof state.used === "number" && exact(state.used)],
      [t("Why"), state.reason && reason(state.reason)],
      [t("Next request fits in"), retry_after_ms !== null && retry_after_ms > 0 && duration(retry_after_ms)],
      [t("Whole again in"), state.reset_ms > 0 && duration(state.reset_ms)],
    ),
    may("keys", state.set) && h("div", { class: "row" }, ...buttons),
  );
}

/** The key under its own rule, and under the others that count by its attributes. @type {(status: Status, own: Rule, values: Attributes) => Promise<HTMLElement[]>} */
function stateCards(status, own, values) {
  const others = status.rules.filter((rule) => rule !== own && rule.limit.per && namesOf(rule).every((name) => Object.hasOwn(values, name)));
  const cards = [own, ...others].slice(0, RULES_MAX).map(async (rule) => {
    const subject = { rule: rule.name, attributes: values };
    subjects.set(rule.name, subject);
    const state = await api.inspect(subject).catch((/** @type {Error} */ cause) => cause);
    return state instanceof Error ? ruleCard(rule.name, null, note(state.message, "warning")) : stateCard(rule, state);
  });
  return Promise.all(cards);
}

/** Without its values, all that can be done to a key is to end its temporary limit. @type {(status: Status) => HTMLElement[]} */
function temporaryCards(status) {
  const limits = status.live.temporary_limits.filter((it) => it.rule === shown.rule && keyOf(it.attributes) === shown.key);
  return limits.map(({ rule, attributes, limit, until }) => {
    subjects.set(rule, { rule, attributes });
    const end = may("keys") && h("div", { class: "row" }, button(t("End temporary limit…"), "end", rule));
    return ruleCard(rule, null, facts([t("Limit"), limit], [t("Temporary until"), time(until)]), end);
  });
}

/** @type {(rule: Rule, key: string) => Promise<HTMLElement>} */
async function recentDenials(rule, key) {
  const values = split(rule, key) ?? {};
  const names = Object.keys(values);
  const isSearchable = names.length > 0 && !names.some((name) => SEARCH_WORDS.includes(name)) && !key.includes("…");
  const { denials } = await api.denials(isSearchable ? { ...values, limit: `${DENIALS_MAX}` } : { rule: rule.name });
  return denialTable(isSearchable ? denials : denials.filter((denial) => denial.key === key));
}

/** @type {(question: string, details: Node[], verb: string, done: string, act: (key: api.KeyRef) => Promise<{warnings: string[]}>) => (rule: string) => void} */
const action = (question, details, verb, done, act) => (rule) => {
  const subject = subjects.get(rule);
  const about = facts([t("Key"), code(shown.key)], [t("Rule"), rule]);
  if (subject) confirm(question, [about, ...details], verb, async () => report(news, done, await act(subject)));
};

const limit = h("input", { required: "", autofocus: "", placeholder: "100/s", autocapitalize: "off" });
const lasts = h("input", { required: "", value: "1h", autocapitalize: "off" });
const limitFields = [h("label", {}, t("Limit, such as 100/s, unlimited, or 0/s to block"), limit), h("label", {}, t("For how long, such as 30min or 2h"), lasts)];
onAction(byId("key-limits"), {
  reset: action(t("Reset this key?"), [h("p", {}, t("Its use of the limit is forgotten on every node, and a lock is lifted."))], t("Reset"), t("The key was reset."), api.reset),
  limit: action(t("Give this key a temporary limit?"), limitFields, t("Set limit"), t("The temporary limit is in force."), (key) => api.setLimit(key, limit.value.trim(), lasts.value.trim())),
  end: action(t("End this temporary limit?"), [], t("End"), t("The temporary limit has ended."), api.endLimit),
});

onSubmit("key-form", async () => {
  const own = [...fields.querySelectorAll("input")].map((field) => [field.name, field.value.trim()]);
  try {
    const values = { ...parseAttributes(byId("key-more", HTMLInputElement).value), ...Object.fromEntries(own) };
    const { rule, key } = await api.inspect({ rule: ruleList.value, attributes: values });
    typed.set(address("key", { rule, key }), values);
    byId("key-form").querySelectorAll("input").forEach((field) => (field.value = ""));
    location.hash = address("key", { rule, key });
  } catch (cause) {
    fill(news, h("span", { class: "bad" }, /** @type {Error} */ (cause).message));
  }
});

/** The rule to choose in the form once the rules are known. @type {string | undefined} */
let preselected;

/** @param {URLSearchParams} parameters */
export function enter(parameters) {
  shown = { rule: parameters.get("rule") ?? "", key: parameters.get("key") ?? "" };
  [subjects, preselected] = [new Map(), shown.rule];
  fill(byId("key-name"), shown.key || t("Keys"));
  for (const part of [news, byId("key-limits"), byId("key-denials")]) fill(part);
}

/** @param {Status} status */
export async function show(status) {
  const [asked, own] = [shown, status.rules.find(({ name }) => name === shown.rule)];
  offer(ruleList, status.rules.map(({ name }) => name));
  if (preselected !== undefined) ruleList.value = (own ?? status.rules.find(({ limit }) => limit.per) ?? status.rules[0])?.name;
  preselected = undefined;
  const names = status.rules.filter(({ name }) => name === ruleList.value).flatMap(namesOf);
  fill(fields, ...names.map((name) => h("label", {}, name, h("input", { name, required: "", autocomplete: "off", autocapitalize: "off" }))));

  const values = own && (typed.get(address("key", asked)) ?? (NOT_VERBATIM.test(asked.key) ? undefined : split(own, asked.key)));
  const hint = !own ? t("There is no such rule now.") : !values && t("The server does not keep this key's value. Enter it above to see the key's limits and to reset it.");
  say(byId("key-hint"), asked.key !== "" && hint);
  if (!own || !asked.key) return;
  const denials = recentDenials(own, asked.key).catch((cause) => note(cause.message, "warning"));
  const [cards, log] = await Promise.all([values ? stateCards(status, own, values) : temporaryCards(status), denials]);
  if (asked !== shown) return;
  fill(byId("key-limits"), ...cards);
  fill(byId("key-denials"), card(t("Recent denials"), log));
}
