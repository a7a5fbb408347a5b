// What each key has used in one period, under a rule with `usage`.

import { address, keyLink, keyOf } from "./address.js";
import * as api from "./api.js";
import { answers, button, byId, h, numbers, offer, onAction, onSubmit, table } from "./dom.js";
import { exact, percent } from "./format.js";
import { t } from "./language.js";

/** @import { Status, UsagePage } from "./types" */

/** How many more keys each press of the button fetches, at least. */
const BATCH = 500;

const [ruleList, period] = [byId("usage-rule", HTMLSelectElement), byId("usage-period", HTMLInputElement)];
const answer = answers(byId("usage-list"));

/** The keys so far, and where to go on. @type {UsagePage & {rule: string} | undefined} */
let listed;
/** What the address asks for, until the rules are known. @type {URLSearchParams | undefined} */
let asked;

/** @param {UsagePage & {rule: string}} start */
async function list(start) {
  let all = start;
  do {
    const page = await api.usage(all.rule, all.period, all.next ?? undefined);
    all = { ...page, rule: all.rule, keys: [...all.keys, ...page.keys] };
  } while (all.next && all.keys.length < start.keys.length + BATCH);
  listed = all;
  const rows = all.keys.toSorted((a, b) => b.used - a.used).map(({ attributes, used, limit }) => [
    keyLink(all.rule, keyOf(attributes)),
    exact(used),
    limit === null ? t("unlimited") : exact(limit),
    limit ? h("span", { class: used >= limit ? "bad" : "" }, percent(used / limit)) : "–",
  ]);
  const more = h("div", { class: "row" }, h("span", { class: "warning" }, t("These are only some of the keys.")), button(t("Show more keys"), "more", ""));
  return [
    h("h2", {}, `${all.rule} · ${all.period}`),
    all.next && more,
    table([t("Key"), ...[t("Used"), t("Limit"), t("Of its limit")].map(numbers)], rows, t("No key has used anything in this period.")),
  ];
}

const search = () => answer(() => list({ rule: ruleList.value, period: period.value.trim(), keys: [], next: null }));

onAction(byId("usage-list"), { more: () => answer(async () => (listed ? list(listed) : [])) });
onSubmit("usage-form", () => {
  history.replaceState(null, "", address("usage", { rule: ruleList.value, period: period.value.trim() }));
  search();
});

/** @param {URLSearchParams} parameters */
export const enter = (parameters) => (asked = parameters);

/** @param {Status} status */
export function show({ rules }) {
  const names = rules.filter(({ limit }) => limit.has_usage).map(({ name }) => name);
  offer(ruleList, names);
  byId("usage-form").hidden = byId("usage-list").hidden = names.length === 0;
  byId("no-usage").hidden = names.length > 0;
  if (!asked || names.length === 0) return;
  ruleList.value = names.find((name) => name === asked?.get("rule")) ?? names[0];
  [period.value, asked] = [asked.get("period") ?? "", undefined];
  search();
}
