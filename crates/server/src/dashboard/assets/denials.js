// The denial log: why a request was refused, on whichever node.

import { address, keyLink, ruleLink } from "./address.js";
import * as api from "./api.js";
import { parseAttributes } from "./attributes.js";
import { answers, byId, code, h, numbers, offer, onSubmit, table } from "./dom.js";
import { exact, reason, time } from "./format.js";
import { t } from "./language.js";

/** @import { Denial, Status } from "./types" */

/** The fields that are kept in the address. Attributes may be secret, so they are not. */
const FILTERS = ["id", "trace_id", "rule"];
const SHOWN_MAX = 200;

const attributes = byId("denial-attributes", HTMLInputElement);
/** @param {string} name */
const field = (name) => byId(`denial-${name}`, HTMLInputElement);
const filters = () => Object.fromEntries(FILTERS.map((name) => [name, field(name).value.trim()]).filter(([, value]) => value));
const answer = answers(byId("denial-list"));

/** @param {Denial[]} denials */
export function denialTable(denials) {
  const rows = denials.map((it) => [
    h("span", {}, time(it.time), it.count > 1 && h("small", { class: "line" }, t("since {time}", { time: time(it.first_time) }))),
    it.id || it.trace_id ? h("span", {}, it.id && code(it.id), it.trace_id && h("small", { class: "line" }, t("trace {id}", { id: it.trace_id }))) : "–",
    it.rule ? ruleLink(it.rule) : "–",
    it.rule && it.key ? keyLink(it.rule, it.key) : "–",
    h("span", { class: it.shadow ? "warning" : "bad" }, it.shadow ? t("would deny: {reason}", { reason: reason(it.reason) }) : reason(it.reason)),
    exact(it.count),
    it.node,
  ]);
  return table([t("Time"), t("Request"), t("Rule"), t("Key"), t("Why"), numbers(t("Times")), t("Node")], rows, t("No denials are on record."));
}

async function search() {
  const { denials, unlisted } = await api.denials({ ...parseAttributes(attributes.value), ...filters(), limit: `${SHOWN_MAX}` });
  return [
    denials.length === SHOWN_MAX && h("p", { class: "warning" }, t("These are only the latest {count}.", { count: SHOWN_MAX })),
    unlisted > 0 && h("p", { class: "warning" }, t("Denials that came too fast to be listed: {count}.", { count: exact(unlisted) })),
    denialTable(denials),
  ];
}

onSubmit("denials-form", () => {
  history.replaceState(null, "", address("denials", filters()));
  answer(search);
});

/** @param {URLSearchParams} parameters */
export function enter(parameters) {
  for (const name of FILTERS) field(name).value = parameters.get(name) ?? "";
  attributes.value = "";
  answer(search);
}

/** @param {Status} status */
export const show = ({ rules }) => offer(byId("rule-names"), rules.map(({ name }) => name));
