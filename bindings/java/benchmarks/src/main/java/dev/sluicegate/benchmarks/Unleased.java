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

/** A limit for each merchant, where every request goes to Redis. */
@Fork(1)
@Warmup(iterations = 4, time = 1)
@Measurement(iterations = 10, time = 500, timeUnit = TimeUnit.MILLISECONDS)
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
