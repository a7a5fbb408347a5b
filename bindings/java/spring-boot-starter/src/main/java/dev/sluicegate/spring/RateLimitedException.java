package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;

/** A {@link RateLimited} method was not called. From a controller, the client gets the reply. */
public final class RateLimitedException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final transient HttpDecision reply;

  /** It has no stack trace, since it is thrown most when the application is busiest. */
  RateLimitedException(HttpDecision reply) {
    super(
        reply.error().map(Throwable::getMessage).orElseGet(() -> reply.decision().toString()),
        reply.error().orElse(null),
        false,
        false);
    this.reply = reply;
  }

  /** The denial, with status 429, or else why the request could not be decided. */
  public HttpDecision reply() {
    return reply;
  }
}
