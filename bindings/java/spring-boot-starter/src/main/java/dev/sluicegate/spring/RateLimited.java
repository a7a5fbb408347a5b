package dev.sluicegate.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Checks each call of a bean's method, or of all its public methods.
 *
 * <p>Expressions are SpEL, and see the arguments by name or as {@code #p0}, and the application's
 * beans. The attribute {@code api} is the method's name unless it is given. A call that throws ends
 * its ticket as an error.
 *
 * <p>On a controller's method, the HTTP request and the call are checked once, together.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.TYPE})
public @interface RateLimited {
  /** An expression that gives a map of attributes, such as {@code {api: 'pay', user: #user}}. */
  String attributes() default "{:}";

  /** An expression that gives the cost. */
  String cost() default "1";

  /**
   * An expression that gives the request's id, so that a repeat is not charged and its cost can be
   * settled. The method still runs for a repeat.
   */
  String id() default "null";

  /**
   * An expression that says whether a call that returned has gone well, such as {@code #result}:
   * true ends its ticket as a success, and false as an error. Without one, an attempt under {@code
   * count: errors} stays charged, unless the method handles an HTTP request and answers it with a
   * 2xx.
   */
  String success() default "null";

  /**
   * The method of the same bean to call on a denial, in place of throwing {@link
   * RateLimitedException}. It has the same parameters, perhaps followed by a {@link
   * dev.sluicegate.Decision}.
   */
  String fallback() default "";
}
