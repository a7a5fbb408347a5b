package dev.sluicegate.benchmarks;

import dev.sluicegate.Decision;
import dev.sluicegate.Limiter;
import io.github.bucket4j.Bandwidth;
import io.github.bucket4j.Bucket;
import io.github.bucket4j.BucketConfiguration;
import io.github.bucket4j.redis.jedis.Bucket4jJedis;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.redisson.api.RRateLimiter;
import org.redisson.api.RateType;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import redis.clients.jedis.JedisPool;
import redis.clients.jedis.JedisPoolConfig;

/** Each limiter on the Redis that the script {@code bench} starts. */
public final class Stores {
  static final String MERCHANT_RULE =
      "{name: merchant, per: [merchant], limit: " + Caller.MERCHANT_PER_SECOND + "/s}";
  static final String TOTAL_RULE = "{name: total, limit: " + Caller.TOTAL_PER_SECOND + "/s}";

  private static final String REDIS = "redis://127.0.0.1:6379";

  /** No thread waits for a connection. */
  private static final int CONNECTIONS = 64;

  private Stores() {}

  /** The peers wait seconds for Redis, so a busy machine is no outage here either. */
  static Limiter.Builder sluicegate(String rules) {
    var builder = Limiter.builder().rulesText("rules: [" + rules + "]");
    return builder.store(REDIS).storeTimeout(Duration.ofSeconds(1));
  }

  static void check(Limiter limiter, Caller caller) {
    Decision decision = limiter.check("merchant", caller.next());
    caller.note(decision.isAllowed() && !decision.isDegraded());
  }

  static Bandwidth perSecond(long tokens) {
    return Bandwidth.builder().capacity(tokens).refillGreedy(tokens, Duration.ofSeconds(1)).build();
  }

  /** Bucket4j through Jedis, with its default of no batching or prediction. */
  @State(Scope.Benchmark)
  public static class Bucket4j {
    final Map<String, Bucket> merchants = new HashMap<>();
    final Bucket total;
    private final JedisPool pool;

    /** Connects. */
    public Bucket4j() {
      var sizes = new JedisPoolConfig();
      sizes.setMaxTotal(CONNECTIONS);
      sizes.setMaxIdle(CONNECTIONS);
      pool = new JedisPool(sizes, REDIS);
      total = bucket("total", Caller.TOTAL_PER_SECOND);
      for (String merchant : Caller.MERCHANTS) {
        merchants.put(merchant, bucket(merchant, Caller.MERCHANT_PER_SECOND));
      }
    }

    private Bucket bucket(String name, long tokens) {
      var limit = BucketConfiguration.builder().addLimit(perSecond(tokens)).build();
      byte[] key = ("bucket4j:" + name).getBytes(StandardCharsets.UTF_8);
      return Bucket4jJedis.casBasedBuilder(pool).build().getProxy(key, () -> limit);
    }

    /** Disconnects. */
    @TearDown
    public void close() {
      pool.close();
    }
  }

  /** Redisson's rate limiters. */
  @State(Scope.Benchmark)
  public static class Redisson {
    final Map<String, RRateLimiter> merchants = new HashMap<>();
    final RRateLimiter total;
    private final RedissonClient client;

    /** Connects, and stores each limit. */
    public Redisson() {
      var config = new Config();
      config.useSingleServer().setAddress(REDIS).setConnectionPoolSize(CONNECTIONS);
      client = org.redisson.Redisson.create(config);
      total = limiter("total", Caller.TOTAL_PER_SECOND);
      for (String merchant : Caller.MERCHANTS) {
        merchants.put(merchant, limiter(merchant, Caller.MERCHANT_PER_SECOND));
      }
    }

    private RRateLimiter limiter(String name, long tokens) {
      RRateLimiter limiter = client.getRateLimiter("redisson:" + name);
      limiter.trySetRate(RateType.OVERALL, tokens, Duration.ofSeconds(1));
      return limiter;
    }

    /** Disconnects. */
    @TearDown
    public void close() {
      client.shutdown();
    }
  }
}
