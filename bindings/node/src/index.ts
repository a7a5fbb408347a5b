import { addon } from "./native.js";
import type * as types from "./types.js";

export { DeniedError } from "./errors.js";
export { Limiter } from "./limiter.js";
export type {
  Attributes,
  CheckOptions,
  Decision,
  Duration,
  ErrorCode,
  Logger,
  Options,
  Reason,
  Status,
  Ticket,
} from "./types.js";

export type ManualClock = types.ManualClock;
export const ManualClock: new (nowMs?: number) => ManualClock = addon.ManualClock;

/** Takes every limiter's log. Without a logger, warnings and errors go to standard error. */
export const setLogger: (logger: types.Logger) => void = addon.setLogger;
