// How an overloaded bucket is being shared out among priorities and keys.

import { keyLink } from "./address.js";
import { card, h, numbers, table } from "./dom.js";
import { count, percent, rate } from "./format.js";
import { t } from "./language.js";

/** @param {import("./types").Shedding} shedding */
export function sharesCard({ rule, key, priority, level, demand, limit, shadow, priorities }) {
  const rows = priorities.map((it, at) => [
    it.condition ?? (priorities.length > 1 ? t("all others") : t("all requests")),
    rate(it.demand),
    rate(it.share),
    it.demand > 0 ? h("span", { class: at < priority ? "good" : shadow ? "warning" : "bad" }, percent(it.share / it.demand)) : "–",
    it.keys_held > 0 ? t("{count}, at {rate} for a weight of 1", { count: count(it.keys_held), rate: rate(level) }) : "–",
  ]);
  return card(
    shadow ? t("Shares under overload, if it were enforced") : t("Shares under overload"),
    h("p", { class: "muted" }, key !== null && keyLink(rule, key), key !== null && " · ", t("{demand} is asked of {limit}.", { demand: rate(demand), limit: rate(limit) })),
    table([t("Priority, highest first"), ...[t("Demand"), t("Share"), t("Served"), t("Keys held back")].map(numbers)], rows),
    !shadow && h("p", { class: "muted" }, t("The retry time that a shed request is given is an estimate.")),
  );
}
