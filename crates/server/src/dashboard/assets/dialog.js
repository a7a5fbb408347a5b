// Asking before a change, and saying what came of it.

import { NoAnswer } from "./api.js";
import { byId, fill, h, onSubmit } from "./dom.js";
import { t } from "./language.js";

/** Why a change failed, or that nobody can tell yet. @param {Error} cause */
export const failure = (cause) =>
  cause instanceof NoAnswer ? t("This may have been applied: {cause}.", { cause: cause.message }) : cause.message;

/**
 * Runs `act` when a dialog's form is submitted. The dialog closes if that works, or else says why not.
 * @param {string} name the start of the ids of the dialog, its form and its error
 * @param {() => Promise<unknown>} act
 */
export function onConfirm(name, act) {
  const [dialog, error] = [byId(`${name}-dialog`, HTMLDialogElement), byId(`${name}-error`)];
  dialog.querySelector("[data-close]")?.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => fill(error));
  onSubmit(`${name}-form`, async () => {
    if (dialog.ariaBusy) return;
    dialog.ariaBusy = "true";
    fill(error);
    try {
      await act();
      dialog.close();
    } catch (cause) {
      // The dialog may have been closed during the wait.
      if (!dialog.open) dialog.showModal();
      fill(error, failure(/** @type {Error} */ (cause)));
    }
    dialog.ariaBusy = null;
  });
  return dialog;
}

/** @type {() => Promise<unknown>} */
let confirmed = async () => {};
const dialog = onConfirm("confirm", () => confirmed());

/**
 * Asks a question, and runs `act` if the answer is the button named `verb`.
 * @param {string} question
 * @param {Node[]} details
 * @param {string} verb
 * @param {() => Promise<unknown>} act
 */
export function confirm(question, details, verb, act) {
  confirmed = act;
  fill(byId("confirm-title"), question);
  byId("confirm-details").replaceChildren(...details);
  fill(byId("confirm-verb"), verb);
  dialog.showModal();
}

/**
 * Says in `place` that a change was made, and where it has not got to.
 * @param {HTMLElement} place
 * @param {string} done
 * @param {{warnings: string[]}} change
 */
export function report(place, done, { warnings }) {
  fill(place, h("span", { class: warnings.length > 0 ? "warning" : "good" }, [done, ...warnings].join(" ")));
}

/** A unified diff without its file names. @param {string} unified */
export function diffView(unified) {
  const lines = unified.split("\n");
  const hunks = lines.slice(lines.findIndex((line) => line.startsWith("@@"))).filter(Boolean);
  const shown = hunks.map((line) => h(line[0] === "+" ? "ins" : line[0] === "-" ? "del" : "span", { class: line[0] === "@" ? "muted" : "" }, line));
  const attributes = { class: "diff", tabindex: "0", role: "group", "aria-label": t("Difference") };
  return h("pre", attributes, ...(unified ? shown : [h("span", {}, t("No difference."))]));
}
