package dev.sluicegate.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cloud.gateway.config.GatewayClassPathWarningAutoConfiguration;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import reactor.core.publisher.Mono;

/** A limited method that is called while an HTTP request is served. */
class NestedCallTest {
  @Test
  void ruleThatReadsNothingOfTheCallCountsOnlyItsRequest() {
    for (var type : List.of(WebApplicationType.SERVLET, WebApplicationType.REACTIVE)) {
      var builder = Applications.builder(type, Checkout.class, Bank.class);
      try (var shop = builder.run("--sluicegate.rules=classpath:nested.yaml")) {
        var statuses =
            Stream.of("m1", "m2", "m3", "m4")
                .map(it -> Applications.send(shop, "/", "X-Merchant", it).join().statusCode());
        assertEquals(List.of(200, 200, 200, 429), statuses.toList(), type.name());
      }
    }
  }

  static class Bank {
    @RateLimited
    Mono<String> charge() {
      return Mono.just("charged");
    }
  }

  @RestController
  @EnableAutoConfiguration(exclude = GatewayClassPathWarningAutoConfiguration.class)
  record Checkout(Bank bank) {
    @GetMapping("/")
    Mono<String> checkout() {
      return bank.charge();
    }
  }
}
