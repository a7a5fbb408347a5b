package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.aopalliance.intercept.MethodInvocation;
import org.reactivestreams.Publisher;
import org.springframework.aop.ProxyMethodInvocation;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Checks that never block: one for each subscription to a method's {@code Mono} or {@code Flux}.
 */
final class ReactiveCalls {
  private ReactiveCalls() {}

  static boolean handles(Method method) {
    Class<?> type = method.getReturnType();
    return type == Mono.class || type == Flux.class || type == Publisher.class;
  }

  /** Makes a check, and waits for an admitted request's turn. */
  static Mono<HttpDecision> decide(Limiter limiter, Request request, Check check) {
    CompletableFuture<HttpDecision> asked = limiter.checkHttpAsync(request);
    // Cancelling the future abandons a ticket that is still to come, and this one that has come.
    Runnable abandon = () -> asked.thenAccept(HttpDecision::abandon);
    return Mono.fromFuture(asked)
        .map(check::decided)
        .delayUntil(ReactiveCalls::turn)
        .doOnCancel(abandon);
  }

  private static Mono<Long> turn(HttpDecision reply) {
    Duration wait = reply.isAllowed() ? reply.decision().waitTime() : Duration.ZERO;
    return wait.isZero() ? Mono.empty() : Mono.delay(wait);
  }

  static Publisher<?> run(LimitedCall call) {
    boolean isMono = call.invocation().getMethod().getReturnType() == Mono.class;
    // Spring MVC subscribes to a handler's result on the thread that called it.
    Check ofServlet = Check.OF_THIS_THREAD.get();
    Flux<Object> results =
        Flux.deferContextual(
            context -> {
              Check check = call.check(context.getOrDefault(Check.class, ofServlet));
              var last = new AtomicReference<>();
              return decide(call.limiter(), call.request(check), check)
                  .<Object>flatMapMany(reply -> resultsOf(call, reply))
                  .doOnNext(last::set)
                  .doOnComplete(() -> call.ended(check, last.get(), null))
                  .doOnError(check::threw)
                  .doOnCancel(check::cancelled);
            });
    return isMono ? results.singleOrEmpty() : results;
  }

  private static Publisher<?> resultsOf(LimitedCall call, HttpDecision reply) {
    try {
      // An invocation can proceed only once, and a retry subscribes again.
      MethodInvocation fresh = ((ProxyMethodInvocation) call.invocation()).invocableClone();
      return (Publisher<?>) (reply.isAllowed() ? fresh.proceed() : call.refuse(reply));
    } catch (Throwable failure) {
      return Mono.error(failure);
    }
  }
}
