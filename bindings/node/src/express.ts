import type { IncomingMessage, ServerResponse } from "node:http";

import { admit, type MiddlewareOptions } from "./http.js";
import type { Limiter } from "./limiter.js";

export type { MiddlewareOptions };

/** Middleware for Express or Connect. It checks each request, and answers a denied one with 429. */
export function rateLimit<Request extends IncomingMessage & { originalUrl?: string }>(
  limiter: Limiter,
  options: MiddlewareOptions<Request> = {},
): (request: Request, response: ServerResponse, next: (error?: unknown) => void) => void {
  return (request, response, next) => {
    const target = request.originalUrl ?? request.url ?? "";
    // Each router ignores case by default, whatever the application is set to.
    admit(limiter, options, { request, raw: request, response, target, ignoresCase: true })
      .then((reply) => {
        if (!reply) return;
        for (const [name, value] of reply.headers) response.setHeader(name, value);
        if (reply.status === 200) return next();
        response.statusCode = reply.status;
        response.end(reply.body);
      })
      .catch(next);
  };
}
