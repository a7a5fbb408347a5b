package dev.sluicegate.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.Limiter;
import dev.sluicegate.ManualClock;
import dev.sluicegate.testing.Server;
import io.micrometer.core.instrument.MeterRegistry;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Import;
import org.springframework.http.HttpStatus;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.ModelAttribute;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** What a client sees, on either web stack. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@Timeout(120)
abstract class WebContract {
  ConfigurableApplicationContext application;

  abstract SpringApplicationBuilder builder();

  @BeforeAll
  void start() {
    application = builder().sources(Shop.class).run();
  }

  @AfterAll
  void stop() {
    application.close();
  }

  HttpResponse<String> get(String path, String... headers) {
    return Applications.send(application, path, headers).join();
  }

  List<Integer> statuses(String... paths) {
    return Stream.of(paths).map(path -> get(path).statusCode()).toList();
  }

  @Test
  void requestOverTheLimitGets429WithHeadersAndIsCounted() throws Exception {
    HttpResponse<String> first = get("/plain", "X-Merchant", "m1");
    assertEquals("plain", first.body());
    assertEquals(List.of("\"plain\";r=1;t=43200"), first.headers().allValues("RateLimit"));
    assertEquals(200, get("/%70lain?page=2", "X-Merchant", "m1").statusCode());
    HttpResponse<String> denied = get("/plain", "X-Merchant", "m1");
    assertEquals(429, denied.statusCode());
    assertEquals(List.of("43200"), denied.headers().allValues("Retry-After"));
    assertEquals(List.of("application/json"), denied.headers().allValues("Content-Type"));
    assertTrue(denied.body().startsWith("{\"allowed\":false,\"reason\":\"limit\""), denied.body());

    assertEquals(200, get("/plain", "X-Merchant", "m2").statusCode());
    assertEquals(
        200, get("/plain", "X-Merchant", "m1", "X-Forwarded-For", "192.0.2.1").statusCode());
    assertEquals(400, get("/plain", "X-Merchant", "m3", "X-Merchant", "m4").statusCode());

    var meters = application.getBean(MeterRegistry.class).get("sluicegate.rule.requests");
    var denials = meters.tags("rule", "plain", "result", "denied").functionCounter();
    Server.waitUntil("the meter", () -> denials.count() == 1);
  }

  @Test
  void healthIsNeverLimited() {
    HttpResponse<String> health = get("/actuator/health");
    assertTrue(health.body().contains("\"sluicegate\":{\"status\":\"UP\""), health.body());
    assertEquals(429, get("/actuator/health/../info").statusCode());
  }

  @Test
  void slotIsHeldUntilTheResponseEnds() throws Exception {
    Shop shop = application.getBean(Shop.class);
    final var held = Applications.send(application, "/slow");
    shop.entered().join();
    assertEquals(429, get("/slow").statusCode());
    shop.released().complete("done");
    assertEquals("done", held.join().body());
    Server.waitUntil("the slot", () -> get("/slow").statusCode() == 200);
  }

  @Test
  void onlyTheServersFaultsOpenBreaker() throws Exception {
    assertEquals(List.of(404, 404, 501), statuses("/status/no/such", "/status/404", "/status/501"));
    assertEquals(List.of(503, 500), statuses("/status/503", "/status/0"));
    Limiter limiter = application.getBean(Limiter.class);
    var peek = dev.sluicegate.Request.of("path", "/status/200").cost(0);
    Server.waitUntil("the breaker", () -> !limiter.check(peek).isAllowed());
    assertTrue(get("/status/200").body().contains("breaker-open"));
  }

  @Test
  void admittedRequestWaitsItsTurn() {
    assertEquals(List.of(200, 200), statuses("/queue", "/queue"));
    long started = System.nanoTime();
    assertEquals(200, get("/queue").statusCode());
    assertTrue(System.nanoTime() - started >= 500_000_000, "the third turn is at half a second");
  }

