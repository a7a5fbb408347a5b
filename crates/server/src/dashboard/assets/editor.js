// The Rules page: each rule set's file, checked as you type, beside its history.

import { address } from "./address.js";
import * as api from "./api.js";
import { diffView } from "./dialog.js";
import { byId, fill, h, onSubmit, say } from "./dom.js";
import { Draft } from "./draft.js";
import { plural } from "./format.js";
import { t } from "./language.js";
import { may } from "./session.js";
import * as versions from "./versions.js";

/** @import { RuleSet, Status } from "./types" */

/** How long typing must pause before the server is asked to check it. */
const PAUSE_MS = 300;
const EXAMPLE = `rules:
  - name: orders
    limit: 500/s

  - name: merchant
    per: [merchant]
    limit: 50/s
    mode: shadow
`;

const [text, note] = [byId("text", HTMLTextAreaElement), byId("note", HTMLInputElement)];
const [apply, discard] = [byId("apply", HTMLButtonElement), byId("discard", HTMLButtonElement)];

let draft = new Draft("default");
/** Each set's, so that looking at another loses no edit. */
const drafts = new Map([[draft.set, draft]]);
let isWritable = false;
let pause = 0;

/** @returns {[string, string]} a message and its tone */
function verdict() {
  const { outcome, theirs } = draft.review ?? {};
  if (!outcome) return [draft.isEdited ? t("Not checked yet.") : isWritable ? t("No changes.") : "", "muted"];
  if (outcome instanceof Error) return [outcome.message, "bad"];
  const valid = theirs ? t("Valid, and merged with the later changes. Applying makes the changes below.") : t("Valid. Applying makes the changes below.");
  return [[valid, ...outcome.warnings].join(" "), outcome.warnings.length > 0 ? "warning" : "good"];
}

function render() {
  const { outcome, theirs } = draft.review ?? {};
  if (text.value !== draft.text) text.value = draft.text;
  text.readOnly = !isWritable || !draft.isLoaded;
  fill(byId("gutter"), draft.text.split("\n").map((_, at) => at + 1).join("\n"));
  [apply.disabled, discard.disabled] = [!draft.canApply, !draft.isEdited];
  byId("apply-form").hidden = !isWritable;
  byId("example").hidden = !/^\s*(rules:\s*(\[\s*\])?)?\s*$/.test(draft.text);
  byId("overrule").hidden = !(outcome instanceof api.Refusal && [404, 409].includes(outcome.status));
  const [message, tone] = verdict();
  const { news } = draft;
  fill(byId("verdict"), news && h("p", { class: news.tone }, news.message), (!news || draft.isEdited) && h("p", { class: tone }, message));
  fill(byId("diff"), outcome && !(outcome instanceof Error) && diffView(outcome.diff));
  fill(byId("theirs"), ...(theirs ? [h("h3", {}, t("Applied meanwhile by {authors}", theirs)), diffView(theirs.diff)] : []));
}

/** Shows a step's start and end. If it fails, the next refresh says so and tries again. @param {Promise<unknown>} step */
function during(step) {
  render();
  return step.then(render, render);
}

/** @param {string} typed */
function edit(typed) {
  draft.text = typed;
  if (draft.news?.tone === "good") draft.news = undefined;
  render();
  clearTimeout(pause);
  pause = setTimeout(() => during(draft.check()), PAUSE_MS);
}

text.addEventListener("input", () => edit(text.value));
text.addEventListener("scroll", () => (byId("gutter").scrollTop = text.scrollTop));
byId("example").addEventListener("click", () => edit(EXAMPLE));
byId("overrule").addEventListener("click", () => during(draft.overrule().then(() => draft.check())));
discard.addEventListener("click", () => {
  draft.news = undefined;
  during(draft.load());
});
onSubmit("apply-form", () => during(draft.apply(note.value).then((isApplied) => isApplied && (note.value = ""))));
onSubmit("set-form", () => (location.hash = address("rules", { set: byId("set-name", HTMLInputElement).value.trim() })));
addEventListener("beforeunload", (event) => [...drafts.values()].some((it) => it.isEdited) && event.preventDefault());

/** @param {RuleSet | undefined} set */
function source(set) {
  const inForce = plural(set?.rules ?? 0, t("{n} rule in force."), t("{n} rules in force."));
  if (set?.edit_at) return `${inForce} ${t("They are edited at {place}.", { place: set.edit_at })}`;
  return `${inForce} ${isWritable ? t("Changes reach every node on the store, and usage is kept.") : t("Your token cannot change them.")}`;
}

/**
 * @param {Status} status
 * @param {URLSearchParams} parameters
 */
export async function show({ live, alerts }, parameters) {
  const name = parameters.get("set") || "default";
  const set = live.sets.find((set) => set.name === name);
  draft = drafts.get(name) ?? new Draft(name);
  drafts.set(name, draft);
  isWritable = may("rules", name) && !set?.edit_at;

  const names = new Set([...live.sets.map((set) => set.name), ...[...drafts.values()].filter((it) => it.isEdited).map((it) => it.set), name]);
  fill(byId("sets"), ...[...names].map((set) => h("a", { href: address("rules", { set }), "aria-current": String(set === name) }, set)));
  byId("set-form").hidden = !may("rules");
  fill(byId("source"), source(set));
  const faults = live.sets.flatMap(({ name, error }) => (error ? t("The latest rules of the set “{name}” were not taken, so the last good ones stay in force: {error}", { name, error }) : []));
  say(byId("rules-error"), [...faults, ...alerts.filter((it) => it.alert === "rules-mismatch").map((it) => it.message)].join("\n"));
  render();
  await draft.follow(set);
  render();
  await versions.show(draft, set, isWritable);
}
