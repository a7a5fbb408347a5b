import type { Decision, ErrorCode } from "./types.js";

/** How `Limiter.run` reports a denial. */
export class DeniedError extends Error {
  override readonly name = "DeniedError";
  readonly code = "denied";

  constructor(readonly decision: Decision) {
    super(`rate limited: ${decision.reason}`);
  }
}

/** @internal */
export function invalid(cause: string): Error {
  return Object.assign(new TypeError(cause), { code: "invalid-request" satisfies ErrorCode });
}