  @Test
  void annotatedHandlerIsChargedOnceWithItsRequest() throws Exception {
    HttpResponse<String> first = get("/orders/u1?items=3");
    assertEquals(List.of("2"), first.headers().allValues("X-RateLimit-Remaining"));
    HttpResponse<String> denied = get("/orders/u1?items=3");
    assertEquals(429, denied.statusCode());
    assertEquals(List.of("17280"), denied.headers().allValues("Retry-After"));
    assertEquals(List.of(200, 200), statuses("/orders/u1?items=2", "/orders/u2?items=5"));
    Limiter limiter = application.getBean(Limiter.class);
    assertEquals(3, limiter.status().rules().get("orders").allowed());

    assertEquals(400, get("/orders/u3?items=many").statusCode());
    assertEquals(4, limiter.status().rules().get("orders").allowed());
  }

  @Test
  void requestTurnedAwayBeforeItsHandlerIsLimitedToo() {
    assertEquals("wrong password", get("/account?page=1", "Password", "guess").body());
    assertEquals(List.of(400, 200, 429), statuses("/account", "/account?page=1", "/account"));
    HttpResponse<String> wrong = get("/account?page=1", "Password", "guess");
    HttpResponse<String> right = get("/account?page=1");
    assertEquals(List.of(429, 429), List.of(wrong.statusCode(), right.statusCode()));
    assertEquals(right.body(), wrong.body());
    assertEquals(List.of("28800"), wrong.headers().allValues("Retry-After"));
  }

  @Test
  void plainHandlerIsLimitedOffTheEventLoop() {
    assertEquals("may block", get("/search/u1").body());
    HttpResponse<String> denied = get("/search/u1");
    assertEquals(429, denied.statusCode());
    assertEquals(List.of("86400"), denied.headers().allValues("Retry-After"));
  }

  @Test
  void plainHandlerIsChargedOnceWithItsRequest() {
    assertEquals(List.of(201, 201, 429), statuses("/suggest/u1", "/suggest/u2", "/suggest/u2"));
  }

  @RestController
  @EnableAutoConfiguration
  @Import(ManualClock.class)
  static class Shop {
    private final CompletableFuture<Void> entered = new CompletableFuture<>();
    private final CompletableFuture<String> released = new CompletableFuture<>();

    CompletableFuture<Void> entered() {
      return entered;
    }

    CompletableFuture<String> released() {
      return released;
    }

    @GetMapping({"/plain", "/queue"})
    String plain() {
      return "plain";
    }

    @GetMapping("/slow")
    CompletableFuture<String> slow() {
      entered.complete(null);
      return released;
    }

    @GetMapping("/status/{code}")
    ResponseEntity<String> status(@PathVariable int code) {
      return switch (code) {
        case 0 -> throw new IllegalStateException("broken");
        case 404 -> throw new ResponseStatusException(HttpStatus.NOT_FOUND);
        default -> new ResponseEntity<>(HttpStatusCode.valueOf(code));
      };
    }

    @GetMapping("/orders/{user}")
    @RateLimited(attributes = "{user: #user}", cost = "#items")
    Mono<String> order(@PathVariable String user, @RequestParam int items) {
      return Mono.just("ordered");
    }

    @ModelAttribute
    void authenticate(@RequestHeader(name = "Password", required = false) String guess) {
      if (guess != null) {
        throw new SecurityException("wrong password");
      }
    }

    @ExceptionHandler
    ResponseEntity<String> unauthorized(SecurityException failure) {
      return ResponseEntity.status(HttpStatus.UNAUTHORIZED).body(failure.getMessage());
    }

    @GetMapping("/account")
    @RateLimited
    Mono<String> account(@RequestParam int page) {
      return Mono.just("account");
    }

    @GetMapping("/suggest/{user}")
    @ResponseStatus(HttpStatus.CREATED)
    @RateLimited(attributes = "{user: #user}")
    String suggest(@PathVariable String user) {
      return "tea";
    }

    @GetMapping("/search/{user}")
    @RateLimited(attributes = "{user: #user}")
    String search(@PathVariable String user) {
      return Schedulers.isInNonBlockingThread() ? "on an event loop" : "may block";
    }
  }
}
