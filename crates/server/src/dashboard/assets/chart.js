// A live chart of traffic, which reads out the point under the pointer.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { duration, percent, rate, short, time } from "./format.js";
import { t } from "./language.js";
import { Plot } from "./plot.js";

/** @import { History, Rule } from "./types" */

/** A young server's chart shows this many seconds at least. */
const SPAN_MIN = 60;
/** A key far over its limit is drawn at this share, which keeps the limit's line readable. */
const USE_SHOWN_MAX = 2;

export class Chart {
  #drawing = h("div", { "aria-hidden": "true" });
  #cursor = h("div", { class: "cursor", hidden: "" });
  #legend = h("figcaption");
  #frame = h("div", { class: "plot", tabindex: "0", role: "img" }, this.#drawing, this.#cursor);
  element = h("figure", {}, this.#legend, this.#frame);
  #height;
  /** @type {{history: History, plot: Plot, rule: Rule | undefined} | undefined} */
  #shown;
  /** The time that is pointed at, in seconds; otherwise the latest point is read out. @type {number | undefined} */
  #pointed;

  /** @param {number} height in pixels */
  constructor(height) {
    this.#height = height;
    this.#frame.style.height = `${height}px`;
    this.#frame.ariaLabel = t("Traffic over time. The arrow keys move through it.");
    this.#frame.addEventListener("pointermove", ({ clientX }) => this.#point(this.#shown?.plot.timeAt(clientX - this.#frame.getBoundingClientRect().left)));
    this.#frame.addEventListener("keydown", (event) => this.#step(event));
    this.#frame.addEventListener("pointerleave", () => this.#point(undefined));
    this.#frame.addEventListener("blur", () => this.#point(undefined));
  }

  /**
   * @param {Rule | undefined} rule without one, the chart is of all requests
   * @param {string} range
   */
  async refresh(rule, range) {
    const history = await api.history(rule?.name, range);
    const { points, step, seconds } = history;
    const [times, to] = [points.map(({ at }) => at), points.at(-1)?.at ?? 0];
    const span = step === 1 ? Math.max(to - (times[0] ?? 0), SPAN_MIN) : seconds;
    /** @param {number} ago */
    const label = (ago) => (ago === 0 ? t("now") : `−${duration(ago * 1000)}`);
    const plot = new Plot({ times, from: to - span, to, label }, this.#frame.clientWidth, this.#height);

    const [issued, zero] = [points.map((it) => it.issued), points.map(() => 0)];
    const traffic = [
      { kind: rule?.limit.mode === "shadow" ? "shadow" : "refused", values: points.map((it) => it.demanded), floor: issued },
      { kind: "issued", values: issued, floor: zero },
      { kind: "limit", values: points.map((it) => it.limit) },
    ];
    const use = [
      { kind: "use", values: points.map((it) => Math.min(it.use, USE_SHOWN_MAX)), floor: zero },
      { kind: "limit", values: points.map(() => 1) },
    ];
    const panels = [{ lines: traffic, label: short }, { lines: use, label: percent }];
    fill(this.#drawing, plot.draw(history.shows_use ? panels : panels.slice(0, 1)));
    this.#shown = { history, plot, rule };
    this.#point(this.#pointed);
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || !this.#shown) return;
    event.preventDefault();
    const { times, to } = this.#shown.plot.timeline;
    const next = (this.#pointed ?? to) + direction * this.#shown.history.step * (event.shiftKey ? 10 : 1);
    this.#point(Math.min(Math.max(next, times[0] ?? 0), to));
  }

  /** @param {number | undefined} at */
  #point(at) {
    this.#pointed = at;
    if (!this.#shown?.history.points.length) return;
    const { history, plot, rule } = this.#shown;
    const point = history.points.findLast((point) => point.at <= (at ?? Infinity) + history.step / 2) ?? history.points[0];
    this.#cursor.hidden = at === undefined;
    this.#cursor.classList.toggle("early", plot.x(point.at) < plot.width / 2);
    this.#cursor.style.left = `${plot.x(point.at)}px`;
    fill(this.#cursor, h("span", {}, time(point.at * 1000)));
    /** @type {(kind: string, name: string, value: string) => HTMLElement} */
    const entry = (kind, name, value) => h("span", { class: kind }, `${name} `, h("b", {}, value));
    const isShadow = rule?.limit.mode === "shadow";
    fill(
      this.#legend,
      entry(isShadow ? "shadow" : "refused", t("Demand"), rate(point.demanded)),
      entry("issued", isShadow ? t("Would admit") : t("Admitted"), rate(point.issued)),
      point.limit !== null && entry("limit", rule?.limit.is_per_node ? t("Limit of all nodes") : t("Limit"), rate(point.limit)),
      history.shows_use && entry("use", rule?.limit.per ? t("Fullest") : t("Quota used"), percent(point.use)),
    );
  }
}
