package dev.sluicegate.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.Decision;
import dev.sluicegate.Limiter;
import dev.sluicegate.ManualClock;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.io.ClassPathResource;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

class RateLimitedTest {
  private static final String RULES =
      """
      rules:
        - {name: pay, match: {api: pay}, per: [merchant], limit: 5/min}
        - {name: slot, match: {api: [later, stream]}, algorithm: concurrency, limit: 1}
        - {name: bank, match: {api: transfer}, breaker: {error_ratio: 50%, min_calls: 1}}
        - {name: pin, match: {api: pin}, limit: 4/day, count: errors}
        - {name: report, match: {api: report}, limit: 1/min}
      """;

  private final ManualClock clock = new ManualClock();

  private AnnotationConfigApplicationContext start(Class<?> bean) {
    var context = new AnnotationConfigApplicationContext();
    context.registerBean(
        Limiter.class, () -> Limiter.builder().rulesText(RULES).clock(clock).build());
    context.register(bean, SluicegateAutoConfiguration.class);
    context.refresh();
    return context;
  }

  @Test
  void expressionsChooseTheBucketAndFallbackAnswersDenial() {
    try (var context = start(Payments.class)) {
      Payments payments = context.getBean(Payments.class);
      assertEquals("paid", payments.pay(new Order("m1", 4)));
      assertEquals("m1, retry in PT12S", payments.pay(new Order("m1", 2)));
      assertEquals("paid", payments.pay(new Order("m2", 2)));
      assertEquals("paid", payments.pay(new Order("'m1'} + T(System).exit(1)", 5)));
      assertThrows(IllegalArgumentException.class, () -> payments.pay(new Order("m3", 0.5)));
      clock.advance(Duration.ofSeconds(12));
      assertEquals("paid", payments.pay(new Order("m1", 2)));
    }
  }

  @Test
  void repeatedIdIsChargedOnceAndCanBeRefunded() {
    try (var context = start(Payments.class)) {
      Payments payments = context.getBean(Payments.class);
      payments.reserve(7, 4);
      payments.reserve(7, 4);
      assertEquals(
          409,
          assertThrows(RateLimitedException.class, () -> payments.reserve(7, 1)).reply().status());
      assertEquals(
          429,
          assertThrows(RateLimitedException.class, () -> payments.reserve(8, 4)).reply().status());
      context.getBean(Limiter.class).settle("7", 0);
      payments.reserve(8, 5);
    }
  }

  @Test
  void exceptionEndsTheTicketAsAnError() {
    try (var context = start(Payments.class)) {
      Payments payments = context.getBean(Payments.class);
      assertThrows(IOException.class, payments::transfer);
      var denial = assertThrows(RateLimitedException.class, payments::transfer);
      assertEquals("denied (breaker-open) by rule bank", denial.getMessage());
    }
  }

  @Test
  void onlyStatedSuccessHandsAnAttemptBack() {
    try (var context = start(Pins.class)) {
      Pins pins = context.getBean(Pins.class);
      for (boolean isRight : List.of(true, true, true, false)) {
        assertEquals(isRight, pins.verify(isRight));
        assertEquals(isRight, pins.verifyLater(isRight).block());
      }
      assertFalse(pins.unstated());
      assertFalse(pins.misspelt());
      assertThrows(RateLimitedException.class, () -> pins.verify(true));
    }
  }

  @Test
  void slotIsHeldUntilFutureOrStreamEnds() {
    try (var context = start(Payments.class)) {
      Payments payments = context.getBean(Payments.class);
      CompletableFuture<String> running = payments.later();
      Flux<Integer> stream = payments.stream();
      assertThrows(RateLimitedException.class, stream::blockFirst);
      running.complete("done");
      Disposable reading = stream.subscribe();
      assertThrows(RateLimitedException.class, payments::later);
      reading.dispose();
      assertEquals(1, stream.blockFirst());
      assertFalse(payments.later().isDone());
    }
  }

