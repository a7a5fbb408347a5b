// The list of alerts, each a link to the page that says more.

import { address } from "./address.js";
import { h } from "./dom.js";
import { percent, time } from "./format.js";
import { t } from "./language.js";

/** @import { Alert, Status } from "./types" */

/** What each alert is about, above the server's own words. @type {Record<string, string>} */
const TITLES = {
  emergency: t("Emergency switch"),
  degraded: t("Store outage"),
  "store-full": t("Store full"),
  "store-data-lost": t("Store lost data"),
  "node-lost": t("Node lost"),
  "rules-rejected": t("Rules rejected"),
  "rules-mismatch": t("Rules differ"),
  "rules-source": t("Rules' source unreachable"),
  "credentials-rejected": t("Credentials rejected"),
  "data-dir": t("Data directory"),
  "memory-full": t("Memory full"),
  "breaker-open": t("Breaker open"),
  "store-latency": t("Slow store"),
  "server-latency": t("Slow decisions"),
  denied: t("Denials"),
  "rule-use": t("Rule near its limit"),
  "key-use": t("Key near its limit"),
};

/** The alerts whose value is a share. */
const SHARES = ["denied", "rule-use", "key-use"];

/** @param {Alert} alert */
function pageOf({ alert, rule, key }) {
  if (rule !== null) return key === null ? address("rule", { rule }) : address("key", { rule, key });
  return address(alert.startsWith("rules-") ? "rules" : "health");
}

/** @param {Alert} alert */
function sentence({ alert, rule, key, value, peak, message, until }) {
  const values = { rule: rule ?? "", key: key ?? "", share: percent(until ? peak : value) };
  if (alert === "denied") return until ? t("Rule “{rule}” denied up to {share} of its requests", values) : t("Rule “{rule}” is denying {share} of its requests", values);
  if (alert === "key-use") return until ? t("Key “{key}” reached {share} of its limit under “{rule}”", values) : t("Key “{key}” is at {share} of its limit under “{rule}”", values);
  if (alert === "rule-use") return until ? t("Rule “{rule}” reached {share} of its limit", values) : t("Rule “{rule}” is at {share} of its limit", values);
  return message;
}

/** @param {Alert} alert */
function item(alert) {
  const details = [
    TITLES[alert.alert] ?? alert.alert,
    alert.until ? `${time(alert.since)} – ${time(alert.until)}` : t("since {time}", { time: time(alert.since) }),
    !alert.until && SHARES.includes(alert.alert) && t("peak {share}", { share: percent(alert.peak) }),
  ];
  const link = { class: `alert ${alert.until ? "muted" : alert.severity}`, href: pageOf(alert) };
  return h("li", {}, h("a", link, h("p", {}, sentence(alert)), h("small", {}, details.filter(Boolean).join(" · "))));
}

/** @param {Status} status */
export const alertList = ({ alerts, resolved }) => [
  alerts.length === 0 && h("p", { class: "empty" }, t("Nothing is firing.")),
  h("ul", { class: "list" }, ...[...alerts, ...resolved].map(item)),
];
