package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.annotation.Order;
import org.springframework.core.task.support.TaskExecutorAdapter;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.reactive.HandlerAdapter;
import org.springframework.web.reactive.config.BlockingExecutionConfigurer;
import org.springframework.web.reactive.config.WebFluxConfigurer;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerMapping;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** What a WebFlux or Spring Cloud Gateway application gets. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.REACTIVE)
class ReactiveConfiguration {
  @Bean
  @ConditionalOnProperty(name = "sluicegate.http.enabled", matchIfMissing = true)
  ReactiveFilter sluicegateFilter(
      Limiter limiter,
      SluicegateProperties properties,
      @Qualifier(Handlers.MAPPING) ObjectProvider<RequestMappingHandlerMapping> mapping) {
    return new ReactiveFilter(limiter, properties.http(), mapping.getIfAvailable());
  }

  @Bean
  PlainHandlerAdapter sluicegateHandlerAdapter(
      @Qualifier("requestMappingHandlerAdapter") ObjectProvider<HandlerAdapter> usual) {
    return new PlainHandlerAdapter(SingletonSupplier.of(usual::getObject));
  }

  /**
   * A handler that returns a plain value has to wait for its check, so it leaves the event loop.
   */
  @Bean
  WebFluxConfigurer sluicegateBlockingHandlers() {
    return new WebFluxConfigurer() {
      @Override
      public void configureBlockingExecution(BlockingExecutionConfigurer blocking) {
        // With an executor of the application's, such handlers leave it already.
        if (new DirectFieldAccessor(blocking).getPropertyValue("executor") == null) {
          blocking.setExecutor(
              new TaskExecutorAdapter(it -> Schedulers.boundedElastic().schedule(it)));
          blocking.setControllerMethodPredicate(PlainHandlerAdapter::isPlainAndLimited);
        }
      }
    };
  }

  /** Comes before the application's advice that has no order, which often catches everything. */
  @ControllerAdvice
  @Order(0)
  static class Refusals {
    @ExceptionHandler
    Mono<Void> refuse(RateLimitedException refusal, ServerHttpResponse response) {
      return ReactiveFilter.refuse(refusal.reply(), response);
    }
  }
}
