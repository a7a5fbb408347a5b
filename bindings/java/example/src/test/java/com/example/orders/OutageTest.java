package com.example.orders;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.testing.Server;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Three instances and a Rust node keep to one limit before, during and after Redis's outage. */
class OutageTest {
  /** The rule {@code orders}, whose burst is as large. */
  private static final int PER_SECOND = 8;

  private static final int PHASE_SECONDS = 2;

  /**
   * Each node is pressed until it has denied this many, so that nodes that did not share would pass
   * the bound.
   */
  private static final int DENIALS_MIN = 5;

  /** Long enough that a busy machine is not taken for an outage. */
  private static final String TIMEOUT = "900ms";

  private final HttpClient http =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private final List<Server> servers = new ArrayList<>();
  private final List<Server> instances = new ArrayList<>();
  private final List<HttpRequest> orders = new ArrayList<>();

  @Test
  @Timeout(300)
  void fleetKeepsOneLimitThroughOutage() throws Exception {
    Server redis = Server.redis();
    servers.add(redis);
    for (int i = 0; i < 3; i++) {
      startInstance(redis);
    }
    startRustNode(redis);
    for (Server server : servers) {
      server.ready();
    }
    for (HttpRequest order : orders) {
      assertEquals(200, send(order).statusCode());
    }
    waitUntilAllSay("\"degraded\":false,\"fleetSize\":4");
    overload();

    redis.stop();
    waitUntilAllSay("\"degraded\":true");
    List<Integer> alone = overload();
    assertTrue(alone.stream().allMatch(admitted -> admitted > 0), "each has its share: " + alone);

    redis.restart();
    waitUntilAllSay("\"degraded\":false,\"fleetSize\":4");
    overload();

    instances.remove(0).stop();
    waitUntilAllSay("\"fleetSize\":3");
  }

  /** Loads every node at once, holds the sum to the limit, and returns what each admitted. */
  private List<Integer> overload() throws Exception {
    long started = System.nanoTime();
    var threads = Executors.newCachedThreadPool();
    var loads = orders.stream().<Callable<Integer>>map(it -> () -> load(it, started)).toList();
    var admitted = new ArrayList<Integer>();
    for (var load : threads.invokeAll(loads)) {
      admitted.add(load.get());
    }
    threads.shutdown();
    double seconds = (System.nanoTime() - started) / 1e9;
    int sum = admitted.stream().mapToInt(Integer::intValue).sum();
    String seen = admitted + " in " + seconds + " s";
    System.out.println("admitted " + seen);
    assertTrue(sum <= PER_SECOND + PER_SECOND * seconds, "over the limit: " + seen);
    assertTrue(sum >= PER_SECOND * PHASE_SECONDS / 2, "far under the limit: " + seen);
    return admitted;
  }

  private int load(HttpRequest order, long started) throws Exception {
    int admitted = 0;
    int denied = 0;
    while (denied < DENIALS_MIN || System.nanoTime() - started < PHASE_SECONDS * 1e9) {
      HttpResponse<String> response = send(order);
      assertTrue(List.of(200, 429).contains(response.statusCode()), response.body());
      admitted += response.statusCode() == 200 ? 1 : 0;
      denied += response.statusCode() == 429 ? 1 : 0;
      Thread.sleep(10);
    }
    return admitted;
  }

  private void startInstance(Server redis) throws Exception {
    int port = Server.freePort();
    List<String> command =
        Server.java("-jar", absolute("target/orders.jar"), "--server.port=" + port);
    command.addAll(
        List.of("--sluicegate.store=" + redis.url(), "--sluicegate.store-timeout=" + TIMEOUT));
    Server instance = new Server("http", port, command);
    servers.add(instance);
    instances.add(instance);
    orders.add(post(instance, "/orders", "{\"merchant\": \"m1\", \"items\": 2}"));
  }

  private void startRustNode(Server redis) throws Exception {
    int port = Server.freePort();
    var command = new ArrayList<>(List.of(System.getProperty("test.sluicegate", "sluicegate")));
    command.addAll(List.of("serve", "--rules", absolute("src/main/resources/rules.yaml")));
    command.addAll(
        List.of("--http", "127.0.0.1:" + port, "--resp", "127.0.0.1:" + Server.freePort()));
    command.addAll(List.of("--store", redis.url(), "--store-timeout", TIMEOUT));
    Server node = new Server("http", port, command);
    servers.add(node);
    orders.add(post(node, "/v1/check", "{\"attributes\": {\"path\": \"/orders\"}}"));
  }

  private void waitUntilAllSay(String detail) throws Exception {
    for (Server instance : instances) {
      var health = HttpRequest.newBuilder(URI.create(instance.url() + "/actuator/health")).build();
      Server.waitUntil(detail, () -> send(health).body().contains(detail));
      assertEquals(200, send(health).statusCode());
    }
  }

  private static HttpRequest post(Server server, String path, String json) {
    return HttpRequest.newBuilder(URI.create(server.url() + path))
        .header("Content-Type", "application/json")
        .POST(HttpRequest.BodyPublishers.ofString(json))
        .build();
  }

  private HttpResponse<String> send(HttpRequest request) throws Exception {
    return http.send(request, HttpResponse.BodyHandlers.ofString());
  }

  private static String absolute(String path) {
    return Path.of(path).toAbsolutePath().toString();
  }

  @AfterEach
  void stop() throws Exception {
    for (Server server : servers) {
      server.close();
    }
  }
}
