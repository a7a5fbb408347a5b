// What native/src exports.
import type { Logger, ManualClock, Ticket } from "./types.js";

/** The result of work that has ended, for `unpack`. */
export interface Parcel<T> {
  readonly contents?: T;
}

/** What HTTP middleware is to do with a request. Unless it was malformed, its decision has been written. */
export interface Reply {
  status: number;
  headers: [name: string, value: string][];
  body: string;
  ticket?: Ticket;
}

export type Later<T> = Promise<Parcel<T>>;

export interface Engine {
  open(): Later<null>;
  checker(): () => void;
  rest(): Ticket | Later<Ticket | null>;
  checkHttp(length: number, headers: number, ignoresCase: boolean, cost: number): Reply | Later<Reply>;
  settle(id: string, cost: number): null | Later<null>;
  unpack<T>(parcel: Parcel<T>): T;
  name(index: number): string;
  wouldDeny(): string[];
  status(): string;
  close(): Later<null>;
  closeNow(): void;
}

interface Addon {
  Engine: new (
    settings: [string, string][],
    clock: ManualClock | undefined,
    request: Buffer,
    decision: Buffer,
  ) => Engine;
  ManualClock: new (nowMs?: number) => ManualClock;
  setLogger: (logger: Logger) => void;
}

// eslint-disable-next-line @typescript-eslint/no-require-imports -- only require loads an addon
export const addon = require("./sluicegate.node") as Addon;
