package dev.sluicegate.spring;

import java.lang.reflect.Method;
import org.springframework.web.method.HandlerMethod;

/** What both web stacks ask of a request's handler. */
final class Handlers {
  /** The bean that maps requests to controllers, in either stack. */
  static final String MAPPING = "requestMappingHandlerMapping";

  private Handlers() {}

  /** The handler's method if it is {@link RateLimited}, and else null. */
  static Method limited(Object handler) {
    return handler instanceof HandlerMethod found
            && LimitedMethod.annotation(found.getMethod(), found.getBeanType()) != null
        ? found.getMethod()
        : null;
  }
}
