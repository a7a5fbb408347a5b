// The store, the nodes on it, and what the protections have done.

import { keyLink, keyOf, ruleLink } from "./address.js";
import { byId, card, code, facts, fill, h, numbers, pill, table } from "./dom.js";
import { count, duration, rate, time } from "./format.js";
import { t } from "./language.js";

/** @import { FleetNode, Status } from "./types" */
/** @import { Child } from "./dom.js" */

/** @type {Record<string, string>} */
const ROLES = { client: t("library"), sidecar: t("sidecar"), "token-server": t("token server") };

/** @param {string | null | undefined | false} text */
const bad = (text) => text && h("span", { class: "bad" }, text);

/** @param {FleetNode} node */
const nameOf = ({ name, address }) => (address ? `${name} (${address})` : name);

/** @param {Status} status */
function storeFacts({ store, store_p99_ms, memory }) {
  return facts(
    [t("State"), store?.degraded ? pill(t("Unreachable"), "bad") : pill(store ? t("Connected") : t("In memory"), "good")],
    [t("Address"), store && code(store.address)],
    [t("Round trip, p99"), store && duration(store_p99_ms)],
    [t("Failed round trips"), store && count(store.errors)],
    [t("Last error"), store?.last_error],
    [t("Buckets leased"), store && count(store.leases)],
    [t("Admitted on leases"), store && count(store.leased_decisions)],
    [t("Keys in memory"), t("{shown} of {all}", { shown: count(memory.keys), all: count(memory.max_keys) })],
    [t("Charges past that"), memory.overflowed > 0 && bad(count(memory.overflowed))],
    [t("Failed saves"), memory.save_failures > 0 && bad(count(memory.save_failures))],
  );
}

/** @param {Status} status */
function serverFacts({ version, now, started, nodes, webhook, live }) {
  return facts(
    [t("Name"), nameOf(nodes[0])],
    [t("Version"), version],
    [t("Up for"), duration(Date.parse(now) - Date.parse(started))],
    [t("Alert webhook"), webhook ? t("{sent} sent, {lost} lost", { sent: count(webhook.sent), lost: count(webhook.failed + webhook.dropped) }) : t("none")],
    [t("Webhook error"), bad(webhook?.error)],
    [t("Rules rejected"), bad(live.error)],
    [t("Data directory"), bad(live.disk_error)],
  );
}

/** @param {Status} status */
function nodeRows({ nodes, silent_nodes }) {
  const silent = silent_nodes.map((node) => [
    nameOf(node),
    ROLES[node.role],
    node.state === "lost" ? pill(t("Lost"), "bad") : pill(t("Unknown"), "muted"),
    ...Array(5).fill("–"),
  ]);
  const heard = nodes.map((node, at) => [
    at === 0 ? t("{name}, this one", { name: nameOf(node) }) : nameOf(node),
    ROLES[node.role],
    node.degraded ? pill(t("Degraded"), "bad") : pill(t("Up"), "good"),
    node.rules_checksum === nodes[0].rules_checksum ? t("same") : h("span", { class: "warning" }, t("different")),
    count(node.leases),
    rate(node.allowed_per_second),
    rate(node.denied_per_second),
    duration(node.p99_ms),
  ]);
  return [heard[0], ...silent, ...heard.slice(1)];
}

/** @type {(title: string, headings: Parameters<typeof table>[0], rows: Child[][]) => Child} */
const unlessEmpty = (title, headings, rows) => rows.length > 0 && card(title, table(headings, rows));

/** @param {Status} status */
export function show(status) {
  const { breakers, tightened, changes, live } = status;
  const [limits, all] = [live.temporary_limits, live.temporary_limit_count];
  fill(byId("health-facts"), card(t("Store"), storeFacts(status)), card(t("This server"), serverFacts(status)));
  fill(
    byId("health-tables"),
    unlessEmpty(
      t("Nodes"),
      [t("Name"), t("Role"), t("State"), t("Rules"), ...[t("Leases"), t("Allowed"), t("Denied"), t("Decision, p99")].map(numbers)],
      nodeRows(status),
    ),
    unlessEmpty(
      t("Breakers"),
      [t("Rule"), t("Key"), t("Node"), t("State")],
      breakers.map((it) => [ruleLink(it.rule), keyLink(it.rule, it.key), it.node, pill(it.position === "open" ? t("Open") : t("Half open"), "bad")]),
    ),
    unlessEmpty(
      t("Tightened keys"),
      [t("Rule"), t("Key"), t("Node"), numbers(t("Usual")), numbers(t("Allowed"))],
      tightened.map((it) => [ruleLink(it.rule), keyLink(it.rule, it.key), it.node, rate(it.usual), rate(it.allowed) + (it.shadow ? ` (${t("shadow")})` : "")]),
    ),
    unlessEmpty(
      all > limits.length ? t("Temporary limits: the {shown} of {all} that end first", { shown: count(limits.length), all: count(all) }) : t("Temporary limits"),
      [t("Rule"), t("Key"), t("Limit"), t("Until")],
      limits.map((it) => [ruleLink(it.rule), keyLink(it.rule, keyOf(it.attributes)), it.limit, time(it.until)]),
    ),
    unlessEmpty(
      t("What the protections did on this node"),
      [t("Time"), t("Rule"), t("Key"), t("Change"), t("Why")],
      changes.map((it) => [time(it.at), ruleLink(it.rule), it.key && keyLink(it.rule, it.key), it.event, it.reason]),
    ),
  );
}
