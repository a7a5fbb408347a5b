package dev.sluicegate.benchmarks;

import com.alibaba.csp.sentinel.cluster.ClusterStateManager;
import com.alibaba.csp.sentinel.cluster.TokenResultStatus;
import com.alibaba.csp.sentinel.cluster.client.ClientConstants;
import com.alibaba.csp.sentinel.cluster.client.ClusterTokenClient;
import com.alibaba.csp.sentinel.cluster.client.TokenClientProvider;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientAssignConfig;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientConfig;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientConfigManager;
import com.alibaba.csp.sentinel.cluster.flow.rule.ClusterFlowRuleManager;
import com.alibaba.csp.sentinel.cluster.flow.rule.ClusterParamFlowRuleManager;
import com.alibaba.csp.sentinel.cluster.server.SentinelDefaultTokenServer;
import com.alibaba.csp.sentinel.cluster.server.config.ClusterServerConfigManager;
import com.alibaba.csp.sentinel.cluster.server.config.ServerFlowConfig;
import com.alibaba.csp.sentinel.cluster.server.config.ServerTransportConfig;
import com.alibaba.csp.sentinel.slots.block.ClusterRuleConstant;
import com.alibaba.csp.sentinel.slots.block.flow.ClusterFlowConfig;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowClusterConfig;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import java.util.List;
import java.util.Set;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** Sentinel's own cluster client, called without the cost of its slot chain, and its server. */
@State(Scope.Benchmark)
public class SentinelCluster {
  private static final int PORT = 18730;
  private static final long TOTAL = 1;
  private static final long MERCHANT = 2;
  private static final int GLOBAL = ClusterRuleConstant.FLOW_THRESHOLD_GLOBAL;

  private ClusterTokenClient client;

  /** Runs the token server with its cap on requests lifted. It binds every interface. */
  public static void main(String[] arguments) throws Exception {
    final var server = new SentinelDefaultTokenServer();
    ClusterServerConfigManager.loadGlobalTransportConfig(new ServerTransportConfig().setPort(PORT));
    ClusterServerConfigManager.loadServerNamespaceSet(Set.of("shop"));
    ClusterServerConfigManager.loadGlobalFlowConfig(new ServerFlowConfig().setMaxAllowedQps(1e9));
    var total = new FlowRule("total").setCount(Caller.TOTAL_PER_SECOND).setClusterMode(true);
    total.setClusterConfig(new ClusterFlowConfig().setFlowId(TOTAL).setThresholdType(GLOBAL));
    ClusterFlowRuleManager.loadRules("shop", List.of(total));
    var each = new ParamFlowRule("merchant").setParamIdx(0).setCount(Caller.MERCHANT_PER_SECOND);
    each.setClusterConfig(
        new ParamFlowClusterConfig().setFlowId(MERCHANT).setThresholdType(GLOBAL));
    ClusterParamFlowRuleManager.loadRules("shop", List.of(each.setClusterMode(true)));
    server.start();
  }

  /** Connects, with the default timeout: a longer one would make each lost reply cost more. */
  @Setup
  public void connect() throws InterruptedException {
    ClusterClientConfigManager.applyNewAssignConfig(
        new ClusterClientAssignConfig("127.0.0.1", PORT));
    ClusterClientConfigManager.applyNewConfig(new ClusterClientConfig().setRequestTimeout(20));
    ClusterStateManager.applyState(ClusterStateManager.CLUSTER_CLIENT);
    client = TokenClientProvider.getClient();
    while (client.getState() != ClientConstants.CLIENT_STATUS_STARTED) {
      Thread.sleep(10);
    }
  }

  boolean admits(String merchant) {
    return client.requestParamToken(MERCHANT, 1, List.of(merchant)).getStatus()
            == TokenResultStatus.OK
        && client.requestToken(TOTAL, 1, false).getStatus() == TokenResultStatus.OK;
  }

  /** Disconnects. */
  @TearDown
  public void close() throws Exception {
    client.stop();
  }
}
