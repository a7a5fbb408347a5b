package dev.sluicegate.sentinel;

import com.alibaba.csp.sentinel.EntryType;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.cluster.client.TokenClientProvider;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.flow.ClusterFlowConfig;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowClusterConfig;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowItem;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRuleManager;
import java.util.List;
import java.util.Scanner;

/** An application that knows only Sentinel. It answers each line of its input with one line. */
public final class Application {
  private static final int HOUR_SECONDS = 3600;

  /** The least that Sentinel can admit in an hour is then nine orders. */
  private static final int ORDER_TOKENS = 400;

  private Application() {}

  /** Reads commands until its input ends. */
  public static void main(String[] arguments) {
    for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
      String[] words = input.nextLine().split(" ");
      System.out.println("= " + run(words));
    }
  }

  private static Object run(String[] words) {
    return switch (words[0]) {
      case "rule" -> flowRule(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
      case "coupon-rule" -> Coupons.load();
      case "orders" -> admitted("orders", Integer.parseInt(words[1]));
      case "coupons" -> admitted("coupons", Integer.parseInt(words[1]), words[2]);
      case "coupons-of-double" -> admitted("coupons", 5, Double.valueOf(words[1]));
      case "coupons-of-object" -> admitted("coupons", 5, new Object());
      default -> TokenClientProvider.getClient().getClass().getSimpleName();
    };
  }

  /** Sentinel's count is for each second, whatever the window. */
  private static String flowRule(int perHour, int thresholdType) {
    var cluster = new ClusterFlowConfig().setFlowId(101L).setThresholdType(thresholdType);
    cluster.setWindowIntervalMs(HOUR_SECONDS * 1000);
    var rule = new FlowRule("orders").setCount((double) perHour * ORDER_TOKENS / HOUR_SECONDS);
    FlowRuleManager.loadRules(List.of(rule.setClusterMode(true).setClusterConfig(cluster)));
    return "loaded";
  }

  private static int admitted(String resource, int requests, Object... parameters) {
    int tokens = resource.equals("orders") ? ORDER_TOKENS : 1;
    int admitted = 0;
    for (int i = 0; i < requests; i++) {
      try {
        SphU.entry(resource, EntryType.IN, tokens, parameters).exit(tokens, parameters);
        admitted++;
      } catch (BlockException denied) {
        continue;
      }
    }
    return admitted;
  }

  private static final class Coupons {
    static String load() {
      var rule = new ParamFlowRule("coupons").setParamIdx(0).setCount(2).setClusterMode(true);
      rule.setDurationInSec(HOUR_SECONDS);
      rule.setClusterConfig(new ParamFlowClusterConfig().setFlowId(201L).setThresholdType(1));
      rule.setParamFlowItemList(
          List.of(ParamFlowItem.newItem("v\"ip", 4), ParamFlowItem.newItem(1e7, 3)));
      ParamFlowRuleManager.loadRules(List.of(rule));
      return "loaded";
    }
  }
}
