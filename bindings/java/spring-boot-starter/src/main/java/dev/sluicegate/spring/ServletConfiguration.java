package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.lang.reflect.Method;
import java.util.function.Function;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.annotation.Order;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;

/** What a servlet application gets. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
class ServletConfiguration {
  @Bean
  @ConditionalOnProperty(name = "sluicegate.http.enabled", matchIfMissing = true)
  FilterRegistrationBean<ServletFilter> sluicegateFilter(
      Limiter limiter, SluicegateProperties properties, ApplicationContext context) {
    Function<HttpServletRequest, Method> handlers =
        context.containsBean(Handlers.MAPPING) ? new ServletHandlers(context) : request -> null;
    var filter = new ServletFilter(limiter, properties.http().exclude(), handlers);
    var registration = new FilterRegistrationBean<>(filter);
    registration.setOrder(properties.http().order());
    return registration;
  }

  /** Comes before the application's advice that has no order, which often catches everything. */
  @ControllerAdvice
  @Order(0)
  static class Refusals {
    @ExceptionHandler
    void refuse(RateLimitedException refusal, HttpServletResponse response) throws IOException {
      ServletFilter.refuse(refusal.reply(), response);
    }
  }
}
