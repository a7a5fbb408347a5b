package dev.sluicegate;

import dev.sluicegate.internal.Call;
import dev.sluicegate.internal.Engine;
import dev.sluicegate.internal.Frame;
import dev.sluicegate.internal.Settings;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/**
 * Decides requests by a set of rules. Make one for the application, and share it among threads.
 *
 * <pre>{@code
 * Limiter limiter = Limiter.builder().rulesFile("rules.yaml").store("redis://host").build();
 * if (limiter.check("merchant", merchant).isAllowed()) { ... }
 * }</pre>
 *
 * <p>In memory and on leased tokens a check does not wait. Otherwise it waits for one round trip to
 * the store. A malformed request throws {@link IllegalArgumentException}, and a call after {@link
 * #close} throws {@link IllegalStateException}.
 */
public final class Limiter implements AutoCloseable {
  private final Engine engine;

  private Limiter(Engine engine) {
    this.engine = engine;
  }

  /** Starts to describe a limiter. */
  public static Builder builder() {
    return new Builder();
  }

  /** Decides a request of cost 1 with one attribute, which is absent if its value is null. */
  public Decision check(String name, String value) {
    return engine.call(Frame.ofAttribute(name, value), Decision::new);
  }

  /** Decides a request of cost 1 with these attributes, whose names and values alternate. */
  public Decision check(String... namesAndValues) {
    int count = Request.requirePairs(namesAndValues).length;
    return engine.call(Frame.of(Call.CHECK_ATTRIBUTES, namesAndValues, count), Decision::new);
  }

  /** Decides a request of cost 1 with these attributes. */
  public Decision check(Map<String, ?> attributes) {
    return check(Request.of(attributes));
  }

  /** Decides a request. */
  public Decision check(Request request) {
    return engine.call(request.frame(Call.CHECK), Decision::new);
  }

  /** As {@link #check(String...)}, without blocking. */
  public CompletableFuture<Decision> checkAsync(String... namesAndValues) {
    return checkAsync(Request.of(namesAndValues));
  }

  /**
   * Decides a request without blocking. The future is complete at once if no store had to be asked.
   * If it is cancelled, the request stays charged and its ticket is abandoned.
   */
  public CompletableFuture<Decision> checkAsync(Request request) {
    return engine.callAsync(request.frame(Call.CHECK), Decision::new, it -> it.ticket().abandon());
  }

  /** Decides a request, and says what to answer an HTTP client. An error is part of that answer. */
  public HttpDecision checkHttp(Request request) {
    return engine.call(request.frame(Call.CHECK_HTTP), HttpDecision::new);
  }

  /** As {@link #checkHttp}, without blocking. */
  public CompletableFuture<HttpDecision> checkHttpAsync(Request request) {
    return engine.callAsync(
        request.frame(Call.CHECK_HTTP), HttpDecision::new, HttpDecision::abandon);
  }

  /**
   * Sets the final cost of the admitted request with this id. 0 refunds it whole, and a higher cost
   * is charged even over the limit. Settling it again at the same cost changes nothing.
   *
   * @throws SluicegateException if the id is unknown, was settled at another cost, or the store is
   *     unreachable
   */
  public void settle(String id, long cost) {
    engine.call(settlement(id, cost));
  }

  /** As {@link #settle}, without blocking. */
  public CompletableFuture<Void> settleAsync(String id, long cost) {
    return engine.callAsync(settlement(id, cost), reply -> null, nothing -> {});
  }

  private static Frame settlement(String id, long cost) {
    Objects.requireNonNull(id, "id");
    return Frame.of(Call.SETTLE).putText(id).putLong(Request.requireCost(cost));
  }

  /** Its health and counts. */
  public Status status() {
    return engine.call(Frame.of(Call.STATUS), Status::new);
  }

  /**
   * Hands leases back to the store, or saves usage. Closing it again does nothing.
   *
   * @throws SluicegateException if usage could not be saved
   */
  @Override
  public void close() {
    engine.call(Frame.of(Call.CLOSE));
  }

  /** Chooses a limiter's rules, store and clock. */
  public static final class Builder {
    private final List<String> options = new ArrayList<>();
    private ManualClock clock;

    private Builder() {}

    /** Takes the rules from a file, and follows its changes. */
    public Builder rulesFile(Path file) {
      return rulesFile(file.toString());
    }

    /** Takes the rules from a file, and follows its changes. */
    public Builder rulesFile(String file) {
      return option("rulesFile", file);
    }

    /** Takes the rules from a file or a {@code nacos://} or {@code apollo://} address, likewise. */
    public Builder rules(String source) {
      return option("rules", source);
    }

    /** The rules themselves. Beside a config centre, they stand in until it has given some. */
    public Builder rulesText(String yaml) {
      return option("rulesText", yaml);
    }

    /**
     * Where usage is kept, such as {@code redis://host}. The default is this process's memory. A
     * limiter without rules of its own follows the store's.
     */
    public Builder store(String address) {
      return option("store", address);
    }

    /** How long a check waits for a store that is silent. The default is 50 ms. */
    public Builder storeTimeout(Duration timeout) {
      return option("storeTimeout", timeout);
    }

    /** Sets any option in {@code docs/java.md}, to its value's {@code toString()}. */
    public Builder option(String name, Object value) {
      String text = Objects.requireNonNull(value, name).toString();
      options.add(Objects.requireNonNull(name, "name"));
      options.add(text);
      return this;
    }

    /** Sets an option for each system property {@code sluicegate.NAME}. */
    public Builder systemProperties() {
      options.addAll(Settings.fromSystemProperties());
      return this;
    }

    /** Takes time from this clock instead of the system's. */
    public Builder clock(ManualClock clock) {
      this.clock = Objects.requireNonNull(clock, "clock");
      return this;
    }

    /**
     * Starts the limiter. A store that is down does not stop it.
     *
     * @throws SluicegateException if an option or the rules cannot be used
     */
    public Limiter build() {
      return new Limiter(clock != null ? clock.open(options) : Engine.open(options, null));
    }
  }
}
