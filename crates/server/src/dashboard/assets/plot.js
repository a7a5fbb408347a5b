// Numbers over time, as SVG. The style sheet gives each kind of line its colour.

import { svg } from "./dom.js";

/**
 * @typedef {{kind: string, values: (number | null)[], floor?: number[]}} Line with a `floor`, it is tinted down to that
 * @typedef {{lines: Line[], label: (value: number) => string}} Panel
 * @typedef {{times: number[], from: number, to: number, label: (secondsAgo: number) => string}} Timeline
 */

/** The room for labels, in pixels. */
const [LEFT, RIGHT, TOP, BOTTOM] = [44, 16, 8, 22];
/** The least distance between labels, in pixels. */
const [TIME_GAP, VALUE_GAP] = [70, 28];
const TIME_STEPS = [10, 30, 60, 120, 600, 1200, 1800, 3 * 3600, 6 * 3600, 12 * 3600];

/** The least of 1, 2 and 5 times a power of ten that is at least `rough`. @param {number} rough */
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10) * power;
}

/** @type {(step: number, end: number) => number[]} */
const multiples = (step, end) => Array.from({ length: Math.floor(end / step) + 1 }, (_, at) => at * step);

export class Plot {
  /**
   * @param {Timeline} timeline
   * @param {number} width in pixels, as is `height`
   * @param {number} height
   */
  constructor(timeline, width, height) {
    this.timeline = timeline;
    this.width = width;
    this.height = height;
    this.pixelsPerSecond = (width - LEFT - RIGHT) / (timeline.to - timeline.from);
  }

  /** @param {number} time */
  x = (time) => LEFT + (time - this.timeline.from) * this.pixelsPerSecond;

  /** @param {number} x */
  timeAt = (x) => this.timeline.from + (x - LEFT) / this.pixelsPerSecond;

  /** Draws the panels one above the other. @param {Panel[]} panels */
  draw(panels) {
    const { from, to, label } = this.timeline;
    const step = TIME_STEPS.find((step) => step * this.pixelsPerSecond >= TIME_GAP) ?? to - from;
    const times = multiples(step, to - from).map((ago) => svg("text", { x: this.x(to - ago), y: this.height - 5, "text-anchor": "middle" }, label(ago)));
    const each = (this.height - BOTTOM) / panels.length;
    const drawn = panels.map((panel, at) => this.#panel(panel, (at + 1) * each, each - TOP * (at + 1)));
    return svg("svg", { width: this.width, height: this.height }, ...drawn, ...times);
  }

  /**
   * @param {Panel} panel
   * @param {number} bottom
   * @param {number} height
   */
  #panel({ lines, label }, bottom, height) {
    const top = Math.max(1, ...lines.flatMap(({ values }) => values.map((value) => value ?? 0))) * 1.05;
    /** @param {number} value */
    const y = (value) => bottom - (value / top) * height;
    /** @param {(number | null)[]} values */
    const points = (values) => values.flatMap((value, at) => (value === null ? [] : `${this.x(this.timeline.times[at]).toFixed(1)},${y(value).toFixed(1)}`));
    const grid = multiples(roundStep((top * VALUE_GAP) / height), top).flatMap((value) => [
      svg("line", { x1: LEFT, x2: this.width - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, label(value)),
    ]);
    const shapes = lines.map(({ kind, values, floor }) => {
      const tint = floor && svg("polygon", { points: [...points(values), ...points(floor).reverse()].join(" ") });
      return svg("g", { class: kind }, tint, svg("polyline", { points: points(values).join(" ") }));
    });
    return svg("g", {}, ...grid, ...shapes);
  }
}
