// The server's status and admin APIs.

import { t } from "./language.js";
import { askForToken, token } from "./session.js";

/** @import { Attributes, Caller, Change, Denials, Explanation, History, KeyState, Status, TopKeys, UsagePage, Version } from "./types" */
/** @typedef {{rule: string, attributes: Attributes}} KeyRef */

/** A server that has not answered by then is shown as unreachable. */
const TIMEOUT_MS = 10_000;
/** A table may have millions of rows. */
const UPLOAD_TIMEOUT_MS = 300_000;

/** The server has answered that it will not do this. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} cause
   */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** Neither a success nor a refusal came back, so a change may have been made. */
export class NoAnswer extends Error {}

/**
 * Paths are relative, so that the dashboard also works under a proxy's prefix.
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<{text: string, headers: Headers}>}
 */
async function call(path, request = {}) {
  for (;;) {
    const [shown, headers] = [token(), new Headers(request.headers)];
    if (shown) headers.set("Authorization", `Bearer ${shown}`);
    const { response, text } = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...request, headers })
      .then(async (response) => ({ response, text: await response.text() }))
      .catch(() => Promise.reject(new NoAnswer(t("the server does not answer"))));
    if (response.ok) return { text, headers: response.headers };
    const isOwn = response.headers.get("Content-Type") === "application/json";
    const cause = isOwn ? JSON.parse(text).error : t("the server answered {status}", { status: response.status });
    if (response.status >= 500) throw new NoAnswer(cause);
    // A token that may not read the status is of no use here.
    const needsToken = response.status === 401 || (response.status === 403 && shown && path === "v1/status");
    if (!needsToken) throw new Refusal(response.status, cause);
    await askForToken(shown && t("Refused: {cause}.", { cause }));
  }
}

/** A path with those of the parameters that have a value. @type {(path: string, parameters: Record<string, unknown>) => string} */
function query(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  return `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

/** @type {(path: string, request?: RequestInit) => Promise<any>} */
const json = async (path, request) => JSON.parse((await call(path, request)).text);

/** @type {(method: string, path: string, body: object) => Promise<any>} */
const send = (method, path, body) => json(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** @type {() => Promise<Caller>} */
export const whoami = () => json("v1/whoami");

/** @type {() => Promise<Status>} */
export const status = () => json("v1/status");

/** @type {(rule: string) => Promise<TopKeys>} */
export const keys = (rule) => json(query("v1/status/keys", { rule }));

/** @type {(rule: string | undefined, range: string) => Promise<History>} */
export const history = (rule, range) => json(query("v1/status/history", { rule, range }));

/** A set's rules in force, or an earlier version. @type {(set: string, version?: number) => Promise<{text: string, version: number}>} */
export async function rules(set, version) {
  const { text, headers } = await call(query("v1/rules", { set, version }));
  return { text, version: Number(headers.get("ETag")?.match(/\d+/)) };
}

/** Merges in the versions after `base`. @type {(set: string, body: string, base?: number) => Promise<Change>} */
export const preview = (set, body, base) => json(query("v1/rules", { set, base, dry_run: true }), { method: "PUT", body });

/** Fails if the rules are no longer at the version `seen`. @type {(set: string, body: string, seen: number, note: string) => Promise<Change>} */
export const push = (set, body, seen, note) => json(query("v1/rules", { set, note }), { method: "PUT", body, headers: { "If-Match": `"${seen}"` } });

/** @type {(set: string) => Promise<Version[]>} */
export const versions = async (set) => (await json(query("v1/rules/history", { set }))).versions;

/** @type {(set: string, from: number, to: number) => Promise<string>} */
export const diff = async (set, from, to) => (await json(query("v1/rules/diff", { set, from, to }))).diff;

/** @type {(set: string, to: number, seen: number) => Promise<Change>} */
export const rollback = (set, to, seen) => send("POST", query("v1/rules/rollback", { set }), { to, seen });

/** @type {(set: string, version: number) => Promise<Change>} */
export const previewUndo = (set, version) => send("POST", query("v1/rules/undo", { set, dry_run: true }), { version });

/** @type {(set: string, version: number, seen: number) => Promise<Change>} */
export const undo = (set, version, seen) => send("POST", query("v1/rules/undo", { set }), { version, seen });

/** @type {(mode: string, lasts: string) => Promise<{warnings: string[]}>} */
export const setEmergency = (mode, lasts) => send("PUT", "v1/emergency", { mode, for: lasts || undefined });

/** @type {(attributes: Attributes, cost: number) => Promise<Explanation>} */
export const explain = (attributes, cost) => send("POST", "v1/explain", { attributes, cost });

/** @type {(key: KeyRef) => Promise<KeyState>} */
export const inspect = (key) => send("POST", "v1/keys/inspect", key);

/** @type {(key: KeyRef) => Promise<Change>} */
export const reset = (key) => send("POST", "v1/keys/reset", key);

/** @type {(key: KeyRef, limit: string, lasts: string) => Promise<Change>} */
export const setLimit = (key, limit, lasts) => send("POST", "v1/keys/limit", { ...key, limit, for: lasts });

/** @type {(key: KeyRef) => Promise<Change>} */
export const endLimit = (key) => send("POST", "v1/keys/unlimit", key);

/** @type {(filters: Attributes) => Promise<Denials>} */
export const denials = (filters) => json(query("v1/denials", filters));

/** @type {(rule: string, period?: string, cursor?: string) => Promise<UsagePage>} */
export const usage = (rule, period, cursor) => json(query("v1/usage", { rule, period, cursor }));

/** @type {(...segments: string[]) => string} */
const tablePath = (...segments) => `v1/tables/${segments.map(encodeURIComponent).join("/")}`;

/** @type {(table: string, key: string) => Promise<string>} */
export const row = async (table, key) => (await json(tablePath(table, key))).value;

/** @type {(table: string, key: string, value: string) => Promise<Change>} */
export const setRow = (table, key, value) => send("PUT", tablePath(table, key), { value });

/** @type {(table: string, key: string) => Promise<Change>} */
export const removeRow = (table, key) => json(tablePath(table, key), { method: "DELETE" });

/** @type {(table: string, body: File) => Promise<Change>} */
export const loadTable = (table, body) => json(tablePath(table), { method: "PUT", body, signal: AbortSignal.timeout(UPLOAD_TIMEOUT_MS) });
