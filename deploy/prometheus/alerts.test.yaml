# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 15s

tests:
  - name: use of a limit, seen alike by two servers
    interval: 15s
    input_series:
      - { series: 'sluicegate_rule_use_ratio{job="sg", instance="a", rule="total", buckets="one"}', values: 0.875x20 0x20 }
      - { series: 'sluicegate_rule_use_ratio{job="sg", instance="b", rule="total", buckets="one"}', values: 0.875x20 0x20 }
      - { series: 'sluicegate_rule_use_ratio{job="sg", instance="a", rule="calm", buckets="one"}', values: 0.79x40 }
      - { series: 'sluicegate_rule_use_ratio{job="sg", instance="a", rule="user", buckets="per-key"}', values: 1x40 }
      - { series: 'sluicegate_rule_use_ratio{job="sg", instance="a", rule="ip", buckets="per-key"}', values: 0.875x40 }
    alert_rule_test:
      - { eval_time: 45s, alertname: SluicegateRuleNearLimit }
      - eval_time: 3m
        alertname: SluicegateRuleNearLimit
        exp_alerts:
          - exp_labels: { job: sg, rule: total, severity: warning }
            exp_annotations: { summary: 'Demand is at 87.5% of the limit of rule "total"' }
      - { eval_time: 7m, alertname: SluicegateRuleNearLimit }
      - eval_time: 3m
        alertname: SluicegateKeyNearLimit
        exp_alerts:
          - exp_labels: { job: sg, rule: user, severity: warning }
            exp_annotations: { summary: 'A key is at 100% of its limit under rule "user"' }

  - name: denials, on servers and clients together
    interval: 15s
    input_series:
      - { series: 'sluicegate_rule_requests_total{job="sg", rule="hit", origin="local", result="allowed"}', values: 0+900x20 }
      - { series: 'sluicegate_rule_requests_total{job="sg", rule="hit", origin="clients", result="denied"}', values: 0+100x20 }
      - { series: 'sluicegate_rule_requests_total{job="sg", rule="mild", origin="local", result="allowed"}', values: 0+960x20 }
      - { series: 'sluicegate_rule_requests_total{job="sg", rule="mild", origin="local", result="denied"}', values: 0+40x20 }
      - { series: 'sluicegate_rule_requests_total{job="sg", rule="rare", origin="local", result="denied"}', values: 0x10 1x10 }
      - { series: 'sluicegate_rule_requests_total{job="sg", rule="trial", origin="local", result="shadow-denied"}', values: 0+900x20 }
    alert_rule_test:
      - eval_time: 4m
        alertname: SluicegateRuleDenying
        exp_alerts:
          - exp_labels: { job: sg, rule: hit, severity: warning }
            exp_annotations: { summary: 'Rule "hit" is denying 10% of its requests' }

  - name: latency
    interval: 15s
    input_series:
      - { series: 'sluicegate_store_duration_seconds_bucket{instance="a", le="0.1"}', values: 0+95x20 }
      - { series: 'sluicegate_store_duration_seconds_bucket{instance="a", le="0.25"}', values: 0+100x20 }
      - { series: 'sluicegate_store_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20 }
      - { series: 'sluicegate_decision_duration_seconds_bucket{instance="a", le="0.1"}', values: 0+999x20 }
      - { series: 'sluicegate_decision_duration_seconds_bucket{instance="a", le="0.25"}', values: 0+1000x20 }
      - { series: 'sluicegate_decision_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+1000x20 }
      - { series: 'sluicegate_decision_duration_seconds_bucket{instance="b", le="0.1"}', values: 0+950x20 }
      - { series: 'sluicegate_decision_duration_seconds_bucket{instance="b", le="0.25"}', values: 0+1000x20 }
      - { series: 'sluicegate_decision_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - eval_time: 4m
        alertname: SluicegateStoreSlow
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: 1% of the calls from a to its store take over 100 ms }
      - eval_time: 4m
        alertname: SluicegateServerSlow
        exp_alerts:
          - exp_labels: { instance: b, severity: warning }
            exp_annotations: { summary: 1% of the decisions on b take over 100 ms }

  - name: a store that comes and goes is one alert
    interval: 15s
    input_series:
      - { series: 'sluicegate_degraded{instance="a"}', values: 0 0 1 0 0 1 0x20 }
    alert_rule_test:
      - { eval_time: 15s, alertname: SluicegateDegraded }
      - eval_time: 1m
        alertname: SluicegateDegraded
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a gets no answer from its store, so on_failure decides" }
      - { eval_time: 3m, alertname: SluicegateDegraded }

  - name: odd decisions without a store that seems well are one alert
    interval: 1m
    input_series:
      - { series: 'sluicegate_degraded{instance="a"}', values: 0x20 }
      - { series: 'sluicegate_storeless_decisions_total{instance="a", by="lease"}', values: 0+9x20 }
      - { series: 'sluicegate_storeless_decisions_total{instance="a", by="on-failure"}', values: 0 0 1 1 1 2x15 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SluicegateDegraded }
      - eval_time: 4m
        alertname: SluicegateDegraded
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a gets no answer from its store, so on_failure decides" }
      - { eval_time: 12m, alertname: SluicegateDegraded }

  - name: states
    interval: 15s
    input_series:
      - { series: 'sluicegate_emergency{job="sg", instance="a", mode="deny-all"}', values: 0x3 1x20 }
      - { series: 'sluicegate_emergency{job="sg", instance="a", mode="allow-all"}', values: 0x24 }
      - { series: 'sluicegate_rules_rejected{instance="a"}', values: 0x3 1x20 }
      - { series: 'sluicegate_alerts_firing{instance="a", alert="credentials-rejected"}', values: 0x3 1x20 }
      - { series: 'sluicegate_alerts_firing{job="sg", instance="a", alert="store-full"}', values: 0x3 1x20 }
      - { series: 'sluicegate_alerts_firing{job="sg", instance="a", alert="store-data-lost"}', values: 0x3 1x20 }
      - { series: 'sluicegate_alerts_firing{job="sg", instance="a", alert="node-lost"}', values: 0x3 1x20 }
      - { series: 'sluicegate_data_dir_failing{instance="a"}', values: 0x3 1x20 }
      - { series: 'sluicegate_overflow_charges_total{instance="a"}', values: 7x3 8+1x20 }
      - { series: 'sluicegate_rule_breakers_open{job="sg", instance="a", rule="bank"}', values: 0x3 1x20 }
    alert_rule_test:
      - { eval_time: 45s, alertname: SluicegateEmergency }
      - { eval_time: 45s, alertname: SluicegateRulesRejected }
      - { eval_time: 45s, alertname: SluicegateDataDirFailing }
      - { eval_time: 45s, alertname: SluicegateMemoryFull }
      - { eval_time: 45s, alertname: SluicegateBreakerOpen }
      - eval_time: 1m
        alertname: SluicegateEmergency
        exp_alerts:
          - exp_labels: { job: sg, mode: deny-all, severity: critical }
            exp_annotations: { summary: The emergency switch is at deny-all }
      - eval_time: 1m
        alertname: SluicegateRulesRejected
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: a did not take the latest rules }
      - eval_time: 1m
        alertname: SluicegateCredentialsRejected
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: A token file or the certificate on a is broken }
      - eval_time: 1m
        alertname: SluicegateStoreFull
        exp_alerts:
          - exp_labels: { job: sg, severity: critical }
            exp_annotations: { summary: "The store has no room for new buckets" }
      - eval_time: 1m
        alertname: SluicegateStoreDataLost
        exp_alerts:
          - exp_labels: { job: sg, severity: critical }
            exp_annotations: { summary: "The store has lost data, so some limits start afresh" }
      - eval_time: 1m
        alertname: SluicegateNodeLost
        exp_alerts:
          - exp_labels: { job: sg, severity: warning }
            exp_annotations: { summary: "A server has gone without a clean stop; the dashboard names it" }
      - eval_time: 1m
        alertname: SluicegateDataDirFailing
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: a cannot write its data directory }
      - eval_time: 1m
        alertname: SluicegateMemoryFull
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "Every key slot on a is taken, so new keys share buckets" }
      - eval_time: 1m
        alertname: SluicegateBreakerOpen
        exp_alerts:
          - exp_labels: { job: sg, rule: bank, severity: warning }
            exp_annotations: { summary: 'A breaker of rule "bank" is open' }

  - name: a rolling deploy is no mismatch, and an outage of the config centre is not bad rules
    interval: 1m
    input_series:
      - { series: 'sluicegate_alerts_firing{job="sg", instance="a", alert="rules-mismatch"}', values: 1x5 0x3 1x20 }
      - { series: 'sluicegate_alerts_firing{job="sg", instance="a", alert="rules-source"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SluicegateRulesMismatch }
      - eval_time: 21m
        alertname: SluicegateRulesMismatch
        exp_alerts:
          - exp_labels: { job: sg, severity: warning }
            exp_annotations: { summary: Some servers have other rules than the fleet; the dashboard names them }
      - eval_time: 5m
        alertname: SluicegateRulesSourceUnreachable
        exp_alerts:
          - exp_labels: { job: sg, instance: a, severity: warning }
            exp_annotations: { summary: "a cannot reach its config centre, so its last good rules stay in force" }
