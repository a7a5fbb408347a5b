package dev.sluicegate.spring;

import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import java.lang.reflect.Method;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Function;
import org.springframework.context.ApplicationContext;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.servlet.HandlerExecutionChain;
import org.springframework.web.servlet.mvc.method.annotation.RequestMappingHandlerMapping;
import org.springframework.web.util.ServletRequestPathUtils;

/**
 * Finds the {@link RateLimited} method that Spring MVC will call for a request, if there is one.
 */
final class ServletHandlers implements Function<HttpServletRequest, Method> {
  private final SingletonSupplier<RequestMappingHandlerMapping> mapping;
  private final SingletonSupplier<Boolean> anyIsLimited;

  ServletHandlers(ApplicationContext context) {
    mapping =
        SingletonSupplier.of(
            () -> context.getBean(Handlers.MAPPING, RequestMappingHandlerMapping.class));
    anyIsLimited =
        SingletonSupplier.of(
            () ->
                mapping.obtain().getHandlerMethods().values().stream()
                    .anyMatch(handler -> Handlers.limited(handler) != null));
  }

  @Override
  public Method apply(HttpServletRequest request) {
    if (!anyIsLimited.obtain()) {
      return null;
    }
    try {
      HttpServletRequest trial = new Trial(request);
      ServletRequestPathUtils.parseAndCache(trial);
      HandlerExecutionChain chain = mapping.obtain().getHandler(trial);
      return chain == null ? null : Handlers.limited(chain.getHandler());
    } catch (Exception unmapped) {
      // Such as a wrong method, which Spring MVC will find again and answer.
      return null;
    }
  }

  /** Keeps what the mapping notes on a request away from the filters that follow. */
  private static final class Trial extends HttpServletRequestWrapper {
    private final Map<String, Object> notes = new HashMap<>();

    Trial(HttpServletRequest request) {
      super(request);
    }

    @Override
    public Object getAttribute(String name) {
      return notes.containsKey(name) ? notes.get(name) : super.getAttribute(name);
    }

    @Override
    public void setAttribute(String name, Object value) {
      notes.put(name, value);
    }

    @Override
    public void removeAttribute(String name) {
      notes.put(name, null);
    }
  }
}
