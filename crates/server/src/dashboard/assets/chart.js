// A live chart of traffic, drawn by Chart.js, which reads out the point under the pointer.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { duration, percent, rate, short, time } from "./format.js";
import { t } from "./language.js";

/** @import { Chart as Plot, ChartDataset, ScaleOptions } from "chart.js" */
/** @import { History, Point, Rule } from "./types" */

/** @typedef {ChartDataset<"line", {x: number, y: number | null}[]>} Line */

/** A young server's chart shows this many seconds at least. */
const SPAN_MIN = 60;
/** A key far over its limit is drawn at this share, which keeps the limit's line readable. */
const USE_SHOWN_MAX = 2;
/** The room above the highest value, which keeps two panels and their labels apart. */
const HEADROOM = 1.25;
/** The least distance between two times on the axis, in pixels. */
const TIME_GAP = 80;
const TIME_STEPS = [10, 30, 60, 120, 600, 1200, 1800, 3 * 3600, 6 * 3600, 12 * 3600];

export class TrafficChart {
  #canvas = h("canvas", { "aria-hidden": "true" });
  /** Tells the colour that the style sheet gives a kind of line. */
  #swatch = h("span", { hidden: "" });
  #cursor = h("div", { class: "cursor", hidden: "" });
  #legend = h("figcaption");
  #frame = h("div", { class: "plot", tabindex: "0", role: "img" }, this.#canvas, this.#swatch, this.#cursor);
  element = h("figure", {}, this.#legend, this.#frame);
  /** Its x is the seconds from the latest point, so none is above 0. @type {Plot<"line", Line["data"]>} */
  #plot = new window.Chart(this.#canvas, {
    type: "line",
    data: { datasets: [] },
    options: { animation: false, responsive: false, maintainAspectRatio: false, events: [], plugins: { legend: { display: false } } },
  });
  /** @type {{history: History, latest: number, rule: Rule | undefined} | undefined} */
  #shown;
  /** The time that is pointed at, in seconds; otherwise the latest point is read out. @type {number | undefined} */
  #pointed;

  /** @param {number} height in pixels */
  constructor(height) {
    this.#frame.style.height = `${height}px`;
    this.#frame.ariaLabel = t("Traffic over time. The arrow keys move through it.");
    this.#frame.addEventListener("pointermove", ({ offsetX }) => this.#point(this.#shown && this.#shown.latest + (this.#plot.scales.x.getValueForPixel(offsetX) ?? 0)));
    this.#frame.addEventListener("keydown", (event) => this.#step(event));
    this.#frame.addEventListener("pointerleave", () => this.#point(undefined));
    this.#frame.addEventListener("blur", () => this.#point(undefined));
  }

  /** Chart.js holds on to a chart until it is told that the chart is gone. */
  close() {
    this.#plot.destroy();
  }

  /**
   * @param {Rule | undefined} rule without one, the chart is of all requests
   * @param {string} range
   */
  async refresh(rule, range) {
    const history = await api.history(rule?.name, range);
    if (!this.element.isConnected) return;
    const { points, step, seconds, shows_use } = history;
    const latest = points.at(-1)?.at ?? 0;
    /** @type {(kind: string, yAxisID: string, value: (point: Point) => number | null, fill?: string) => Line} */
    const line = (kind, yAxisID, value, fill) => ({
      label: kind,
      data: points.map((point) => ({ x: point.at - latest, y: value(point) })),
      yAxisID,
      fill,
      borderColor: this.#colour(kind),
      backgroundColor: `rgb(from ${this.#colour(kind)} r g b / 0.14)`,
      borderWidth: kind === "limit" ? 1.2 : 1.6,
      borderDash: kind === "limit" ? [5, 4] : [],
      borderJoinStyle: "round",
      pointRadius: 0,
    });
    const traffic = [
      line("limit", "rate", (it) => it.limit),
      line("issued", "rate", (it) => it.issued, "origin"),
      line(rule?.limit.mode === "shadow" ? "shadow" : "refused", "rate", (it) => it.demanded, "-1"),
    ];
    const use = [line("limit", "use", () => 1), line("use", "use", (it) => Math.min(it.use, USE_SHOWN_MAX), "origin")];
    this.#plot.data.datasets = shows_use ? [...traffic, ...use] : traffic;
    const x = this.#timeAxis(step === 1 ? Math.max(latest - (points[0]?.at ?? 0), SPAN_MIN) : seconds);
    this.#plot.options.scales = { x, ...(shows_use && { use: this.#valueAxis(use, percent) }), rate: this.#valueAxis(traffic, short) };
    this.#plot.resize(this.#frame.clientWidth, this.#frame.clientHeight);
    this.#plot.update();
    this.#shown = { history, latest, rule };
    this.#point(this.#pointed);
  }

  /** @param {string} kind */
  #colour(kind) {
    this.#swatch.className = `swatch ${kind}`;
    return getComputedStyle(this.#swatch).color;
  }

  /** @param {(value: number) => string | null} label without one, there is no tick */
  #ticks(label) {
    return { color: this.#colour("label"), font: { size: 11 }, includeBounds: false, callback: (/** @type {string | number} */ value) => label(Number(value)) };
  }

  /** @type {(span: number) => ScaleOptions<"linear">} */
  #timeAxis(span) {
    const stepSize = TIME_STEPS.find((step) => (step / span) * this.#frame.clientWidth >= TIME_GAP) ?? span;
    const ticks = { ...this.#ticks((at) => (at === 0 ? t("now") : `−${duration(-at * 1000)}`)), stepSize, maxRotation: 0 };
    return { type: "linear", min: -span, max: 0, ticks, grid: { display: false }, border: { display: false } };
  }

  /** The axes of a chart stand one above the other. @type {(lines: Line[], label: (value: number) => string) => ScaleOptions<"linear">} */
  #valueAxis(lines, label) {
    const highest = Math.max(1, ...lines.flatMap(({ data }) => data.map(({ y }) => y ?? 0)));
    const ticks = { ...this.#ticks((value) => (value > highest * 1.05 ? null : label(value))), maxTicksLimit: 5, autoSkip: false, padding: 6 };
    const grid = { color: this.#colour("grid"), drawTicks: false };
    return { type: "linear", position: "left", stack: "values", beginAtZero: true, max: highest * HEADROOM, ticks, grid, border: { display: false } };
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || !this.#shown) return;
    event.preventDefault();
    const { history, latest } = this.#shown;
    const next = (this.#pointed ?? latest) + direction * history.step * (event.shiftKey ? 10 : 1);
    this.#point(Math.min(Math.max(next, history.points[0]?.at ?? 0), latest));
  }

  /** @param {number | undefined} at */
  #point(at) {
    this.#pointed = at;
    if (!this.#shown?.history.points.length) return;
    const { history, latest, rule } = this.#shown;
    const point = history.points.findLast((point) => point.at <= (at ?? Infinity) + history.step / 2) ?? history.points[0];
    const x = this.#plot.scales.x.getPixelForValue(point.at - latest);
    this.#cursor.hidden = at === undefined;
    this.#cursor.classList.toggle("early", x < this.#plot.width / 2);
    this.#cursor.style.left = `${x}px`;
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
