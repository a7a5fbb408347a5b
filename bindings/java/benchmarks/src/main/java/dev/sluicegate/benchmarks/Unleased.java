package dev.sluicegate.benchmarks;

import dev.sluicegate.Limiter;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** A limit for each merchant, where every request goes to Redis. */
public class Unleased {
  /** A limiter without leases. */
  @State(Scope.Benchmark)
  public static class Asking {
    final Limiter limiter = Stores.sluicegate(Stores.MERCHANT_RULE).option("leases", false).build();

    /** Disconnects. */
    @TearDown
    public void close() {
      limiter.close();
    }
  }

  /** One check. */
  @Benchmark
  public void sluicegate(Asking on, Caller caller) {
    Stores.check(on.limiter, caller);
  }

  /** A bucket for each limit. */
  @Benchmark
  public void bucket4j(Stores.Bucket4j on, Caller caller) {
    caller.note(on.merchants.get(caller.next()).tryConsume(1));
  }
}
