package dev.sluicegate.sentinel;

import com.alibaba.csp.sentinel.cluster.TokenResult;
import com.alibaba.csp.sentinel.cluster.TokenResultStatus;
import com.alibaba.csp.sentinel.util.AppNameUtil;
import dev.sluicegate.SluicegateException;
import dev.sluicegate.Status;
import dev.sluicegate.internal.Call;
import dev.sluicegate.internal.Engine;
import dev.sluicegate.internal.Frame;
import dev.sluicegate.internal.Log;
import dev.sluicegate.internal.Reply;
import dev.sluicegate.internal.Settings;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/**
 * This process as a node of the fleet.
 *
 * <p>Its rules are those that {@code sluicegate.rules} names, or else the store's. While the store
 * has answered and has none, they are the application's own rules in cluster mode.
 */
final class Node {
  /** Ids come from the application's rules, so only a caller that makes them up has more. */
  private static final int NAMED_IDS_MAX = 10_000;

  private final String application = AppNameUtil.getAppName();
  private final Engine engine = Engine.open(Settings.fromSystemProperties(), null);
  private final Set<Long> unknownIds = ConcurrentHashMap.newKeySet();
  private final ScheduledExecutorService follower =
      Executors.newSingleThreadScheduledExecutor(Node::daemon);

  /** The application's rules as the engine last took them; null while it has others. */
  private List<String> ownRules;

  Node() {
    engine.call(Frame.of(Call.SENTINEL_JOIN).putText(application));
    // Sentinel tells nobody when its rules change.
    follower.scheduleWithFixedDelay(this::followOwnRules, 1, 1, TimeUnit.SECONDS);
  }

  private static Thread daemon(Runnable work) {
    Thread thread = new Thread(work, "sluicegate-sentinel-rules");
    thread.setDaemon(true);
    return thread;
  }

  TokenResult request(long id, Supplier<Frame> call) {
    TokenResult result = engine.call(call.get(), Node::read);
    if (isRuled(result) || unknownIds.contains(id) || unknownIds.size() >= NAMED_IDS_MAX) {
      return result;
    }
    // The application may have loaded this rule a moment ago.
    followOwnRules();
    result = engine.call(call.get(), Node::read);
    if (!isRuled(result) && unknownIds.add(id)) {
      Log.warn(
          "sentinel: no rule matches id " + id + ", so this process limits it alone or not at all");
    }
    return result;
  }

  private static boolean isRuled(TokenResult result) {
    return result.getStatus() != TokenResultStatus.NO_RULE_EXISTS;
  }

  private static TokenResult read(Reply reply) {
    return new TokenResult((int) reply.readLong())
        .setRemaining((int) reply.readLong())
        .setWaitInMs((int) reply.readLong());
  }

  private synchronized void followOwnRules() {
    if (ownRules == null && !lacksRules()) {
      return;
    }
    List<String> rules = ClusterRules.asJson();
    if (rules.equals(ownRules == null ? ClusterRules.NONE : ownRules)) {
      return;
    }
    ownRules = rules;
    Frame call = Frame.of(Call.SENTINEL_RULES).putText(application);
    rules.forEach(call::putText);
    try {
      engine.call(call);
    } catch (SluicegateException refused) {
      Log.warn("sentinel: the application's rules were not taken: " + refused.getMessage());
    }
  }

  private boolean lacksRules() {
    Status status = status();
    return status.rulesSource().equals("store") && status.isReady() && status.rules().isEmpty();
  }

  private Status status() {
    return engine.call(Frame.of(Call.STATUS), Status::new);
  }

  String store() {
    return status().store();
  }

  void close() {
    follower.shutdown();
    engine.call(Frame.of(Call.CLOSE));
  }
}
