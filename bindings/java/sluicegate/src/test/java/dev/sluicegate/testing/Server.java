package dev.sluicegate.testing;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/** A real server on loopback, which stops when it is closed. */
public final class Server implements AutoCloseable {
  private static final long PATIENCE_SECONDS = 90;

  private final int port;
  private final String scheme;
  private final List<String> command;
  private final Path directory = Files.createTempDirectory("sluicegate-test");
  private Process process;

  /** Starts a command that will listen on this port, without waiting for it to. */
  public Server(String scheme, int port, List<String> command) throws IOException {
    this.scheme = scheme;
    this.port = port;
    this.command = command;
    launch();
  }

  /** A Redis that saves its data when it is stopped. */
  public static Server redis() throws Exception {
    int port = freePort();
    var command = List.of("redis-server", "--bind", "127.0.0.1", "--port", "" + port);
    return new Server("redis", port, command).ready();
  }

  /** A sluicegate server, whose address is that of its RESP port. */
  public static Server sluicegate(String... options) throws Exception {
    int port = freePort();
    var command = new ArrayList<>(List.of(System.getProperty("test.sluicegate", "sluicegate")));
    command.addAll(List.of("serve", "--resp", "127.0.0.1:" + port));
    command.addAll(List.of("--http", "127.0.0.1:" + freePort()));
    command.addAll(List.of(options));
    return new Server("sluicegate", port, command).ready();
  }

  /** The command of this JVM, with options for a short life. */
  public static List<String> java(String... arguments) {
    var command = new ArrayList<>(List.of(System.getProperty("java.home") + "/bin/java"));
    command.addAll(List.of("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"));
    command.addAll(List.of(arguments));
    return command;
  }

  /** A free port below those that the kernel hands to outgoing connections. */
  public static int freePort() {
    while (true) {
      int port = ThreadLocalRandom.current().nextInt(10_240, 32_000);
      try (var socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
        return port;
      } catch (IOException taken) {
        continue;
      }
    }
  }

  /** Polls until {@code holds}, for a generous time. */
  public static void waitUntil(String what, Callable<Boolean> holds) throws Exception {
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
    while (!holds.call()) {
      if (System.nanoTime() > deadline) {
        throw new AssertionError("gave up waiting for " + what);
      }
      Thread.sleep(20);
    }
  }

  private void launch() throws IOException {
    var builder = new ProcessBuilder(command).directory(directory.toFile());
    process = builder.redirectErrorStream(true).redirectOutput(log().toFile()).start();
  }

  private Path log() {
    return directory.resolve("log");
  }

  /** Waits until it listens. */
  public Server ready() throws Exception {
    waitUntil(command + " to listen", this::listens);
    return this;
  }

  private boolean listens() throws IOException {
    if (!process.isAlive()) {
      throw new AssertionError(command + " ended: " + Files.readString(log()));
    }
    try (var socket = new Socket("127.0.0.1", port)) {
      return true;
    } catch (IOException notYet) {
      return false;
    }
  }

  /** Its port. */
  public int port() {
    return port;
  }

  /** Its address. */
  public String url() {
    return scheme + "://127.0.0.1:" + port;
  }

  /** Sends it a signal, such as {@code STOP} or {@code CONT}. */
  public void signal(String name) throws Exception {
    if (new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid()).start().waitFor()
        != 0) {
      throw new AssertionError("could not send " + name + " to " + command);
    }
  }

  /** Asks it to stop, and waits until it has. */
  public void stop() {
    process.destroy();
    process.onExit().orTimeout(PATIENCE_SECONDS, TimeUnit.SECONDS).join();
  }

  /** Starts it again after {@link #stop}, with its data. */
  public void restart() throws Exception {
    launch();
    ready();
  }

  @Override
  public void close() throws IOException {
    process.destroyForcibly().onExit().join();
    try (var files = Files.walk(directory)) {
      for (Path file : files.sorted((a, b) -> b.compareTo(a)).toList()) {
        Files.delete(file);
      }
    }
  }
}