  @Test
  void annotationOnClassCoversItsPublicMethods() {
    try (var context = start(Reports.class)) {
      Reports reports = context.getBean(Reports.class);
      assertEquals(List.of("daily", "busy"), List.of(reports.daily(), reports.monthly()));
    }
  }

  @Test
  void mistakesAreNamed() {
    Map.of(NoFallback.class, "no fallback named absent", Final.class, "final method")
        .forEach(
            (bean, expected) -> {
              String cause = causeOf(assertThrows(RuntimeException.class, () -> start(bean)));
              assertTrue(cause.contains(expected), cause);
            });
    try (var context = start(Payments.class)) {
      var typo =
          assertThrows(RuntimeException.class, () -> context.getBean(Payments.class).typo("u"));
      assertTrue(causeOf(typo).contains("no parameter usr"), causeOf(typo));
    }
  }

  @Test
  void propertiesReachTheLimiterWhichClosesWithTheContext() throws IOException {
    var context = new AnnotationConfigApplicationContext();
    Map<String, Object> properties =
        Map.of(
            "sluicegate.rules", "classpath:rules.yaml", "sluicegate.trusted-proxies", "nonsense");
    context
        .getEnvironment()
        .getPropertySources()
        .addFirst(new MapPropertySource("test", properties));
    context.register(SluicegateAutoConfiguration.class);
    assertTrue(
        causeOf(assertThrows(RuntimeException.class, context::refresh)).contains("nonsense"));

    var started = start(Reports.class);
    Limiter limiter = started.getBean(Limiter.class);
    started.close();
    assertThrows(IllegalStateException.class, limiter::check);

    var completion = new ClassPathResource("META-INF/spring-configuration-metadata.json");
    assertTrue(
        completion.getContentAsString(StandardCharsets.UTF_8).contains("Where usage is kept"));
  }

  private static String causeOf(Throwable failure) {
    return NestedExceptionUtils.getMostSpecificCause(failure).getMessage();
  }

  record Order(String merchant, double items) {}

  static class Payments {
    @RateLimited(
        attributes = "{merchant: #order.merchant}",
        cost = "#order.items",
        fallback = "busy")
    String pay(Order order) {
      return "paid";
    }

    @RateLimited(attributes = "{api: 'pay', merchant: 'm1'}", cost = "#items", id = "#number")
    void reserve(long number, int items) {}

    private String busy(Order order, Decision decision) {
      return order.merchant() + ", retry in " + decision.retryAfter().get();
    }

    @RateLimited
    void transfer() throws IOException {
      throw new IOException("the bank is down");
    }

    @RateLimited
    CompletableFuture<String> later() {
      return new CompletableFuture<>();
    }

    @RateLimited
    Flux<Integer> stream() {
      return Flux.concat(Flux.just(1), Flux.never());
    }

    @RateLimited(attributes = "{user: #usr}")
    void typo(String user) {}
  }

  @RateLimited(attributes = "{api: 'report'}", fallback = "busy")
  static class Reports {
    public String daily() {
      return "daily";
    }

    public String monthly() {
      return "monthly";
    }

    public String busy() {
      return "busy";
    }
  }

  static class Pins {
    @RateLimited(attributes = "{api: 'pin'}", success = "#result")
    boolean verify(boolean isRight) {
      return isRight;
    }

    @RateLimited(attributes = "{api: 'pin'}", success = "#result")
    Mono<Boolean> verifyLater(boolean isRight) {
      return Mono.just(isRight);
    }

    @RateLimited(attributes = "{api: 'pin'}")
    boolean unstated() {
      return false;
    }

    @RateLimited(attributes = "{api: 'pin'}", success = "!#reslt")
    boolean misspelt() {
      return false;
    }
  }

  static class NoFallback {
    @RateLimited(fallback = "absent")
    void call() {}
  }

  static class Final {
    @RateLimited
    final void call() {}
  }
}
