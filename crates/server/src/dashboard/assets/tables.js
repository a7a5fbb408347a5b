// The tables from which rules look attributes up: one row at a time, or a whole file.

import * as api from "./api.js";
import { confirm, report } from "./dialog.js";
import { answers, byId, code, facts, fill, h, note, numbers, offer, onSubmit, table } from "./dom.js";
import { exact, plural } from "./format.js";
import { t } from "./language.js";
import { may } from "./session.js";

const [name, key, value, file] = ["table-name", "row-key", "row-value", "table-file"].map((id) => byId(id, HTMLInputElement));
const result = byId("row-result");
const answer = answers(result);

/** @type {import("./types").Status["live"]["tables"]} */
let tables = [];

/** @type {(table: string, key: string) => Promise<HTMLElement>} */
async function lookUp(table, key) {
  try {
    return facts([t("Key"), code(key)], [t("Value"), code(await api.row(table, key))]);
  } catch (cause) {
    if (cause instanceof api.Refusal && cause.status === 404) return note(t("The table has no such row."), "muted");
    throw cause;
  }
}

onSubmit("row-form", ({ submitter }) => {
  const [table, row, wanted] = [name, key, value].map((field) => field.value.trim());
  const about = facts([t("Table"), table], [t("Key"), code(row)], [t("Value"), submitter?.id === "row-set" && code(wanted)]);
  if (submitter?.id === "row-set") {
    confirm(t("Set this row?"), [about], t("Set"), async () => report(result, t("The row is set."), await api.setRow(table, row, wanted)));
  } else if (submitter?.id === "row-remove") {
    confirm(t("Remove this row?"), [about], t("Remove"), async () => report(result, t("The row is removed."), await api.removeRow(table, row)));
  } else {
    answer(async () => [await lookUp(table, row)]);
  }
});

onSubmit("load-form", () => {
  const [table, csv] = [name.value.trim(), file.files?.[0]];
  if (!name.reportValidity() || !csv) return;
  const rows = exact(tables.find(({ name }) => name === table)?.rows ?? 0);
  const details = h("p", {}, t("The rows of {file} take the place of all that it has now: {rows}.", { file: csv.name, rows }));
  confirm(t("Replace the table “{table}”?", { table }), [details], t("Replace"), async () => {
    const change = await api.loadTable(table, csv);
    report(result, plural(change.rows ?? 0, t("Loaded {n} row."), t("Loaded {n} rows.")), change);
  });
});

/** @param {import("./types").Status} status */
export function show({ live }) {
  if (tables.length === 0 && !name.value) name.value = live.tables[0]?.name ?? "";
  tables = live.tables;
  offer(byId("table-names"), tables.map(({ name }) => name));
  fill(byId("table-list"), table([t("Table"), numbers(t("Rows"))], tables.map(({ name, rows }) => [name, exact(rows)]), t("No table has been loaded.")));
  for (const part of ["row-changes", "load-form"]) byId(part).hidden = !may("keys");
}
