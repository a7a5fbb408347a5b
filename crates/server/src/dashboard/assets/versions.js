// A rule set's history: who changed what, with undo and rollback.

import * as api from "./api.js";
import { confirm, diffView } from "./dialog.js";
import { button, byId, fill, h, onAction, pill } from "./dom.js";
import { time } from "./format.js";
import { t } from "./language.js";

/** @import { Draft } from "./draft.js" */
/** @import { RuleSet, Version } from "./types" */

/** What is listed, and the version and digest that it was fetched at. @type {{draft: Draft, at: string, versions: Version[]} | undefined} */
let listed;
/** The changes that have been opened, by version. @type {Map<number, string>} */
const opened = new Map();

/** @type {(draft: Draft, version: number) => Promise<void>} */
async function toggleChanges({ set }, version) {
  if (!opened.delete(version)) opened.set(version, await api.diff(set, version - 1, version));
}

/** @type {(draft: Draft, version: number) => Promise<void>} */
async function offerUndo(draft, version) {
  const { diff, version: seen } = await api.previewUndo(draft.set, version);
  const details = [h("p", {}, t("What other versions changed is kept.")), diffView(diff)];
  confirm(t("Undo version {version}?", { version }), details, t("Undo"), async () => {
    const change = await api.undo(draft.set, version, seen);
    draft.announce(t("Undone as version {version}.", { version: change.version }), change);
  });
}

/** @type {(draft: Draft, version: number) => Promise<void>} */
async function offerRollback(draft, version) {
  const { diff, version: seen } = await api.preview(draft.set, (await api.rules(draft.set, version)).text);
  const later = (await api.versions(draft.set)).filter((it) => it.version > version).map((it) => `${it.version} (${it.by})`);
  const details = [h("p", { class: "warning" }, t("This takes back every later version: {versions}.", { versions: later.join(", ") })), diffView(diff)];
  confirm(t("Roll back to version {version}?", { version }), details, t("Roll back"), async () => {
    const change = await api.rollback(draft.set, version, seen);
    draft.announce(t("Rolled back as version {version}.", { version: change.version }), change);
  });
}

/** @param {(draft: Draft, version: number) => Promise<void>} act */
const onVersion = (act) => async (/** @type {string} */ version) => {
  const draft = listed?.draft;
  if (draft) await act(draft, Number(version)).catch((cause) => (draft.news = { message: cause.message, tone: "bad" }));
};
onAction(byId("history"), { changes: onVersion(toggleChanges), undo: onVersion(offerUndo), rollback: onVersion(offerRollback) });

/**
 * @param {Draft} draft
 * @param {RuleSet | undefined} set
 * @param {boolean} isWritable
 */
export async function show(draft, set, isWritable) {
  const at = `${set?.version} ${set?.digest}`;
  if (listed?.draft !== draft) opened.clear();
  if (listed?.draft !== draft || listed.at !== at) listed = { draft, at, versions: await api.versions(draft.set) };
  const kept = new Set(listed.versions.map(({ version }) => version));
  const items = listed.versions.map(({ version, at, by, note }) => {
    const [isInForce, hasEarlier, changes] = [version === set?.version, kept.has(version - 1), opened.get(version)];
    return h(
      "li",
      { class: "stack" },
      h("div", { class: "title" }, h("b", {}, t("Version {version}", { version })), isInForce && pill(t("In force"), "good")),
      h("p", {}, note, h("small", {}, `${time(at)} · ${by}`)),
      h(
        "div",
        { class: "row" },
        (hasEarlier || version === 1) && button(t("Changes"), "changes", `${version}`, t("Changes in version {version}", { version })),
        isWritable && hasEarlier && button(t("Undo…"), "undo", `${version}`, t("Undo version {version}", { version })),
        isWritable && !isInForce && button(t("Roll back…"), "rollback", `${version}`, t("Roll back to version {version}", { version })),
      ),
      changes !== undefined && diffView(changes),
    );
  });
  fill(byId("history"), items.length > 0 ? h("ul", { class: "list" }, ...items) : h("p", { class: "empty" }, t("No versions yet.")));
}
