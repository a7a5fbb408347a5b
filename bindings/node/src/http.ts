// What the Express middleware and the Fastify plugin share.
import type { IncomingMessage, ServerResponse } from "node:http";
import { setTimeout } from "node:timers/promises";

import type { Limiter } from "./limiter.js";
import type { Reply } from "./native.js";
import type { Attributes, Ticket } from "./types.js";

export interface MiddlewareOptions<Request> {
  /** What the application knows, such as the signed-in user. It outranks what the request says. */
  attributes?: (request: Request) => Attributes | Promise<Attributes>;
  /** The tokens to charge, 1 by default. */
  cost?: (request: Request) => number | Promise<number>;
}

/** @internal A request as its framework and as Node have it. */
export interface Incoming<Request> {
  request: Request;
  raw: IncomingMessage;
  response: ServerResponse;
  target: string;
  ignoresCase: boolean;
}

/**
 * @internal Checks a request. If it is allowed, waits for its turn and ties its ticket to the
 * response. Gives nothing if the client has left meanwhile.
 */
export async function admit<Request>(
  limiter: Limiter,
  options: MiddlewareOptions<Request>,
  { request, raw, response, target, ignoresCase }: Incoming<Request>,
): Promise<Reply | undefined> {
  // A closed socket has no address either, and must not pass for a Unix socket, which is as local as loopback.
  if (raw.socket.destroyed) return undefined;
  const peer = raw.socket.remoteAddress ?? (raw.socket.localAddress ? undefined : "127.0.0.1");
  if (peer === undefined) return undefined;
  const headers = raw.rawHeaders.map((text, index) => (index % 2 === 0 && text === ":authority" ? "host" : text));
  const head = { method: raw.method ?? "", target, ignoresCase, peer, headers };
  const attributes = (await options.attributes?.(request)) ?? {};
  const reply = await limiter.checkHttp(head, attributes, (await options.cost?.(request)) ?? 1);
  if (reply.waitMs > 0) await setTimeout(reply.waitMs);
  if (raw.socket.destroyed) return void reply.ticket?.abandon();
  if (reply.ticket) endWith(response, reply.ticket);
  return reply;
}

/**
 * The latency runs to the head of the response, so that a slow reader does not count against the
 * backend. A handler goes on working after its client has left, so it keeps its slot until it answers.
 */
function endWith(response: ServerResponse, ticket: Ticket): void {
  const started = performance.now();
  let latencyMs: number | undefined;
  let isClosed = false;
  const endIfOver = () => {
    if (!isClosed || latencyMs === undefined) return;
    ticket.doneWithStatus(response.statusCode, latencyMs);
  };
  // Node has no event for the head, and writes none to a client that has left.
  for (const name of ["writeHead", "end"] as const) {
    const inner = response[name].bind(response) as (...given: unknown[]) => ServerResponse;
    response[name] = (...given: unknown[]) => {
      latencyMs ??= performance.now() - started;
      const result = inner(...given);
      endIfOver();
      return result;
    };
  }
  response.once("close", () => {
    isClosed = true;
    endIfOver();
  });
}
