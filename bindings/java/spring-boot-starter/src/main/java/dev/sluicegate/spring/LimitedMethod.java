package dev.sluicegate.spring;

import dev.sluicegate.Decision;
import dev.sluicegate.HttpDecision;
import dev.sluicegate.Request;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.util.Collections;
import java.util.Map;
import java.util.Objects;
import org.springframework.aop.support.AopUtils;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.expression.BeanResolver;
import org.springframework.expression.EvaluationContext;
import org.springframework.expression.Expression;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.util.ObjectUtils;
import org.springframework.util.ReflectionUtils;

/** What {@link RateLimited} says of one method, read and checked at start-up. */
final class LimitedMethod {
  private static final ParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();

  private final Method method;
  private final Expression attributes;
  private final Expression cost;
  private final Expression id;
  private final Expression success;
  private final Method fallback;

  LimitedMethod(Method method, Class<?> type) {
    this.method = method;
    if ((method.getModifiers() & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL)) != 0) {
      throw mistake("a private, static or final method cannot be limited");
    }
    RateLimited written = annotation(method, type);
    attributes = parse(written.attributes());
    cost = parse(written.cost());
    id = parse(written.id());
    success = parse(written.success());
    fallback = written.fallback().isEmpty() ? null : findFallback(type, written.fallback());
  }

  /** The method's own annotation, or else its class's if it is public and no fallback; or null. */
  static RateLimited annotation(Method method, Class<?> type) {
    RateLimited own = AnnotatedElementUtils.findMergedAnnotation(method, RateLimited.class);
    if (own != null
        || (method.getModifiers() & (Modifier.PUBLIC | Modifier.STATIC)) != Modifier.PUBLIC
        || ReflectionUtils.isObjectMethod(method)) {
      return own;
    }
    RateLimited shared = AnnotatedElementUtils.findMergedAnnotation(type, RateLimited.class);
    return shared != null && shared.fallback().equals(method.getName()) ? null : shared;
  }

  private Expression parse(String text) {
    try {
      return new SpelExpressionParser().parseExpression(text);
    } catch (ParseException | IllegalArgumentException cause) {
      throw mistake(cause.getMessage());
    }
  }

  private Method findFallback(Class<?> type, String name) {
    Class<?>[] parameters = method.getParameterTypes();
    Class<?>[] withDecision = ObjectUtils.addObjectToArray(parameters, Decision.class);
    Method found = ReflectionUtils.findMethod(type, name, withDecision);
    found = found != null ? found : ReflectionUtils.findMethod(type, name, parameters);
    if (found == null || !method.getReturnType().isAssignableFrom(found.getReturnType())) {
      throw mistake("no fallback named " + name + " has the same parameters and return type");
    }
    return found;
  }

  private IllegalStateException mistake(String cause) {
    return new IllegalStateException("@RateLimited on " + method + ": " + cause);
  }

  private EvaluationContext context(
      Object target, Object[] arguments, BeanResolver beans, Map<String, ?> variables) {
    var context =
        new MethodBasedEvaluationContext(target, method, arguments, NAMES) {
          /** SpEL would read a misspelt name as null, and all callers would share one bucket. */
          @Override
          public Object lookupVariable(String name) {
            if (variables.containsKey(name)) {
              return variables.get(name);
            }
            Object value = super.lookupVariable(name);
            boolean isKnown =
                value != null
                    || name.matches("[pa]\\d+")
                    || ObjectUtils.containsElement(NAMES.getParameterNames(method), name);
            if (!isKnown) {
              throw mistake(
                  "it has no parameter " + name + ", or was compiled without -parameters");
            }
            return value;
          }
        };
    context.setBeanResolver(beans);
    return context;
  }

  /** Whether a call that returned this has gone well; null if the annotation does not say. */
  Boolean succeeded(Object result, Object target, Object[] arguments, BeanResolver beans) {
    var variables = Collections.singletonMap("result", result);
    return success.getValue(context(target, arguments, beans, variables), Boolean.class);
  }

  /** Adds what the expressions say of this call to a request. */
  Request describe(Request request, Object target, Object[] arguments, BeanResolver beans) {
    EvaluationContext context = context(target, arguments, beans, Map.of());
    if (!(attributes.getValue(context) instanceof Map<?, ?> given)) {
      throw mistake("attributes must give a map, such as {user: #user}");
    }
    request.with("api", method.getName());
    given.forEach((name, value) -> request.with(String.valueOf(name), value));
    request.id(Objects.toString(id.getValue(context), null));
    return request.cost(whole(cost.getValue(context, BigDecimal.class)));
  }

  /** Rounding would make a cost of 0.5 free. */
  private static long whole(BigDecimal cost) {
    try {
      if (cost != null) {
        return cost.longValueExact();
      }
    } catch (ArithmeticException notWhole) {
      // Refused below.
    }
    throw new IllegalArgumentException("a cost is a whole number, not " + cost);
  }

  /** What the caller gets in place of the call. */
  Object refuse(HttpDecision reply, Object target, Object[] arguments) throws Throwable {
    if (fallback == null || reply.error().isPresent()) {
      throw new RateLimitedException(reply);
    }
    boolean wantsDecision = fallback.getParameterCount() > arguments.length;
    Object[] all =
        wantsDecision ? ObjectUtils.addObjectToArray(arguments, reply.decision()) : arguments;
    return AopUtils.invokeJoinpointUsingReflection(target, fallback, all);
  }
}
