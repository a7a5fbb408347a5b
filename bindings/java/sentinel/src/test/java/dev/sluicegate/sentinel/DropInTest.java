package dev.sluicegate.sentinel;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.sluicegate.Limiter;
import dev.sluicegate.testing.Server;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Sentinel's client is a singleton, so each application has a JVM of its own. */
@Tag("servers")
@Timeout(180)
class DropInTest {
  private static final int PER_CLIENT = 0;
  private static final int GLOBAL = 1;

  @TempDir Path directory;

  private enum ClassPath {
    DEFAULT_CLIENT_FIRST,
    DEFAULT_CLIENT_LAST,
    SENTINEL_CORE_ALONE
  }

  @Test
  void applicationsOwnRulesHoldAcrossRedisWhateverTheClassPath() throws Exception {
    try (Server redis = Server.redis();
        var first = new Instance(ClassPath.DEFAULT_CLIENT_FIRST, redis);
        var second = new Instance(ClassPath.DEFAULT_CLIENT_LAST, redis);
        var third = new Instance(ClassPath.SENTINEL_CORE_ALONE, redis)) {
      var admitted = new ArrayList<String>();
      for (Instance instance : List.of(first, second, third)) {
        instance.ask("rule 9 " + GLOBAL);
        admitted.add(instance.ask("orders 4"));
        assertEquals("SluicegateTokenClient", instance.ask("client"));
      }
      assertEquals(List.of("4", "4", "1"), admitted);

      third.ask("rule 18 " + GLOBAL);
      Server.waitUntil("the edit", () -> third.ask("orders 1").equals("1"));
      assertEquals("8", third.ask("orders 20"));

      first.ask("coupon-rule");
      second.ask("coupon-rule");
      assertEquals("2", first.ask("coupons 5 u1"));
      assertEquals("0", second.ask("coupons 5 u1"));
      assertEquals("4", second.ask("coupons 5 v\"ip"));
      assertEquals("3", second.ask("coupons-of-double 1e7"));
      assertEquals("5", second.ask("coupons-of-object"), "left to Sentinel, which lets it pass");
    }
  }

  @Test
  void rulesPushedLaterOutrankTheApplications() throws Exception {
    String blocking = "rules: [{name: blocked, match: {flow_id: 101}, limit: 0/s}]";
    try (Server redis = Server.redis();
        var instance = new Instance(ClassPath.SENTINEL_CORE_ALONE, redis)) {
      instance.ask("rule 3600000 " + GLOBAL);
      assertEquals("2", instance.ask("orders 2"));
      var sharing =
          Limiter.builder().store(redis.url()).rulesText(blocking).option("share-rules", true);
      try (Limiter operator = sharing.build()) {
        Server.waitUntil("the store's rules", () -> instance.ask("orders 1").equals("0"));
      }
    }
  }

  @Test
  void thresholdForEachClientGrowsWithTheFleet() throws Exception {
    try (Server redis = Server.redis();
        var first = new Instance(ClassPath.SENTINEL_CORE_ALONE, redis);
        var second = new Instance(ClassPath.SENTINEL_CORE_ALONE, redis)) {
      first.ask("rule 9 " + PER_CLIENT);
      assertEquals("9", first.ask("orders 30"));
      second.ask("orders 1");
      Server.waitUntil("the second client", () -> first.ask("orders 1").equals("1"));
      assertEquals("8", first.ask("orders 30"));
    }
  }

  @Test
  void tokenServersRulesOutrankTheApplicationsAndOutliveOneServer() throws Exception {
    String rules =
        "rules: [{name: orders, match: {flow_id: 101}, limit: 2000/day, on_failure: deny}]";
    String file = Files.writeString(directory.resolve("rules.yaml"), rules).toString();
    try (Server redis = Server.redis();
        Server one =
            Server.sluicegate("--rules", file, "--store", redis.url(), "--store-timeout", "5s");
        Server other =
            Server.sluicegate("--rules", file, "--store", redis.url(), "--store-timeout", "5s");
        var instance =
            new Instance(
                ClassPath.DEFAULT_CLIENT_FIRST, one.url() + ",127.0.0.1:" + other.port())) {
      instance.ask("rule 3600000 " + GLOBAL);
      assertEquals("2", instance.ask("orders 2"));
      one.stop();
      Server.waitUntil("the other server", () -> instance.ask("orders 1").equals("1"));
      assertEquals("2", instance.ask("orders 10"));
    }
  }

  @Test
  void sentinelsLocalRuleDecidesUntilTheStoreHasAnswered() throws Exception {
    try (Server redis = Server.redis()) {
      redis.stop();
      try (var instance = new Instance(ClassPath.SENTINEL_CORE_ALONE, redis)) {
        instance.ask("rule 3600000 " + GLOBAL);
        assertEquals("4", instance.ask("orders 4"));
        instance.ask("rule 9 " + GLOBAL);
        assertEquals("0", instance.ask("orders 4"), "its second has no room for an order");
      }
    }
  }

  @Test
  void withoutThePropertySentinelKeepsItsOwnClient() throws Exception {
    try (var instance = new Instance(ClassPath.DEFAULT_CLIENT_LAST, (String) null)) {
      assertEquals("1", instance.ask("orders 1"));
      assertEquals("DefaultClusterTokenClient", instance.ask("client"));
    }
  }

  private final class Instance implements AutoCloseable {
    private final Process process;
    private final PrintWriter input;
    private final BufferedReader output;

    Instance(ClassPath classPath, Server store) throws IOException {
      this(classPath, store.url());
    }

    Instance(ClassPath classPath, String store) throws IOException {
      String all = System.getProperty("java.class.path");
      var entries = new ArrayList<>(List.of(all.split(File.pathSeparator)));
      if (classPath == ClassPath.DEFAULT_CLIENT_FIRST) {
        Collections.reverse(entries);
      } else if (classPath == ClassPath.SENTINEL_CORE_ALONE) {
        entries.removeIf(jar -> jar.matches(".*sentinel-(cluster|parameter).*\\.jar"));
      }
      List<String> command = Server.java("-cp", String.join(File.pathSeparator, entries));
      command.addAll(List.of("-Dproject.name=shop", "-Dcsp.sentinel.log.dir=" + directory));
      if (store != null) {
        command.addAll(List.of("-Dsluicegate.store=" + store, "-Dsluicegate.store-timeout=5s"));
      }
      command.add(Application.class.getName());
      process = new ProcessBuilder(command).redirectErrorStream(true).start();
      input = new PrintWriter(process.outputWriter(), true);
      output = process.inputReader();
    }

    String ask(String command) throws IOException {
      input.println(command);
      for (String line; (line = output.readLine()) != null; System.out.println(line)) {
        if (line.startsWith("= ")) {
          return line.substring(2);
        }
      }
      throw new AssertionError("the application ended at: " + command);
    }

    @Override
    public void close() {
      process.destroyForcibly().onExit().join();
    }
  }
}
