// The two buffers through which a check passes. native/src/exchange.rs is the other side.
import { invalid } from "./errors.js";
import type { Engine } from "./native.js";
import type { Attributes, Decision, Ticket } from "./types.js";

/** Holds the most attributes that a request may have, at their longest, beside an HTTP head. */
const request = Buffer.allocUnsafeSlow(2 << 20);
const lengths = new DataView(request.buffer);
const numbers = new Float64Array(new ArrayBuffer(128));
export const buffers = [request, Buffer.from(numbers.buffer)] as const;

/** The numbers that follow a decision's. */
const [LENGTH, COST, HAS_MORE] = [10, 11, 12];

/** Up to this length, a loop copies ASCII faster than a call of `Buffer.write`. */
const SHORT_TEXT = 48;
/** The most that one character takes, and so the most that a write which was cut short leaves free. */
const CHARACTER_BYTES_MAX = 4;
/** UTF-8 would replace one, and so merge different keys. */
const LONE_SURROGATE = /\p{Surrogate}/u;

/** The ASCII text that the request's buffer starts with, which is mostly the next request's first name too. */
let firstText = "";
/** Where it ends, or 0 once it has been written over. */
let firstEnd = 0;
/** Counts the requests written, to tell whether a getter has made a check in the middle of one. */
let requests = 0;

/** Writes a text after its length, and returns where the next one goes. */
function writeText(at: number, text: string, encoding: "utf8" | "latin1" = "utf8"): number {
  const start = at + 4;
  if (at < firstEnd) {
    if (at === 0 && text === firstText) return firstEnd;
    firstEnd = 0;
  }
  let length = 0;
  if (text.length <= SHORT_TEXT) {
    for (let code; length < text.length && (code = text.charCodeAt(length)) < 0x80; length++) {
      request[start + length] = code;
    }
  }
  if (length < text.length) {
    if (LONE_SURROGATE.test(text)) throw invalid("a request's text must be well-formed Unicode");
    length = request.write(text, start, encoding);
  } else if (at === 0) {
    firstText = text;
    firstEnd = start + length;
  }
  if (start + length > request.length - CHARACTER_BYTES_MAX) throw invalid("the request is over 2 MiB");
  lengths.setUint32(at, length, true);
  return start + length;
}

function checked(attributes: Attributes): Attributes {
  if (typeof attributes !== "object" || attributes === null || Symbol.iterator in attributes || "then" in attributes) {
    throw invalid("the attributes must be a plain object");
  }
  return attributes;
}

/** The attributes as they are now, without getters. */
export function snapshot(attributes: Attributes): Attributes {
  const copy = Object.create(null) as Record<string, Attributes[string]>;
  for (const name in checked(attributes)) copy[name] = attributes[name];
  return copy;
}

function writeAttributes(at: number, attributes: Attributes): number {
  for (const name in attributes) {
    const value = attributes[name];
    if (typeof value === "string") {
      at = writeText(writeText(at, name), value);
    } else if (Number.isSafeInteger(value) || typeof value === "bigint" || typeof value === "boolean") {
      at = writeText(writeText(at, name), String(value));
    } else if (value !== null && value !== undefined) {
      throw invalid(`the attribute "${name}" must be a string, a whole number, a boolean or null`);
    }
  }
  return at;
}

/** Writes a request for an engine's checker. */
export function writeCheck(attributes: Attributes, cost: number, id: string | undefined): void {
  const turn = (requests = (requests + 1) | 0);
  let length = writeAttributes(0, checked(attributes));
  if (requests !== turn) length = writeAttributes(0, snapshot(attributes));
  numbers[LENGTH] = id === undefined ? length : writeText(length, id);
  numbers[COST] = cost;
}

/** Writes an HTTP head and a snapshot of attributes, and returns their length. */
export function writeHttp(head: readonly string[], attributes: Attributes): number {
  requests = (requests + 1) | 0;
  return writeAttributes(
    head.reduce((at, text) => writeText(at, text, "latin1"), 0),
    attributes,
  );
}

/** Whether the latest check has a ticket, an error or no decision yet. */
export const hasMore = (): boolean => numbers[HAS_MORE] > 0;

export function checkedCost(cost: number): number {
  if (Number.isSafeInteger(cost) && cost >= 0) return cost;
  throw invalid(`a cost is a whole number, 0 or more: ${cost}`);
}

export function checkedId(id: string): string {
  if (typeof id === "string" && !LONE_SURROGATE.test(id)) return id;
  throw invalid("an id is a string of well-formed Unicode");
}

const NONE: readonly string[] = Object.freeze([]);
const orNull = (number: number): number | null => (number < 0 ? null : number);

/** Reads the decisions that one engine writes. */
export class Decisions {
  readonly #engine: Engine;
  readonly #names: string[] = [];

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  #name(index: number): string | null {
    return index < 0 ? null : (this.#names[index] ??= this.#engine.name(index));
  }

  read(ticket: Ticket | null): Decision {
    return {
      allowed: numbers[0] < 0,
      reason: this.#name(numbers[0]),
      rule: this.#name(numbers[1]),
      limit: orNull(numbers[2]),
      remaining: orNull(numbers[3]),
      retryAfterMs: orNull(numbers[4]),
      resetMs: numbers[5],
      waitMs: numbers[6],
      degraded: numbers[7] > 0,
      replayed: numbers[9] > 0,
      wouldDeny: numbers[8] > 0 ? this.#engine.wouldDeny() : NONE,
      ticket,
    };
  }
}
