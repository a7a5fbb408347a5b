import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { DeniedError, invalid } from "./errors.js";
import * as exchange from "./exchange.js";
import { addon, type Engine, type Reply } from "./native.js";
import type { Attributes, CheckOptions, Decision, Options, Status } from "./types.js";

const { checkedCost, checkedId, hasMore, snapshot, writeCheck, writeHttp } = exchange;
const DURATIONS = new Set(["storeTimeout", "idLifetime"]);

const unclosed = new Set<Engine>();
process.once("exit", () => unclosed.forEach((engine) => engine.closeNow()));

/** @internal The head of an HTTP request as Node gives it, with one character for each byte. */
export interface Head {
  method: string;
  target: string;
  /** Whether the framework routes a path whatever its case. */
  ignoresCase: boolean;
  peer: string;
  /** Names and values by turns. */
  headers: readonly string[];
}

/**
 * Decides requests by some rules, and never blocks the event loop.
 *
 * It starts in the background, and calls wait for that. While idle it does not keep the process
 * alive, and it is closed when the process exits.
 */
export class Limiter {
  readonly #engine: Engine;
  readonly #checker: () => void;
  readonly #decisions: exchange.Decisions;
  /** Unset once the engine is open. Unless someone awaits it, its rejection ends the process. */
  #opening: Promise<void> | undefined;

  constructor({ clock, ...options }: Options = {}) {
    const settings = Object.entries(options).filter(([, value]) => value !== undefined && value !== null);
    this.#engine = new addon.Engine(settings.map(asText), clock, ...exchange.buffers);
    this.#checker = this.#engine.checker();
    this.#decisions = new exchange.Decisions(this.#engine);
    this.#opening = this.#engine.open().then((opened) => {
      this.#engine.unpack(opened);
      unclosed.add(this.#engine);
      this.#opening = undefined;
    });
  }

  /** Resolves once it has started, and rejects if its rules or options cannot be used. */
  async ready(): Promise<void> {
    await this.#opening;
  }

  /** Decides a request, and charges it if it is allowed. A denial is an answer, and so is an outage. */
  check(attributes: Attributes, options?: CheckOptions): Promise<Decision> {
    // An async function would allocate its state for each call.
    try {
      if (typeof (options ?? {}) !== "object")
        throw invalid("the options of a check are an object, such as { cost: 2 }");
      const cost = checkedCost(options?.cost ?? 1);
      const id = options?.id === undefined ? undefined : checkedId(options.id);
      if (this.#opening) return this.#checkOnceOpen(snapshot(attributes), { cost, id });
      writeCheck(attributes, cost, id);
      this.#checker();
      return hasMore() ? this.#finishCheck() : Promise.resolve(this.#decisions.read(null));
    } catch (error) {
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- it is what was thrown
      return Promise.reject(error);
    }
  }

  async #checkOnceOpen(attributes: Attributes, options: CheckOptions): Promise<Decision> {
    await this.#opening;
    return this.check(attributes, options);
  }

  async #finishCheck(): Promise<Decision> {
    const rest = this.#engine.rest();
    return this.#decisions.read(rest instanceof Promise ? this.#engine.unpack(await rest) : rest);
  }

  /**
   * Runs `work` if the request is allowed, after its wait in a leaky bucket, and ends its ticket as
   * an error if `work` throws. Under `count: errors`, `work` says of a success `ticket.done("ok")`.
   * A denial is a `DeniedError`.
   */
  async run<T>(attributes: Attributes, work: (decision: Decision) => T, options?: CheckOptions): Promise<Awaited<T>> {
    const decision = await this.check(attributes, options);
    if (!decision.allowed) throw new DeniedError(decision);
    if (decision.waitMs > 0) await setTimeout(decision.waitMs);
    const started = performance.now();
    try {
      const result = await work(decision);
      decision.ticket?.done(undefined, performance.now() - started);
      return result;
    } catch (error) {
      const latencyMs = performance.now() - started;
      if (error instanceof Error && error.name === "AbortError") decision.ticket?.abandon(latencyMs);
      else decision.ticket?.done("error", latencyMs);
      throw error;
    }
  }

  /**
   * Sets the final cost of the request that was admitted with this id: 0 refunds it, and a higher cost
   * is charged even over the limit. It is safe to repeat.
   */
  async settle(id: string, cost: number): Promise<void> {
    await this.#opening;
    const begun = this.#engine.settle(checkedId(id), checkedCost(cost));
    if (begun) this.#engine.unpack(await begun);
  }

  /** @internal */
  async checkHttp(head: Head, attributes: Attributes, cost: number): Promise<Reply & { waitMs: number }> {
    const known = snapshot(attributes);
    if (this.#opening) await this.#opening;
    const length = writeHttp([head.method, head.target, head.peer, ...head.headers], known);
    const begun = this.#engine.checkHttp(length, head.headers.length / 2, head.ignoresCase, checkedCost(cost));
    const reply = begun instanceof Promise ? this.#engine.unpack(await begun) : begun;
    return { ...reply, waitMs: reply.status === 200 ? this.#decisions.read(null).waitMs : 0 };
  }

  /** Its health and counts. */
  async status(): Promise<Status> {
    await this.#opening;
    return JSON.parse(this.#engine.status(), withCamelCase) as Status;
  }

  /** Hands leases back, or saves usage. Later calls fail with the code `closed`. */
  async close(): Promise<void> {
    await this.#opening;
    const closed = await this.#engine.close();
    unclosed.delete(this.#engine);
    this.#engine.unpack(closed);
  }
}

function asText([name, value]: [string, unknown]): [string, string] {
  if (value instanceof URL && value.protocol === "file:") return [name, fileURLToPath(value)];
  return [name, DURATIONS.has(name) && typeof value === "number" ? `${value}ms` : String(value)];
}

function withCamelCase(_: string, value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  const camel = (name: string) => name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [camel(name), field]));
}
