// An edit of one rule set, from the first keystroke to the version that it becomes.

import * as api from "./api.js";
import { failure } from "./dialog.js";
import { t } from "./language.js";

/** @import { Change, RuleSet } from "./types" */

/**
 * What the server made of a text, while the set was at one version.
 * @typedef {object} Review
 * @property {string} text
 * @property {string} against that version and its digest
 * @property {Change | api.Refusal} outcome
 * @property {{authors: string, diff: string} | undefined} theirs what others have applied since the edit began
 */

/** As a text area holds it. @param {string} text */
const withUnixLines = (text) => text.replace(/\r\n?/g, "\n");

export class Draft {
  text = "";
  /** What came of the latest Apply. @type {{message: string, tone: string} | undefined} */
  news;
  isApplying = false;
  /** The rules that the edit started from. @type {{text: string, version: number} | undefined} */
  #base;
  /** The set's version and digest: as the status last gave them, and when the text was loaded. */
  #latest = "";
  #loaded = "";
  /** @type {Review | undefined} */
  #review;
  /** What was typed and pushed in an Apply that got no answer. @type {{typed: string, pushed: string} | undefined} */
  #doubt;

  /** @param {string} set */
  constructor(set) {
    this.set = set;
  }

  get isLoaded() {
    return this.#base !== undefined;
  }

  get isEdited() {
    return this.isLoaded && this.text !== this.#base?.text;
  }

  /** The review of the text as it is now. */
  get review() {
    return this.isEdited && this.#review?.text === this.text ? this.#review : undefined;
  }

  get canApply() {
    return !this.isApplying && !this.#doubt && this.review !== undefined && !(this.review.outcome instanceof Error);
  }

  /**
   * Catches up with the server. It is called at each refresh, so whatever fails is tried again.
   * @param {RuleSet | undefined} set
   */
  async follow(set) {
    this.#latest = `${set?.version} ${set?.digest}`;
    if (this.isApplying) return;
    if (this.#doubt) await this.#settleDoubt(this.#doubt);
    if (this.isEdited) await this.check();
    else if (this.#loaded !== this.#latest) await this.load();
  }

  /** Takes the rules in force in place of the text, unless that is typed in meanwhile. */
  async load() {
    const [before, latest] = [this.text, this.#latest];
    const { text, version } = await api.rules(this.set);
    if (this.text !== before) return;
    this.text = withUnixLines(text);
    [this.#base, this.#loaded, this.#review] = [{ text: this.text, version }, latest, undefined];
  }

  /** Treats the text as an edit of the latest version, whose changes it then takes back. */
  async overrule() {
    const { text, version } = await api.rules(this.set);
    [this.#base, this.#review] = [{ text: withUnixLines(text), version }, undefined];
  }

  /** Has the server review the text, unless it has. */
  async check() {
    if (!this.#base || !this.isEdited || this.review?.against === this.#latest) return;
    const [text, against, base] = [this.text, this.#latest, this.#base];
    const outcome = await api.preview(this.set, text, base.version).catch((cause) => (cause instanceof api.Refusal ? cause : Promise.reject(cause)));
    const isOvertaken = outcome instanceof Error ? outcome.status === 409 : outcome.version !== base.version;
    const theirs = isOvertaken ? await this.#changesSince(base.version) : undefined;
    if (text === this.text && base === this.#base) this.#review = { text, against, outcome, theirs };
  }

  /** @param {number} base */
  async #changesSince(base) {
    const later = (await api.versions(this.set)).filter(({ version }) => version > base);
    if (later.length === 0) return undefined;
    return { authors: [...new Set(later.map(({ by }) => by))].join(", "), diff: await api.diff(this.set, base, later[0].version) };
  }

  /** Pushes exactly what the review showed, and says whether that worked. @param {string} note */
  async apply(note) {
    if (!this.review || this.review.outcome instanceof Error) return false;
    const { text: typed, outcome } = this.review;
    const pushed = outcome.merged ?? typed;
    [this.isApplying, this.news] = [true, { message: t("Applying…"), tone: "muted" }];
    const change = await api.push(this.set, pushed, outcome.version, note).catch((/** @type {Error} */ cause) => cause);
    [this.isApplying, this.#review] = [false, undefined];
    if (change instanceof Error) {
      if (change instanceof api.NoAnswer) this.#doubt = { typed, pushed };
      this.news = { message: failure(change), tone: this.#doubt ? "warning" : "bad" };
      return false;
    }
    this.#applied(typed, pushed, change.version);
    this.announce(t("Applied as version {version}.", { version: change.version }), change);
    return true;
  }

  /** @type {(done: string, change: {warnings: string[]}) => void} */
  announce(done, { warnings }) {
    this.news = { message: [done, ...warnings].join(" "), tone: warnings.length > 0 ? "warning" : "good" };
  }

  /** @type {(typed: string, pushed: string, version: number) => void} */
  #applied(typed, pushed, version) {
    if (this.text === typed) this.text = withUnixLines(pushed);
    // What was typed during a merge lacks the others' changes, so it stays an edit of the old base.
    else if (pushed !== typed) return;
    this.#base = { text: withUnixLines(pushed), version };
  }

  /** @param {{typed: string, pushed: string}} doubt */
  async #settleDoubt({ typed, pushed }) {
    const { text, version } = await api.rules(this.set);
    this.#doubt = undefined;
    if (text === pushed) this.#applied(typed, pushed, version);
    const found = text === pushed ? t("A fresh look shows it in force as version {version}.", { version }) : t("A fresh look shows other rules in force.");
    this.news = { message: `${this.news?.message ?? ""} ${found}`, tone: text === pushed ? "good" : "warning" };
  }
}
