package dev.sluicegate.spring;

import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.core.Ordered;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.reactive.HandlerAdapter;
import org.springframework.web.reactive.HandlerResult;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/**
 * Hands a request's check to a WebFlux handler that returns a plain value. Such a handler cannot
 * see Reactor's context and may run on any thread, so it is called through a proxy that carries the
 * check.
 */
record PlainHandlerAdapter(Supplier<HandlerAdapter> usual) implements HandlerAdapter, Ordered {
  @Override
  public int getOrder() {
    return 0;
  }

  @Override
  public boolean supports(Object handler) {
    return isPlainAndLimited(handler);
  }

  static boolean isPlainAndLimited(Object handler) {
    var method = Handlers.limited(handler);
    return method != null && !ReactiveCalls.handles(method);
  }

  @Override
  public Mono<HandlerResult> handle(ServerWebExchange exchange, Object handler) {
    return Mono.deferContextual(
        context -> {
          Check check = context.getOrDefault(Check.class, null);
          return usual.get().handle(exchange, carrying(check, (HandlerMethod) handler));
        });
  }

  private static HandlerMethod carrying(Check check, HandlerMethod handler) {
    MethodInterceptor carry =
        invocation -> {
          Check.OF_THIS_THREAD.set(check);
          try {
            return invocation.proceed();
          } finally {
            Check.OF_THIS_THREAD.remove();
          }
        };
    var proxy = new ProxyFactory(handler.getBean());
    proxy.setProxyTargetClass(true);
    proxy.addAdvice(carry);
    Object bean = proxy.getProxy(handler.getBeanType().getClassLoader());
    return new HandlerMethod(bean, handler.getMethod()).createWithValidateFlags();
  }
}
