package dev.sluicegate.benchmarks;

import java.util.Arrays;
import java.util.Random;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.AuxCounters;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.infra.ThreadParams;

/** One thread's requests, from 10,000 merchants whose shares follow Zipf's law. */
@State(Scope.Thread)
@AuxCounters
public class Caller {
  static final String[] MERCHANTS =
      IntStream.range(0, 10_000).mapToObj(number -> "m-" + number).toArray(String[]::new);

  /** Each merchant's limit, which like the total is never reached, so that all do the same work. */
  static final int MERCHANT_PER_SECOND = 10_000_000;

  static final int TOTAL_PER_SECOND = 500_000_000;

  private static final int REQUESTS = 1 << 16;

  /** The requests that were denied, failed, or decided without the store. It should stay 0. */
  public long missed;

  private int[] sequence;
  private int sent;

  /** Draws the thread's own sequence, the same in each run. */
  @Setup
  public void draw(ThreadParams thread) {
    double[] upTo =
        IntStream.rangeClosed(1, MERCHANTS.length).mapToDouble(it -> 1.0 / it).toArray();
    Arrays.parallelPrefix(upTo, Double::sum);
    sequence =
        new Random(thread.getThreadIndex())
            .doubles(REQUESTS, 0, upTo[upTo.length - 1])
            .mapToInt(point -> Arrays.binarySearch(upTo, point))
            .map(found -> found < 0 ? -found - 1 : found)
            .toArray();
  }

  String next() {
    return MERCHANTS[sequence[sent++ & (REQUESTS - 1)]];
  }

  void note(boolean admitted) {
    missed += admitted ? 0 : 1;
  }
}
