// "Explain this request": what each rule would make of it.

import { keyLink, ruleLink } from "./address.js";
import * as api from "./api.js";
import { parseAttributes } from "./attributes.js";
import { answers, byId, note, numbers, onSubmit, pill, table } from "./dom.js";
import { duration, exact, reason } from "./format.js";
import { t } from "./language.js";

/** @import { Decision, Explanation, Status } from "./types" */

/** @param {Decision} decision */
function sentence({ allowed, reason: why, rule, retry_after_ms, wait_ms }) {
  if (allowed) return wait_ms > 0 ? t("Allowed, after a wait of {time}.", { time: duration(wait_ms) }) : t("Allowed.");
  const values = { rule: rule ?? "", reason: reason(why ?? "") };
  const denied = rule ? t("Denied by {rule}: {reason}.", values) : t("Denied: {reason}.", values);
  if (why === "emergency" || why === "store-unavailable") return denied;
  return `${denied} ${retry_after_ms === null ? t("Waiting will not help.") : t("It would fit in {time}.", { time: duration(retry_after_ms) })}`;
}

/** What decides in place of the rules, if anything does. @type {(decision: Decision, status: Status) => string | false} */
function exception(decision, { live: { emergency: mode } }) {
  if (mode === "allow-all" || mode === "deny-all") return t("The emergency switch is at {mode}, and decides. Below is what the rules would say.", { mode });
  if (!decision.degraded) return false;
  const by = mode === "off" ? "on_failure" : mode;
  return t("The store is unreachable, so {by} decides. Below is only this node's part of each limit.", { by });
}

/** @param {Explanation["rules"][number]} line */
function verdict({ allowed, mode, reason }) {
  if (allowed) return pill(t("Fits"), "good");
  if (mode === "shadow") return pill(t("Would deny"), "warning");
  return pill(reason === "store-unavailable" ? t("Denies in the outage") : t("Denies"), "bad");
}

async function explain() {
  const attributes = parseAttributes(byId("attributes", HTMLTextAreaElement).value);
  const [{ decision, rules }, status] = await Promise.all([api.explain(attributes, byId("cost", HTMLInputElement).valueAsNumber), api.status()]);
  const rows = rules.map((line) => [ruleLink(line.rule), keyLink(line.rule, line.key), line.quota, line.remaining === null ? "–" : exact(line.remaining), verdict(line)]);
  const instead = exception(decision, status);
  const isShed = rules.some((line) => line.rule === decision.rule && line.retry_is_estimate);
  return [
    note(sentence(decision), decision.allowed ? "good" : "bad"),
    instead && note(instead, "warning"),
    isShed && note(t("That rule is overloaded and shared out by priority and weight, so the time is an estimate."), "warning"),
    table([t("Rule"), t("Key"), t("Limit"), numbers(t("Left")), t("Verdict")], rows, t("No rule applies to this request.")),
  ];
}

const answer = answers(byId("explanation"));
onSubmit("explain-form", () => answer(explain));
