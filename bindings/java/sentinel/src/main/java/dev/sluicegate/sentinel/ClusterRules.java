package dev.sluicegate.sentinel;

import com.alibaba.csp.sentinel.slots.block.flow.ClusterFlowConfig;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowClusterConfig;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowItem;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRuleManager;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The application's rules in cluster mode, in the JSON that the engine's importer reads. */
final class ClusterRules {
  static final List<String> NONE = Arrays.asList("[]", "[]");

  /** Parameter rules are in a jar of their own, which the application may not have. */
  private static final boolean HAS_PARAMETER_RULES =
      ClusterRules.class.getResource(
              "/com/alibaba/csp/sentinel/slots/block/flow/param/ParamFlowRuleManager.class")
          != null;

  private ClusterRules() {}

  /** The flow rules and the parameter rules, each sorted, so that every process agrees. */
  static List<String> asJson() {
    Stream<Json> flow =
        FlowRuleManager.getRules().stream().filter(FlowRule::isClusterMode).map(ClusterRules::flow);
    return Arrays.asList(sorted(flow), HAS_PARAMETER_RULES ? ParameterRules.asJson() : "[]");
  }

  private static String sorted(Stream<Json> rules) {
    return rules.map(Json::toString).sorted().collect(Collectors.joining(",", "[", "]"));
  }

  private static Json flow(FlowRule rule) {
    ClusterFlowConfig cluster = rule.getClusterConfig();
    return new Json()
        .put("resource", rule.getResource())
        .put("grade", rule.getGrade())
        .put("count", rule.getCount())
        .put("controlBehavior", rule.getControlBehavior())
        .put("warmUpPeriodSec", rule.getWarmUpPeriodSec())
        .put("maxQueueingTimeMs", rule.getMaxQueueingTimeMs())
        .putCluster(
            cluster.getFlowId(),
            cluster.getThresholdType(),
            cluster.getSampleCount(),
            cluster.getWindowIntervalMs());
  }

  /** A class of its own, which is loaded only beside the jar that it needs. */
  private static final class ParameterRules {
    static String asJson() {
      Stream<ParamFlowRule> rules = ParamFlowRuleManager.getRules().stream();
      return sorted(rules.filter(ParamFlowRule::isClusterMode).map(ParameterRules::rule));
    }

    private static Json rule(ParamFlowRule rule) {
      ParamFlowClusterConfig cluster = rule.getClusterConfig();
      Stream<ParamFlowItem> items =
          rule.getParamFlowItemList() == null
              ? Stream.empty()
              : rule.getParamFlowItemList().stream();
      return new Json()
          .put("resource", rule.getResource())
          .put("paramIdx", rule.getParamIdx())
          .put("grade", rule.getGrade())
          .put("count", rule.getCount())
          .put("durationInSec", rule.getDurationInSec())
          .put("burstCount", rule.getBurstCount())
          .put("paramFlowItemList", items.map(ParameterRules::item).collect(Collectors.toList()))
          .putCluster(
              cluster.getFlowId(),
              cluster.getThresholdType(),
              cluster.getSampleCount(),
              cluster.getWindowIntervalMs());
    }

    private static Json item(ParamFlowItem item) {
      return new Json()
          .put("object", item.getObject())
          .put("classType", item.getClassType())
          .put("count", item.getCount());
    }
  }

  /** A JSON object, since this jar brings no library with it. */
  private static final class Json {
    private final StringBuilder fields = new StringBuilder();

    /** Adds text, or a number, flag, null, object or {@link Collection} of objects. */
    Json put(String name, Object value) {
      fields.append(fields.length() == 0 ? "\"" : ", \"").append(name).append("\": ");
      if (!(value instanceof String)) {
        fields.append(value);
        return this;
      }
      fields.append('"');
      for (char unit : ((String) value).toCharArray()) {
        boolean isPlain = !Character.isISOControl(unit) && unit != '"' && unit != '\\';
        fields.append(isPlain ? String.valueOf(unit) : String.format("\\u%04x", (int) unit));
      }
      fields.append('"');
      return this;
    }

    /** Adds a rule's cluster config, for which Sentinel has two classes with no common type. */
    Json putCluster(Long flowId, int thresholdType, int sampleCount, int windowIntervalMs) {
      Json config =
          new Json()
              .put("flowId", flowId)
              .put("thresholdType", thresholdType)
              .put("sampleCount", sampleCount)
              .put("windowIntervalMs", windowIntervalMs);
      return put("clusterMode", true).put("clusterConfig", config);
    }

    @Override
    public String toString() {
      return "{" + fields + "}";
    }
  }
}
