package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import dev.sluicegate.Status;
import dev.sluicegate.Status.RuleCounts;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.ToDoubleFunction;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** The engine's own counts as Micrometer's meters, so that a check pays nothing for them. */
final class LimiterMetrics implements MeterBinder, AutoCloseable {
  /** The meters of one scrape share a status, since its cost grows with the rules. */
  private static final long STATUS_LIFE_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

  private static final long NEW_RULES_EVERY_SECONDS = 5;

  private final Limiter limiter;
  private final ScheduledExecutorService newRules;

  /** A rule that has been removed keeps its last counts. */
  private final Map<String, RuleCounts> counts = new HashMap<>();

  private Status status;
  private long readAt;

  LimiterMetrics(Limiter limiter) {
    this.limiter = limiter;
    var threads = new CustomizableThreadFactory("sluicegate-metrics-");
    threads.setDaemon(true);
    newRules = Executors.newSingleThreadScheduledExecutor(threads);
  }

  @Override
  public void bindTo(MeterRegistry registry) {
    count(registry, "decisions", it -> it.status().allowed(), "result", "allowed");
    count(registry, "decisions", it -> it.status().denied(), "result", "denied");
    count(registry, "store.round.trips", it -> it.status().roundTrips());
    Gauge.builder("sluicegate.store.degraded", () -> status().isDegraded() ? 1 : 0)
        .register(registry);
    Gauge.builder("sluicegate.fleet.size", () -> status().fleetSize()).register(registry);
    Set<String> bound = new HashSet<>();
    Runnable bindRules =
        () ->
            status().rules().keySet().stream().filter(bound::add).forEach(it -> bind(registry, it));
    bindRules.run();
    newRules.scheduleWithFixedDelay(
        bindRules, NEW_RULES_EVERY_SECONDS, NEW_RULES_EVERY_SECONDS, TimeUnit.SECONDS);
  }

  private void bind(MeterRegistry registry, String rule) {
    Map<String, ToDoubleFunction<LimiterMetrics>> results =
        Map.of(
            "allowed", it -> it.counts(rule).allowed(),
            "denied", it -> it.counts(rule).denied(),
            "shadow-denied", it -> it.counts(rule).shadowDenied());
    results.forEach(
        (result, read) -> count(registry, "rule.requests", read, "rule", rule, "result", result));
  }

  private void count(
      MeterRegistry registry, String name, ToDoubleFunction<LimiterMetrics> read, String... tags) {
    FunctionCounter.builder("sluicegate." + name, this, read).tags(tags).register(registry);
  }

  private synchronized RuleCounts counts(String rule) {
    status();
    return counts.get(rule);
  }

  private synchronized Status status() {
    if (status == null
        || !newRules.isShutdown() && System.nanoTime() - readAt > STATUS_LIFE_NANOS) {
      status = limiter.status();
      counts.putAll(status.rules());
      readAt = System.nanoTime();
    }
    return status;
  }

  /** A registry that publishes after this gets the last counts, as the limiter closes next. */
  @Override
  public synchronized void close() {
    status();
    newRules.shutdownNow();
  }
}
