package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import dev.sluicegate.Ticket;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletionStage;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.LogFactory;
import org.springframework.expression.BeanResolver;

/** One call of a {@link RateLimited} method. */
record LimitedCall(
    Limiter limiter, LimitedMethod method, MethodInvocation invocation, BeanResolver beans) {

  /** The HTTP request's check if this call is its handler, and else a check of its own. */
  Check check(Check ofHttpRequest) {
    return ofHttpRequest != null && ofHttpRequest.claim(invocation.getMethod())
        ? ofHttpRequest
        : Check.ofCall(ofHttpRequest != null);
  }

  Request request(Check check) {
    return method.describe(check.request(), invocation.getThis(), invocation.getArguments(), beans);
  }

  Object refuse(HttpDecision reply) throws Throwable {
    return method.refuse(reply, invocation.getThis(), invocation.getArguments());
  }

  /** Checks and calls on this thread. */
  Object run() throws Throwable {
    Check check = check(Check.OF_THIS_THREAD.get());
    HttpDecision reply = check.decided(limiter.checkHttp(request(check)));
    if (!reply.isAllowed()) {
      return refuse(reply);
    }
    try {
      reply.decision().awaitTurn();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new CancellationException("interrupted while waiting for its turn");
    }
    Ticket ticket = reply.decision().ticket();
    Object result;
    try {
      result = invocation.proceed();
    } catch (Throwable failure) {
      ticket.fail();
      throw failure;
    }
    if (result instanceof CompletionStage<?> later) {
      later.whenComplete((value, failure) -> ended(check, value, failure));
    } else {
      ended(check, result, null);
    }
    return result;
  }

  /** The method, or what it returned, has given its result or failed. */
  void ended(Check check, Object result, Throwable failure) {
    if (failure != null) {
      check.threw(failure);
      return;
    }
    try {
      check.returned(
          () -> method.succeeded(result, invocation.getThis(), invocation.getArguments(), beans));
    } catch (RuntimeException mistake) {
      // The work is done, so its caller still gets the result.
      LogFactory.getLog(RateLimited.class).error("`success` cannot be evaluated", mistake);
      check.returned(() -> null);
    }
  }
}
