package dev.sluicegate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.testing.Server;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LimiterTest {
  private static final String ONE_EACH = "rules: [{name: user, per: [user], limit: 1/day}]";
  private static final String ONE_AT_ONCE = "rules: [{name: db, algorithm: concurrency, limit: 1}]";

  private static Limiter limiter(String rules) {
    return Limiter.builder().rulesText(rules).clock(new ManualClock()).build();
  }

  @Test
  void everyWayToCheckSharesOneBucket() {
    try (Limiter limiter = limiter("rules: [{name: user, per: [user], limit: 9/day}]")) {
      List<Decision> decisions =
          List.of(
              limiter.check("user", "7"),
              limiter.check("api", "pay", "user", "7"),
              limiter.check(Map.of("user", 7)),
              limiter.check(Request.of().with("user", 7L).cost(2)),
              limiter.checkAsync("user", "7").getNow(null),
              limiter.checkHttp(Request.of("user", "7")).decision());
      var remaining = decisions.stream().map(it -> it.remaining().getAsLong()).toList();
      assertEquals(List.of(8L, 7L, 6L, 4L, 3L, 2L), remaining);
      assertEquals(6, limiter.status().rules().get("user").allowed());
    }
  }

  @Test
  void distinctStringsAreDistinctKeys() {
    char[] alphabet = {0, 'a', '?', 0x7f, 0x80, 0xff, 0x7ff, 0x800, 0xd83c, 0xdf75, 0xfffd, 0xffff};
    var random = new Random(17);
    var seen = new HashSet<String>();
    try (Limiter limiter = limiter(ONE_EACH)) {
      for (int i = 0; i < 5000; i++) {
        var key = new StringBuilder("x".repeat(i % 50 == 0 ? 5000 : 0));
        random.ints(random.nextInt(4), 0, alphabet.length).forEach(it -> key.append(alphabet[it]));
        assertEquals(seen.add(key.toString()), limiter.check("user", key.toString()).isAllowed());
      }
    }
  }

  /** A thread's frame keeps the names of its last check, through whatever other calls come. */
  @Test
  void eachCheckHasItsOwnNames() {
    String[] names = {"user", "uses", "api", "名", "a", "b", "c", "d", "e", "f"};
    var random = new Random(18);
    var seen = new HashSet<String>();
    try (Limiter limiter = limiter(ONE_EACH)) {
      for (int i = 0; i < 3000; i++) {
        int first = random.nextInt(2);
        String[] attributes = new String[2 * (random.nextBoolean() ? 1 : 1 + random.nextInt(9))];
        String value = "v".repeat(i % 100 == 0 ? 8000 : random.nextInt(20)) + random.nextInt(50);
        Arrays.setAll(attributes, at -> at % 2 == 0 ? names[first + at / 2] : value);
        Decision decision =
            switch (random.nextInt(3)) {
              case 0 -> limiter.check(attributes[0], attributes[1]);
              case 1 -> limiter.check(attributes);
              default -> limiter.check(Request.of(attributes));
            };
        assertEquals(seen.add(first == 0 ? value : null), decision.isAllowed());
        if (i % 7 == 0) {
          assertEquals(seen.size(), limiter.status().allowed());
        }
      }
    }
  }

  @Test
  void nullIsAnAbsentValueAndAnErrorElsewhere() {
    try (Limiter limiter = limiter(ONE_EACH)) {
      assertTrue(limiter.check("user", null).isAllowed());
      assertFalse(limiter.check().isAllowed());
      assertThrows(NullPointerException.class, () -> limiter.check(null, "u1"));
      assertThrows(NullPointerException.class, () -> limiter.check("a", "b", null, "u1"));
      assertThrows(NullPointerException.class, () -> limiter.check((Request) null));
      assertThrows(NullPointerException.class, () -> Limiter.builder().store(null));
      assertThrows(IllegalArgumentException.class, () -> limiter.check("user"));
      assertThrows(IllegalArgumentException.class, () -> Request.of().cost(-1));
      assertThrows(
          IllegalArgumentException.class, () -> limiter.check("u", "x".repeat(30_000_000)));
      assertTrue(limiter.check("user", "u1").isAllowed());
    }
  }

  @Test
  void badSettingsAreNamed() {
    Map<String, Limiter.Builder> builders =
        Map.of(
            "needs rules", Limiter.builder(),
            "absent.yaml", Limiter.builder().rulesFile(Path.of("absent.yaml")),
            "limt", Limiter.builder().rulesText("rules: [{name: a, limt: 1/s}]"),
            "store", Limiter.builder().rulesText(ONE_EACH).store("mysql://127.0.0.1"),
            "no option is named", Limiter.builder().option("colour", "red"),
            "surrogate", Limiter.builder().rulesText(String.valueOf((char) 0xd83c)));
    builders.forEach(
        (expected, builder) -> {
          var failure = assertThrows(SluicegateException.class, builder::build);
          assertEquals(SluicegateException.Kind.CONFIG, failure.kind());
          assertTrue(failure.getMessage().contains(expected), failure.getMessage());
        });
  }

  @Test
  void closingUnderLoadGivesExceptionsAndNothingWorse() throws Exception {
    var threads = Executors.newFixedThreadPool(4);
    Limiter limiter = limiter("rules: [{name: db, algorithm: concurrency, limit: 100}]");
    final Decision outlives = limiter.check();
    var runs = new ArrayList<CompletableFuture<Void>>();
    Runnable load = () -> IntStream.generate(() -> 0).forEach(it -> limiter.check().close());
    IntStream.range(0, 4).forEach(it -> runs.add(CompletableFuture.runAsync(load, threads)));
    Server.waitUntil("load", () -> limiter.status().allowed() > 1000);
    limiter.close();
    limiter.close();
    for (var run : runs) {
      var failure = assertThrows(ExecutionException.class, run::get);
      assertInstanceOf(IllegalStateException.class, failure.getCause());
    }
    threads.shutdown();
    assertTrue(limiter.checkAsync().isCompletedExceptionally());
    assertEquals(503, limiter.checkHttp(Request.of()).status());
    outlives.close();
    assertEquals(Optional.of("db"), outlives.rule());
  }

  @Test
  void ticketEndsOnceAndIsFreedWhenCollected() throws Exception {
    try (Limiter limiter = limiter(ONE_AT_ONCE)) {
      Ticket ended;
      try (Decision first = limiter.check()) {
        ended = first.ticket();
        assertFalse(limiter.check().isAllowed());
      }
      try (Decision second = limiter.check()) {
        assertTrue(second.isAllowed());
        ended.fail();
        assertFalse(limiter.check().isAllowed());
      }
      assertTrue(limiter.check().isAllowed());
      Server.waitUntil("the cleaner", () -> afterCollection(limiter).isAllowed());
    }
  }

  private static Decision afterCollection(Limiter limiter) {
    System.gc();
    return limiter.check();
  }

  @Test
  void failureOutranksTheCloseThatFollows() {
    try (Limiter limiter =
        limiter("rules: [{name: b, breaker: {error_ratio: 50%, min_calls: 1}}]")) {
      try (Decision decision = limiter.check()) {
        decision.ticket().fail();
      }
      assertEquals(Optional.of(Reason.BREAKER_OPEN), limiter.check().reason());
    }
  }

  @Test
  void onlyStatedSuccessHandsAnAttemptBack() throws Exception {
    try (Limiter limiter = limiter("rules: [{name: pin, limit: 6/day, count: errors}]")) {
      for (int i = 0; i < 2; i++) {
        try (Decision right = limiter.check()) {
          right.ticket().succeed();
        }
        try (Decision unstated = limiter.check()) {
          assertTrue(unstated.isAllowed());
        }
        assertEquals("wrong", limiter.check().run(() -> "wrong"));
        assertThrows(
            NumberFormatException.class, () -> limiter.check().run(() -> Integer.valueOf("")));
      }
      assertThrows(IllegalStateException.class, () -> limiter.check().run(() -> "right"));
    }
  }

  @Test
  void httpHeadKeepsTheBytesThatWereSent() {
    String rules = "attributes: {user: {header: X-User}}\n" + ONE_EACH;
    String sent = new String("茶".getBytes(StandardCharsets.UTF_8), StandardCharsets.ISO_8859_1);
    try (Limiter limiter = limiter(rules)) {
      assertTrue(limiter.check("user", "茶").isAllowed());
      var head = new HttpHead("GET", "/").header("x-user", sent);
      HttpDecision denied = limiter.checkHttp(Request.of().http(head));
      assertEquals(429, denied.status());
      assertEquals("86400", denied.headers().get("retry-after"));
      HttpDecision bad = limiter.checkHttp(Request.of().http(head.header("X-User", "u2")));
      assertEquals(400, bad.status());
      assertThrows(IllegalArgumentException.class, bad::decision);
    }
  }

  @Test
  void editsAreFollowedAndBrokenOnesLogged(@TempDir Path directory) throws Exception {
    var lines = new CopyOnWriteArrayList<String>();
    Logger logger = Logger.getLogger("dev.sluicegate");
    logger.setFilter(line -> lines.add(line.getMessage()));
    Path file = Files.writeString(directory.resolve("rules.yaml"), "rules: []");
    try (Limiter limiter = Limiter.builder().rulesFile(file).build()) {
      Files.writeString(file, "rules: [{name: all, limit: 0/s}]");
      Server.waitUntil("the edit", () -> !limiter.check().isAllowed());
      Files.writeString(file, "rules: [{name: all, misspelt: 1}]");
      Server.waitUntil("the log", () -> lines.stream().anyMatch(it -> it.contains("misspelt")));
      Server.waitUntil("the status", () -> limiter.status().rulesError().isPresent());
    } finally {
      logger.setFilter(null);
    }
  }

  @Test
  void usageSurvivesInTheDataDirectory(@TempDir Path directory) {
    var builder = Limiter.builder().rulesText(ONE_EACH).option("dataDir", directory);
    for (boolean expected : new boolean[] {true, false}) {
      try (Limiter limiter = builder.storeTimeout(Duration.ofMillis(1500)).build()) {
        assertEquals(expected, limiter.check("user", "u1").isAllowed());
      }
    }
  }
}
