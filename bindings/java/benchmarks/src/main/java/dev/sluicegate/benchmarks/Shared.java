package dev.sluicegate.benchmarks;

import dev.sluicegate.Limiter;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** A total and a limit for each merchant, on a shared store. */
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

  /** One check. */
  @Benchmark
  public void sluicegate(Leased on, Caller caller) {
    Stores.check(on.limiter, caller);
  }

  /** A token for each limit. */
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
