package dev.sluicegate.benchmarks;

import com.alibaba.csp.sentinel.EntryType;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRuleManager;
import com.google.common.util.concurrent.RateLimiter;
import dev.sluicegate.Limiter;
import io.github.bucket4j.Bucket;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.Warmup;

/** A limit for each merchant, in one process's memory. */
@State(Scope.Benchmark)
@Fork(1)
@Warmup(iterations = 3, time = 1)
@Measurement(iterations = 10, time = 300, timeUnit = TimeUnit.MILLISECONDS)
public class Memory {
  /** Sentinel keeps 4,000 values for each second of a rule's duration, and must keep them all. */
  private static final int SENTINEL_SECONDS = 3;

  private final Map<String, RateLimiter> guava = new ConcurrentHashMap<>();
  private final Map<String, Bucket> bucket4j = new ConcurrentHashMap<>();
  private Limiter limiter;

  /** Gives each limiter its rule. */
  @Setup
  public void start() {
    limiter = Limiter.builder().rulesText("rules: [" + Stores.MERCHANT_RULE + "]").build();
    var rule = new ParamFlowRule("orders").setParamIdx(0).setDurationInSec(SENTINEL_SECONDS);
    ParamFlowRuleManager.loadRules(
        List.of(rule.setCount(Caller.MERCHANT_PER_SECOND * SENTINEL_SECONDS)));
    for (String merchant : Caller.MERCHANTS) {
      guava.put(merchant, RateLimiter.create(Caller.MERCHANT_PER_SECOND));
      bucket4j.put(
          merchant,
          Bucket.builder().addLimit(Stores.perSecond(Caller.MERCHANT_PER_SECOND)).build());
    }
  }

  /** One check. */
  @Benchmark
  public void sluicegate(Caller caller) {
    caller.note(limiter.check("merchant", caller.next()).isAllowed());
  }

  /** A limiter for each merchant, behind a map. */
  @Benchmark
  public void guava(Caller caller) {
    caller.note(guava.get(caller.next()).tryAcquire());
  }

  /** A bucket for each limit. */
  @Benchmark
  public void bucket4j(Caller caller) {
    caller.note(bucket4j.get(caller.next()).tryConsume(1));
  }

  /** Sentinel's way to limit by a key is a parameter rule. */
  @Benchmark
  public void sentinel(Caller caller) throws BlockException {
    String merchant = caller.next();
    SphU.entry("orders", EntryType.OUT, 1, merchant).exit(1, merchant);
  }
}
