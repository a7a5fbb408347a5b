package dev.sluicegate.sentinel;

import com.alibaba.csp.sentinel.cluster.ClusterStateManager;
import com.alibaba.csp.sentinel.cluster.client.ClusterTokenClient;
import com.alibaba.csp.sentinel.cluster.client.TokenClientProvider;
import com.alibaba.csp.sentinel.init.InitFunc;
import com.alibaba.csp.sentinel.spi.SpiLoader;
import dev.sluicegate.internal.Log;
import java.lang.reflect.Field;

/**
 * With the system property {@code sluicegate.store}, makes this process a cluster client whose
 * token client is sluicegate's. Without it, leaves Sentinel with the client that it would have had.
 */
public final class SluicegateInit implements InitFunc {
  @Override
  public void init() {
    SpiLoader<ClusterTokenClient> clients = SpiLoader.of(ClusterTokenClient.class);
    if (System.getProperty("sluicegate.store") != null) {
      install(clients.loadInstance(SluicegateTokenClient.class));
      ClusterStateManager.setToClient();
      return;
    }
    Log.warn(
        "sentinel: the system property sluicegate.store is not set, so sluicegate is not used");
    install(
        clients.loadInstanceList().stream()
            .filter(client -> !(client instanceof SluicegateTokenClient))
            .findFirst()
            .orElse(null));
  }

  /** Sentinel takes the first client on the class path whatever its order, and has no setter. */
  private static void install(ClusterTokenClient client) {
    if (TokenClientProvider.getClient() == client) {
      return;
    }
    try {
      Field chosen = TokenClientProvider.class.getDeclaredField("client");
      chosen.setAccessible(true);
      chosen.set(null, client);
    } catch (ReflectiveOperationException failure) {
      Log.warn("sentinel: the first token client on the class path stays in use: " + failure);
    }
  }
}
