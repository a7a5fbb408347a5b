// The emergency switch, and the banner that shows while it is on.

import * as api from "./api.js";
import { onConfirm } from "./dialog.js";
import { byId, fill, h, say } from "./dom.js";
import { time } from "./format.js";
import { t } from "./language.js";
import { may } from "./session.js";

/** @type {Record<string, string>} */
const MODES = {
  off: t("The rules apply."),
  "allow-all": t("Every request is admitted, and counts towards no limit."),
  "deny-all": t("Every request is denied."),
  "fail-open": t("The rules apply, but all of them admit while the store is unreachable."),
  "fail-closed": t("The rules apply, but all of them deny while the store is unreachable."),
};

const [lasts, keep] = [byId("lasts", HTMLSelectElement), byId("lasts-as-now", HTMLOptionElement)];
const confirm = byId("emergency-confirm", HTMLButtonElement);
const choices = Object.entries(MODES).map(([mode, meaning]) => {
  const choice = h("input", { type: "radio", name: "mode", value: mode });
  byId("modes").append(h("label", {}, choice, h("div", {}, h("b", {}, mode), h("p", { class: "muted" }, meaning))));
  return choice;
});
const chosen = () => choices.find((choice) => choice.checked)?.value ?? "off";

/** Where the switch stands, and for how many more seconds. @type {{mode: string, seconds: number | null}} */
let position = { mode: "off", seconds: null };

const dialog = onConfirm("emergency", async () => {
  // A switch that has run out meanwhile comes back for a second, and never for good.
  const time = keep.selected ? `${position.seconds ?? 1}s` : lasts.value;
  const { warnings } = await api.setEmergency(chosen(), lasts.disabled ? "" : time);
  // The dialog stays open to say where the change has not got to.
  if (warnings.length > 0) throw new Error(t("Switched here, but: {warnings}", { warnings: warnings.join("; ") }));
});

function reflectChoice() {
  fill(confirm, t("Switch to {mode}", { mode: chosen() }));
  lasts.disabled = chosen() === "off";
  const isSameEnd = lasts.disabled || keep.selected || (position.seconds === null && lasts.value === "");
  confirm.disabled = chosen() === position.mode && isSameEnd;
}

byId("emergency-form").addEventListener("change", reflectChoice);
byId("emergency-open").addEventListener("click", () => {
  choices.forEach((choice) => (choice.checked = choice.value === position.mode));
  keep.hidden = keep.disabled = position.seconds === null;
  lasts.value = keep.hidden ? "" : keep.value;
  reflectChoice();
  dialog.showModal();
  choices.find((choice) => choice.checked)?.focus();
});

/** @param {import("./types").Status} status */
export function show({ now, live: { emergency: mode, emergency_until: until } }) {
  position = { mode, seconds: until ? Math.max(Math.ceil((Date.parse(until) - Date.parse(now)) / 1000), 1) : null };
  const stands = until ? t("The emergency switch is at {mode} until {time}.", { mode, time: time(until) }) : t("The emergency switch is at {mode}.", { mode });
  say(byId("emergency-banner"), mode !== "off" && `${stands} ${MODES[mode]}`);
  fill(byId("emergency-position"), stands);
  if (until) fill(keep, t("at {time}, as now", { time: time(until) }));
  byId("emergency-open").hidden = !may("admin");
  reflectChoice();
}
