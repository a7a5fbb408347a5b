package dev.sluicegate.sentinel;

import com.alibaba.csp.sentinel.cluster.TokenResult;
import com.alibaba.csp.sentinel.cluster.TokenResultStatus;
import com.alibaba.csp.sentinel.cluster.TokenServerDescriptor;
import com.alibaba.csp.sentinel.cluster.client.ClusterTokenClient;
import com.alibaba.csp.sentinel.spi.Spi;
import dev.sluicegate.internal.Call;
import dev.sluicegate.internal.Frame;
import dev.sluicegate.internal.Log;
import java.util.Collection;
import java.util.Collections;
import java.util.function.Supplier;

/** Sentinel's cluster token client, answered by the engine in this process. */
@Spi(order = Spi.ORDER_HIGHEST)
public final class SluicegateTokenClient implements ClusterTokenClient {
  private static final int STATE_OFF = 0;
  private static final int STATE_STARTED = 2;

  private volatile Node node;
  private volatile boolean hasNamedUntyped;
  private boolean stopsAtExit;

  @Override
  public synchronized void start() {
    if (node != null) {
      return;
    }
    try {
      node = new Node();
    } catch (RuntimeException failure) {
      // Sentinel would tell only its own log file.
      Log.warn("sentinel: each rule falls back to this process alone: " + failure.getMessage());
      throw failure;
    }
    if (!stopsAtExit) {
      stopsAtExit = true;
      Runtime.getRuntime().addShutdownHook(new Thread(this::stop, "sluicegate-stop"));
    }
  }

  @Override
  public synchronized void stop() {
    Node stopping = node;
    node = null;
    if (stopping != null) {
      stopping.close();
    }
  }

  @Override
  public int getState() {
    return node == null ? STATE_OFF : STATE_STARTED;
  }

  @Override
  public TokenServerDescriptor currentServer() {
    Node started = node;
    return started == null ? null : new TokenServerDescriptor(started.store(), 0);
  }

  @Override
  public TokenResult requestToken(Long id, int count, boolean prioritized) {
    TokenResult result =
        request(
            id,
            count,
            () -> Frame.of(Call.SENTINEL_FLOW).putLong(id).putLong(count).putFlag(prioritized));
    return result.getWaitInMs() > 0 ? result.setStatus(TokenResultStatus.SHOULD_WAIT) : result;
  }

  @Override
  public TokenResult requestParamToken(Long id, int count, Collection<Object> values) {
    String[] typed = Parameters.typesAndTexts(values == null ? Collections.emptyList() : values);
    if (typed.length == 0) {
      // One bucket for all such values would turn a limit for each into a limit for all.
      if (!hasNamedUntyped) {
        hasNamedUntyped = true;
        Log.warn(
            "sentinel: the parameter of id "
                + id
                + " is no primitive or string, so this process limits it alone or not at all");
      }
      return new TokenResult(TokenResultStatus.BAD_REQUEST);
    }
    TokenResult result =
        request(
            id,
            count,
            () ->
                Frame.of(Call.SENTINEL_PARAM_FLOW)
                    .putLong(id)
                    .putLong(count)
                    .putPairs(typed, typed.length));
    // Here Sentinel would take SHOULD_WAIT for a failure.
    if (result.getWaitInMs() > 0) {
      try {
        Thread.sleep(result.getWaitInMs());
      } catch (InterruptedException interrupted) {
        Thread.currentThread().interrupt();
        return new TokenResult(TokenResultStatus.BLOCKED);
      }
    }
    return result.setWaitInMs(0);
  }

  private TokenResult request(Long id, int count, Supplier<Frame> call) {
    if (id == null || id <= 0 || count <= 0) {
      return new TokenResult(TokenResultStatus.BAD_REQUEST);
    }
    Node started = node;
    try {
      return started != null ? started.request(id, call) : new TokenResult(TokenResultStatus.FAIL);
    } catch (IllegalStateException stoppedMeanwhile) {
      return new TokenResult(TokenResultStatus.FAIL);
    } catch (IllegalArgumentException tooLong) {
      // On BAD_REQUEST Sentinel would let a value through for being too long.
      return new TokenResult(TokenResultStatus.BLOCKED);
    }
  }

  /** Sentinel never asks for these, and its own client has none either. */
  @Override
  public TokenResult requestConcurrentToken(String clientAddress, Long id, int count) {
    return new TokenResult(TokenResultStatus.FAIL);
  }

  @Override
  public void releaseConcurrentToken(Long tokenId) {}
}
