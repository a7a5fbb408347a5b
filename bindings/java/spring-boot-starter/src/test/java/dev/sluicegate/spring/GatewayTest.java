package dev.sluicegate.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import dev.sluicegate.testing.Server;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.web.embedded.netty.NettyReactiveWebServerFactory;
import org.springframework.context.annotation.Bean;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.web.server.WebFilter;
import reactor.core.publisher.Mono;
import reactor.netty.http.server.HttpServer;

@Tag("servers")
@Timeout(120)
class GatewayTest {
  private static final AtomicInteger ARRIVED = new AtomicInteger();

  /** If a check blocked its event loop, only as many requests could arrive as there are loops. */
  @Test
  void routeIsLimitedWithoutBlockingEventLoop() throws Exception {
    var loopback = HttpServer.create().host("127.0.0.1").port(0);
    var backend = loopback.handle((in, out) -> out.sendString(Mono.just("routed"))).bindNow();
    String route = "--spring.cloud.gateway.server.webflux.routes[0].";
    try (Server redis = Server.redis();
        var gateway =
            Applications.builder(
                    WebApplicationType.REACTIVE, Gateway.class, NettyReactiveWebServerFactory.class)
                .run(
                    "--spring.cloud.gateway.server.webflux.enabled=true",
                    route + "id=plain",
                    route + "uri=http://127.0.0.1:" + backend.port(),
                    route + "predicates[0]=Path=/plain",
                    "--sluicegate.store=" + redis.url(),
                    "--sluicegate.store-timeout=60s")) {
      redis.signal("STOP");
      int count = 4 * Runtime.getRuntime().availableProcessors() + 8;
      var requests =
          Stream.generate(() -> Applications.send(gateway, "/plain", "X-Merchant", "m1"))
              .limit(count)
              .toList();
      Server.waitUntil("every request to arrive", () -> ARRIVED.get() == count);
      assertFalse(requests.stream().anyMatch(CompletableFuture::isDone));
      redis.signal("CONT");
      var served =
          requests.stream().map(CompletableFuture::join).filter(it -> it.statusCode() != 429);
      assertEquals(
          List.of("routed of 2", "routed of 2"),
          served
              .map(it -> it.body() + " of " + it.headers().firstValue("X-RateLimit-Limit").get())
              .toList());
    } finally {
      backend.disposeNow();
    }
  }

  @EnableAutoConfiguration
  static class Gateway {
    @Bean
    @Order(Ordered.HIGHEST_PRECEDENCE)
    WebFilter arrivals() {
      return (exchange, chain) -> chain.filter(exchange).doFirst(ARRIVED::incrementAndGet);
    }
  }
}
