package dev.sluicegate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.testing.Server;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.io.TempDir;

@Tag("servers")
@Timeout(120)
class StoresTest {
  private static final String RULES =
      """
      rules:
        - {name: quota, match: {api: quota}, limit: 10/day, on_failure: deny}
        - {name: slot, match: {api: slot}, algorithm: concurrency, limit: 1, hold: 10min}
      """;

  private static Limiter.Builder on(Server store) {
    return Limiter.builder().store(store.url()).storeTimeout(Duration.ofSeconds(60));
  }

  private static long admitted(List<CompletableFuture<Decision>> checks) {
    return checks.stream().filter(check -> check.join().isAllowed()).count();
  }

  @Test
  void twoLimitersShareOneLimitOnRedis() throws Exception {
    try (Server redis = Server.redis();
        Limiter first = on(redis).rulesText(RULES).build();
        Limiter second = on(redis).rulesText(RULES).build()) {
      assertTrue(first.check(Request.of("api", "quota").cost(4)).isAllowed());
      var checks = Stream.generate(() -> second.checkAsync("api", "quota")).limit(200).toList();
      assertEquals(6, admitted(checks));
      assertEquals(Optional.of(Reason.LIMIT), first.check("api", "quota").reason());
    }
  }

  @Test
  void idIsReplayedAndSettledOnAnyNode() throws Exception {
    try (Server redis = Server.redis();
        Limiter first = on(redis).rulesText(RULES).build();
        Limiter second = on(redis).rulesText(RULES).build()) {
      Request order = Request.of("api", "quota").cost(8).id("order-1");
      assertFalse(first.check(order).isReplayed());
      assertTrue(second.check(order).isReplayed());
      second.settleAsync("order-1", 3).join();
      var conflict = assertThrows(SluicegateException.class, () -> first.settle("order-1", 0));
      assertEquals(SluicegateException.Kind.CONFLICT, conflict.kind());
      assertEquals(6, first.check("api", "quota").remaining().getAsLong());
    }
  }

  @Test
  void limiterWithoutRulesFollowsItsTokenServer(@TempDir Path directory) throws Exception {
    Path rules = Files.writeString(directory.resolve("rules.yaml"), RULES);
    try (Server server = Server.sluicegate("--rules", rules.toString());
        Limiter limiter = on(server).build()) {
      Server.waitUntil("its rules", () -> limiter.status().rules().size() == 2);
      var checks = Stream.generate(() -> limiter.checkAsync("api", "quota")).limit(20).toList();
      assertEquals(10, admitted(checks));
    }
  }

  @Test
  void rulesComeFromNacos() throws Exception {
    int port = Server.freePort();
    var command =
        List.of(
            "env",
            "RNACOS_SDK_HOST=127.0.0.1",
            "RNACOS_HTTP_PORT=" + port,
            "RNACOS_GRPC_PORT=" + Server.freePort(),
            "RNACOS_HTTP_CONSOLE_PORT=0",
            "RNACOS_DATA_DIR=data",
            "rnacos");
    try (Server nacos = new Server("nacos", port, command).ready()) {
      String form =
          "group=G&dataId=rules&content=" + URLEncoder.encode(RULES, StandardCharsets.UTF_8);
      HttpRequest publish =
          HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + "/nacos/v1/cs/configs"))
              .header("Content-Type", "application/x-www-form-urlencoded")
              .POST(HttpRequest.BodyPublishers.ofString(form))
              .build();
      HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
      var text = HttpResponse.BodyHandlers.ofString();
      Server.waitUntil("publishing", () -> http.send(publish, text).body().equals("true"));
      try (Limiter limiter = Limiter.builder().rules(nacos.url() + "/G/rules").build()) {
        Server.waitUntil("its rules", () -> limiter.status().rules().size() == 2);
        assertEquals(9, limiter.check("api", "quota").remaining().getAsLong());
      }
    }
  }

  @Test
  void deadStoreIsAnAnswerNotAnException() throws Exception {
    try (Server redis = Server.redis();
        Limiter limiter = Limiter.builder().store(redis.url()).rulesText(RULES).build()) {
      redis.stop();
      Decision decision = limiter.check("api", "quota");
      assertTrue(decision.isDegraded());
      assertEquals(Optional.of(Reason.STORE_UNAVAILABLE), decision.reason());
      Server.waitUntil("the status", () -> limiter.status().isDegraded());
    }
  }

  @Test
  void cancelledCheckFreesItsSlot() throws Exception {
    try (Server redis = Server.redis();
        Limiter limiter = on(redis).rulesText(RULES).build()) {
      redis.signal("STOP");
      CompletableFuture<Decision> check = limiter.checkAsync("api", "slot");
      assertTrue(check.cancel(false));
      redis.signal("CONT");
      Server.waitUntil("the answer", () -> limiter.status().allowed() == 1);
      Server.waitUntil("the slot", () -> limiter.check("api", "slot").isAllowed());
    }
  }

  @Test
  void continuationMayWaitForAnotherCheck() throws Exception {
    try (Server redis = Server.redis();
        Limiter limiter = on(redis).rulesText(RULES).build()) {
      redis.signal("STOP");
      var second =
          limiter
              .checkAsync("api", "quota")
              .thenApply(it -> limiter.checkAsync("api", "quota").join());
      redis.signal("CONT");
      assertEquals(8, second.join().remaining().getAsLong());
    }
  }

  /** If a waiting check pinned its carrier, only as many could start as there are carriers. */
  @Test
  @EnabledForJreRange(min = JRE.JAVA_21)
  void waitingCheckDoesNotPinVirtualThread() throws Exception {
    var threads =
        (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
    var started = new AtomicInteger();
    try (Server redis = Server.redis();
        Limiter limiter = on(redis).rulesText(RULES).build()) {
      redis.signal("STOP");
      var checks =
          Stream.generate(
                  () ->
                      CompletableFuture.supplyAsync(
                          () -> limiter.check("api", "quota", "n", "" + started.incrementAndGet()),
                          threads))
              .limit(500)
              .toList();
      Server.waitUntil("every check to start", () -> started.get() == checks.size());
      assertFalse(checks.stream().anyMatch(CompletableFuture::isDone));
      redis.signal("CONT");
      assertEquals(10, admitted(checks));
    }
  }
}
