// Numbers and times for people to read.

import { language, t } from "./language.js";

const digits = new Intl.NumberFormat(language, { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat(language, { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat(language, { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => (value >= 1e6 ? compact : value >= 100 ? whole : digits).format(value);

/** Every digit, for what is billed or left. @param {number} value */
export const exact = (value) => whole.format(value);

/** In few characters, for an axis. @param {number} value */
export const short = (value) => compact.format(value);

/** @param {number} value */
export const rate = (value) => t("{count}/s", { count: count(value) });

/** @param {number} share */
export function percent(share) {
  if (!(share > 0)) return "0%";
  if (share < 0.001) return "<0.1%";
  return `${share < 0.1 ? (share * 100).toFixed(1) : whole.format(share * 100)}%`;
}

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return "–";
  /** @type {[number, string][]} */
  const units = [[86_400_000, t("days")], [3_600_000, t("h")], [60_000, t("min")], [1000, t("s")]];
  const [size, unit] = units.find(([size]) => ms >= size * 2) ?? [1, t("ms")];
  return `${digits.format(ms / size)} ${unit}`;
}

/**
 * The local time of day, with the date unless that is today.
 * @param {string | number} instant
 */
export function time(instant) {
  const date = new Date(instant);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "medium", dateStyle: isToday ? undefined : "medium" });
}

/** One of two texts, with the number in place of `{n}`. @type {(n: number, one: string, many: string) => string} */
export const plural = (n, one, many) => (n === 1 ? one : many).replace("{n}", count(n));

/** @type {Record<string, string>} */
const REASONS = {
  limit: t("the limit is used up"),
  "too-large": t("the cost is more than the bucket ever holds"),
  blocked: t("the limit is zero"),
  locked: t("the key is locked out"),
  "breaker-open": t("the breaker is open"),
  "store-unavailable": t("the store is unreachable"),
  emergency: t("the emergency switch is at deny-all"),
  invalid: t("the request is not valid"),
};

/** Why a request was denied, in words. @param {string} name */
export const reason = (name) => REASONS[name] ?? name;
