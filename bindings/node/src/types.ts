/** What the rules see of a request. A number or truth value counts as its text, and null as no attribute. */
export type Attributes = Readonly<Record<string, string | number | bigint | boolean | null | undefined>>;

export interface CheckOptions {
  /** The tokens to charge, 1 by default. With 0 the check only asks whether 1 would fit. */
  cost?: number;
  /** Names the request, so that a repeat of it is not charged and `settle` can change its cost. */
  id?: string;
}

/** Why a request was denied. */
export type Reason =
  "limit" | "too-large" | "blocked" | "locked" | "breaker-open" | "store-unavailable" | "emergency" | (string & {});

export interface Decision {
  /** Whether the request may go ahead, after `waitMs`. */
  readonly allowed: boolean;
  readonly reason: Reason | null;
  /** The rule that came closest to denying it. */
  readonly rule: string | null;
  /** That rule's size; null if nothing limits the request. */
  readonly limit: number | null;
  readonly remaining: number | null;
  /** When the same request will pass; null if waiting cannot help. */
  readonly retryAfterMs: number | null;
  /** The time until the rule has fully refilled. */
  readonly resetMs: number;
  /** The time until the request's turn in a leaky bucket. */
  readonly waitMs: number;
  /** Whether the rule's `on_failure` decided, because the store was unreachable. */
  readonly degraded: boolean;
  /** Whether this is the earlier admission of the same id, and was not charged again. */
  readonly replayed: boolean;
  /** The shadow rules that would have denied it. */
  readonly wouldDeny: readonly string[];
  /** Set under a rule that wants to know how the call ends. */
  readonly ticket: Ticket | null;
}

/** A call in flight. It ends once, without blocking. */
export interface Ticket {
  /**
   * Ends the call. Without an outcome it is a success to a breaker, and stays charged under
   * `count: errors`. The latency is by default the time since the check.
   */
  done(outcome?: "ok" | "error", latencyMs?: number): void;
  /** Ends a call that answered with this HTTP status. */
  doneWithStatus(status: number, latencyMs: number): void;
  /** Ends a call that was given up after the backend had had it for this long. */
  abandon(afterMs?: number): void;
}

/** A clock for tests, which moves only when it is told to. */
export interface ManualClock {
  advance(milliseconds: number): void;
}

/** Milliseconds, or text such as `10min`. */
export type Duration = number | string;

export interface Options {
  /** A file, or a Nacos or Apollo address. It is followed as it changes. */
  rules?: string | URL;
  /** The rules themselves. Beside `rules`, they stand in until that has given some. */
  rulesText?: string;
  rulesSecret?: string;
  shareRules?: boolean;
  /** Where limits are shared, such as `redis://host`. The default is this process's memory. */
  store?: string;
  storeTimeout?: Duration;
  storeRetries?: number;
  storeToken?: string;
  storeCaFile?: string | URL;
  keyPrefix?: string;
  leases?: boolean;
  fleetSize?: number;
  fleetSecret?: string;
  idLifetime?: Duration;
  maxKeys?: number;
  dataDir?: string | URL;
  /** The addresses and ranges whose `X-Forwarded-For` middleware believes, in place of loopback. */
  trustedProxies?: readonly string[];
  clock?: ManualClock;
}

/** A limiter's health, and its counts in this process. */
export interface Status {
  ready: boolean;
  rulesSource: string;
  rulesError: string | null;
  store: string;
  degraded: boolean;
  storeError: string | null;
  fleetSize: number;
  roundTrips: number;
  allowed: number;
  denied: number;
  rules: { name: string; allowed: number; denied: number; shadowDenied: number }[];
}

/** The `code` of an error that this package throws. */
export type ErrorCode =
  "config" | "invalid-request" | "conflict" | "unknown-id" | "store-unavailable" | "closed" | "internal";

export type Logger = (level: "info" | "warn" | "error", line: string) => void;
