// One rule: how it stands, and its own page.

import { address, keptInAddress, keyLink } from "./address.js";
import * as api from "./api.js";
import { TrafficChart } from "./chart.js";
import { byId, card, fill, numbers, table, tile } from "./dom.js";
import { count, percent, rate } from "./format.js";
import { t } from "./language.js";
import { sharesCard } from "./shares.js";

/** @import { Counts, KeyCount, KeyUse, Rule, Status } from "./types" */

/** From this share of its limit on, a rule is shown in amber. */
export const NEAR = 0.8;

const rangeIn = keptInAddress(byId("rule-range", HTMLSelectElement), "range");

/** @param {KeyUse | null} used */
const shareOf = (used) => (used ? Math.max(used.pace, used.fill) : 0);

/** The share of its limit that a rule's fullest bucket uses. @param {Rule} rule */
export const share = (rule) => shareOf(rule.fullest);

/** @param {Rule} rule */
export const describe = ({ limit }) =>
  [limit.text, limit.per && t("per {names}", { names: limit.per }), limit.is_per_node && t("on each node"), limit.mode === "shadow" && t("shadow")]
    .filter(Boolean)
    .join(" · ");

/**
 * How to speak of the requests that do not fit a rule, which in shadow mode denies none.
 * @param {Rule} rule
 * @returns {{field: keyof Counts, heading: string, tone: string}}
 */
export const denial = ({ limit }) =>
  limit.mode === "shadow" ? { field: "shadow_denied", heading: t("Would deny"), tone: "warning" } : { field: "denied", heading: t("Denied"), tone: "bad" };

/** @param {Counts} counts */
const requests = (counts) => counts.allowed + counts.denied + counts.shadow_denied + counts.denied_elsewhere;

/**
 * A few words on how a rule stands, and their tone.
 * @param {Rule} rule
 * @param {Status} status
 * @returns {[string, string]}
 */
export function standing(rule, { breakers }) {
  if (breakers.some((breaker) => breaker.rule === rule.name)) return [t("Breaker open"), denial(rule).tone];
  const { denied, shadow_denied } = rule.per_second;
  const [all, used] = [requests(rule.per_second), { share: percent(share(rule)) }];
  if (denied > 0) return [t("Denying {share}", { share: percent(denied / all) }), "bad"];
  if (shadow_denied > 0) return [t("Would deny {share}", { share: percent(shadow_denied / all) }), "warning"];
  if (share(rule) > 0) return [rule.limit.is_slow ? t("{share} of quota used", used) : t("{share} of limit", used), share(rule) >= NEAR ? "warning" : "good"];
  return all > 0 ? [t("Admitting all"), "good"] : [t("Idle"), "muted"];
}

/** @param {Rule} rule */
function tiles(rule) {
  const [now, { field, heading, tone }] = [rule.per_second, denial(rule)];
  const fullest = rule.limit.per ? rule.fullest && keyLink(rule.name, rule.fullest.key) : keyLink(rule.name, "(all)");
  return [
    tile(t("Requests"), rate(requests(now)), t("asking for {count} tokens a second", { count: count(now.tokens_demanded) })),
    tile(t("Allowed"), rate(now.allowed), t("{rate} denied by other rules", { rate: rate(now.denied_elsewhere) })),
    tile(heading, rate(now[field]), percent(now[field] / requests(now)), now[field] > 0 ? tone : ""),
    tile(rule.limit.is_slow ? t("Quota used") : t("Use of the limit"), percent(share(rule)), fullest),
  ];
}

/** @type {{name: string, chart: TrafficChart} | undefined} */
let current;

/**
 * @param {Status} status
 * @param {URLSearchParams} parameters
 */
export async function show(status, parameters) {
  const name = parameters.get("rule") ?? "";
  const rule = status.rules.find((rule) => rule.name === name);
  fill(byId("rule-name"), name);
  fill(byId("rule-limit"), rule ? describe(rule) : t("There is no such rule now."));
  byId("rule-figures").hidden = !rule;
  byId("rule-denials", HTMLAnchorElement).href = address("denials", { rule: name });
  if (!rule) return;

  fill(byId("rule-tiles"), ...tiles(rule));
  fill(byId("rule-shares"), ...status.shedding.filter((it) => it.rule === name).map(sharesCard));
  if (current?.name !== name) {
    current?.chart.close();
    current = { name, chart: new TrafficChart(300) };
    byId("rule-chart").replaceChildren(current.chart.element);
    fill(byId("rule-keys"));
  }
  const [keys] = await Promise.all([api.keys(name), current.chart.refresh(rule, rangeIn(parameters))]);
  /** @param {KeyCount[]} counts */
  const counted = (counts) =>
    table([t("Key"), numbers(t("Last minute"))], counts.map(({ key, requests }) => [keyLink(name, key), count(requests)]), t("None in the last minute."));
  const fullest = keys.fullest.map((used) => [keyLink(name, used.key), percent(shareOf(used))]);
  fill(
    byId("rule-keys"),
    card(denial(rule).heading, counted(keys.most_denied)),
    card(t("Busiest keys"), counted(keys.busiest)),
    card(t("Nearest the limit"), table([t("Key"), numbers(t("Of its limit"))], fullest, t("No key is using its limit."))),
  );
}
