package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import dev.sluicegate.Ticket;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * The check of a call or of an HTTP request, up to the end of its ticket.
 *
 * <p>A filter leaves the check of a request to its handler if that is {@link RateLimited}.
 * Otherwise a rule that fits both would be charged twice, and once without the handler's
 * attributes. A request that is turned away before it gets there, as for a wrong password, is
 * charged at that point, and over a limit its client sees only the denial.
 */
final class Check {
  /** The check of the HTTP request whose handler runs on this thread. */
  static final ThreadLocal<Check> OF_THIS_THREAD = new ThreadLocal<>();

  private static final int TOO_MANY_REQUESTS = 429;

  private final Request request;
  private final Consumer<HttpDecision> report;
  private final AtomicReference<Method> leftTo = new AtomicReference<>();
  private volatile HttpDecision reply;
  private volatile Duration latency;

  private Check(Request request, Consumer<HttpDecision> report) {
    this.request = request;
    this.report = report;
  }

  /** The check of a call, which may be made while an HTTP request is served. */
  static Check ofCall(boolean isNested) {
    return new Check(isNested ? Request.of().nested() : Request.of(), null);
  }

  /** The check of an HTTP request, whose admission is given to {@code report}. */
  static Check ofHttp(Request request, Consumer<HttpDecision> report) {
    return new Check(request, report);
  }

  Request request() {
    return request;
  }

  void leaveTo(Method handler) {
    leftTo.set(handler);
  }

  /** Whether the check was left to this method, which must now make it. It is true only once. */
  boolean claim(Method method) {
    Method handler = leftTo.get();
    return method.equals(handler) && leftTo.compareAndSet(handler, null);
  }

  /** Whether the request never reached the handler, so that the filter must charge it after all. */
  boolean claimIfUnreached() {
    return leftTo.getAndSet(null) != null;
  }

  /**
   * Charges a request that will not be served. It gives the denial if there is one, or else null.
   */
  CompletableFuture<HttpDecision> chargeUnreached(Limiter limiter) {
    return limiter
        .checkHttpAsync(request)
        .thenApply(
            charged -> {
              charged.abandon();
              return charged.status() == TOO_MANY_REQUESTS ? charged : null;
            });
  }

  HttpDecision decided(HttpDecision reply) {
    this.reply = reply;
    if (reply.isAllowed() && report != null) {
      report.accept(reply);
    }
    return reply;
  }

  /** The method has returned. If {@code succeeded} gives null, an HTTP status may say later. */
  void returned(Supplier<Boolean> succeeded) {
    withTicket(
        ticket -> {
          Boolean stated = ticket.isNeeded() ? succeeded.get() : null;
          if (stated != null) {
            ticket.done(stated, ticket.elapsed());
          } else if (report == null) {
            ticket.close();
          }
        });
  }

  void threw(Throwable failure) {
    if (failure instanceof CancellationException) {
      cancelled();
    } else {
      failed();
    }
  }

  /** The head of the response is on its way, so a slow reader adds nothing to the latency. */
  void committed() {
    withTicket(ticket -> latency = ticket.elapsed());
  }

  void answered(int status) {
    withTicket(
        ticket -> ticket.doneWithStatus(status, latency != null ? latency : ticket.elapsed()));
  }

  boolean isCommitted() {
    return latency != null;
  }

  void failed() {
    withTicket(Ticket::fail);
  }

  void cancelled() {
    withTicket(Ticket::abandon);
  }

  private void withTicket(Consumer<Ticket> use) {
    if (reply != null && reply.isAllowed()) {
      use.accept(reply.decision().ticket());
    }
  }
}
