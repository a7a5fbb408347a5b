package dev.sluicegate.benchmarks;

import dev.sluicegate.Limiter;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;

/** A total and a limit for each merchant, on a shared store. */
@Fork(1)
@Warmup(iterations = 4, time = 1)
@Measurement(iterations = 10, time = 500, timeUnit = TimeUnit.MILLISECONDS)
public class Shared {
  /** A limiter with the default of leases. */
  @State(Scope.Benchmark)
  public static class Leased {
    final Limiter limiter =
        Stores.sluicegate(Stores.TOTAL_RULE + "," + Stores.MERCHANT_RULE).build();

    /** Disconnects. */
    @TearDown
    public void close() {
      limiter.close();
    }
  }

  /** One check. A node's shares of a rule come in its first seconds. */
  @Warmup(iterations = 10, time = 1)
  @Benchmark
  public void sluicegate(Leased on, Caller caller) {
    Stores.check(on.limiter, caller);
  }

  /** A token for each limit. Both its client's JVM and its server's must be warm. */
  @Warmup(iterations = 12, time = 1)
  @Benchmark
  public void sentinel(SentinelCluster on, Caller caller) {
    caller.note(on.admits(caller.next()));
  }

  /** A bucket for each limit. */
  @Benchmark
  public void bucket4j(Stores.Bucket4j on, Caller caller) {
    caller.note(on.merchants.get(caller.next()).tryConsume(1) && on.total.tryConsume(1));
  }

  /** A rate limiter for each limit. */
  @Benchmark
  public void redisson(Stores.Redisson on, Caller caller) {
    caller.note(on.merchants.get(caller.next()).tryAcquire() && on.total.tryAcquire());
  }
}
