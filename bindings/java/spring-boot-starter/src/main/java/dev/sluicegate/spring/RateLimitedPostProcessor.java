package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AbstractBeanFactoryAwareAdvisingPostProcessor;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.core.MethodClassKey;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.expression.BeanResolver;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;

/** Puts a check before each {@link RateLimited} method, outside any transaction. */
@SuppressWarnings("serial")
final class RateLimitedPostProcessor extends AbstractBeanFactoryAwareAdvisingPostProcessor {
  private static final boolean HAS_REACTOR =
      ClassUtils.isPresent("reactor.core.publisher.Mono", RateLimited.class.getClassLoader());

  private final Map<MethodClassKey, LimitedMethod> methods = new ConcurrentHashMap<>();
  private SingletonSupplier<Limiter> limiter;
  private BeanResolver beans;

  RateLimitedPostProcessor() {
    setProxyTargetClass(true);
    setBeforeExistingAdvisors(true);
    advisor =
        new StaticMethodMatcherPointcutAdvisor((MethodInterceptor) this::invoke) {
          @Override
          public boolean matches(Method method, Class<?> type) {
            return AnnotationUtils.isCandidateClass(type, RateLimited.class)
                && LimitedMethod.annotation(AopUtils.getMostSpecificMethod(method, type), type)
                    != null;
          }
        };
  }

  @Override
  public void setBeanFactory(BeanFactory factory) {
    super.setBeanFactory(factory);
    limiter = SingletonSupplier.of(() -> factory.getBean(Limiter.class));
    beans = new BeanFactoryResolver(factory);
  }

  /** Reads each annotation now, so that a mistake in one stops the application from starting. */
  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    Class<?> type = typeOf(bean);
    if (isEligible(type)) {
      ReflectionUtils.doWithMethods(
          type,
          method -> limited(method, type),
          ReflectionUtils.USER_DECLARED_METHODS.and(
              it -> LimitedMethod.annotation(it, type) != null));
    }
    return super.postProcessAfterInitialization(bean, name);
  }

  private static Class<?> typeOf(Object bean) {
    return ClassUtils.getUserClass(AopProxyUtils.ultimateTargetClass(bean));
  }

  private LimitedMethod limited(Method method, Class<?> type) {
    return methods.computeIfAbsent(
        new MethodClassKey(method, type),
        key -> new LimitedMethod(AopUtils.getMostSpecificMethod(method, type), type));
  }

  private Object invoke(MethodInvocation invocation) throws Throwable {
    LimitedMethod method = limited(invocation.getMethod(), typeOf(invocation.getThis()));
    var call = new LimitedCall(limiter.obtain(), method, invocation, beans);
    return HAS_REACTOR && ReactiveCalls.handles(invocation.getMethod())
        ? ReactiveCalls.run(call)
        : call.run();
  }
}
