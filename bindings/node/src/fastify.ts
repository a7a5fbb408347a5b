import type { FastifyPluginAsync, FastifyRequest } from "fastify";

import { admit, type MiddlewareOptions } from "./http.js";
import type { Limiter } from "./limiter.js";

export interface PluginOptions extends MiddlewareOptions<FastifyRequest> {
  limiter: Limiter;
  /** When to check. `preHandler` comes after authentication hooks and the parsing of the body. */
  hook?: "onRequest" | "preHandler";
}

const plugin: FastifyPluginAsync<PluginOptions> = async (app, options) => {
  await options.limiter.ready();
  const { caseSensitive, routerOptions } = app.initialConfig;
  const ignoresCase = caseSensitive === false || routerOptions?.caseSensitive === false;
  app.addHook((options.hook ?? "onRequest") as "onRequest", async (request, response) => {
    const incoming = { request, raw: request.raw, response: response.raw, target: request.url, ignoresCase };
    const reply = await admit(options.limiter, options, incoming);
    if (!reply) return void response.hijack();
    response.headers(Object.fromEntries(reply.headers));
    if (reply.status !== 200) return response.code(reply.status).send(reply.body);
  });
};

/** A Fastify plugin that checks each request of the scope that registers it, and answers a denied one with 429. */
export const rateLimit: FastifyPluginAsync<PluginOptions> = Object.assign(plugin, {
  [Symbol.for("skip-override")]: true,
  [Symbol.for("fastify.display-name")]: "sluicegate",
});
