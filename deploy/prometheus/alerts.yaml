# The server's built-in alerts, as Prometheus rules. Load them with `rule_files`.
#
# A measure must hold for a minute to fire. No metric names a key, so the alert on keys names the
# rule, and the dashboard's page for that rule names the key.
groups:
  - name: sluicegate
    rules:
      - alert: SluicegateRuleNearLimit
        expr: max by (job, rule) (avg_over_time(sluicegate_rule_use_ratio{buckets="one"}[1m])) >= 0.8
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'Demand is at {{ $value | humanizePercentage }} of the limit of rule "{{ $labels.rule }}"'

      - alert: SluicegateKeyNearLimit
        expr: max by (job, rule) (avg_over_time(sluicegate_rule_use_ratio{buckets="per-key"}[1m])) >= 0.9
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'A key is at {{ $value | humanizePercentage }} of its limit under rule "{{ $labels.rule }}"'

      - alert: SluicegateRuleDenying
        expr: >-
          sum by (job, rule) (increase(sluicegate_rule_requests_total{result="denied"}[2m]))
          / sum by (job, rule) (increase(sluicegate_rule_requests_total[2m])) > 0.05
          and sum by (job, rule) (increase(sluicegate_rule_requests_total{result="denied"}[2m])) >= 5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'Rule "{{ $labels.rule }}" is denying {{ $value | humanizePercentage }} of its requests'

      - alert: SluicegateStoreSlow
        expr: histogram_quantile(0.99, rate(sluicegate_store_duration_seconds_bucket[2m])) > 0.1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "1% of the calls from {{ $labels.instance }} to its store take over 100 ms"

      - alert: SluicegateServerSlow
        expr: histogram_quantile(0.99, rate(sluicegate_decision_duration_seconds_bucket[2m])) > 0.1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "1% of the decisions on {{ $labels.instance }} take over 100 ms"

      - alert: SluicegateBreakerOpen
        expr: max by (job, rule) (max_over_time(sluicegate_rule_breakers_open[1m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A breaker of rule "{{ $labels.rule }}" is open'

      - alert: SluicegateDegraded
        expr: >-
          max_over_time(sluicegate_degraded[1m]) == 1
          or sum without (by) (increase(sluicegate_storeless_decisions_total{by="on-failure"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} gets no answer from its store, so on_failure decides"

      - alert: SluicegateRulesRejected
        expr: max_over_time(sluicegate_rules_rejected[1m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} did not take the latest rules"

      - alert: SluicegateCredentialsRejected
        expr: max without (alert) (max_over_time(sluicegate_alerts_firing{alert="credentials-rejected"}[1m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "A token file or the certificate on {{ $labels.instance }} is broken"

      - alert: SluicegateStoreFull
        expr: max by (job) (max_over_time(sluicegate_alerts_firing{alert="store-full"}[1m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "The store has no room for new buckets"

      - alert: SluicegateStoreDataLost
        expr: max by (job) (max_over_time(sluicegate_alerts_firing{alert="store-data-lost"}[1m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "The store has lost data, so some limits start afresh"

      - alert: SluicegateNodeLost
        expr: max by (job) (sluicegate_alerts_firing{alert="node-lost"}) == 1
        labels: { severity: warning }
        annotations:
          summary: "A server has gone without a clean stop; the dashboard names it"

      - alert: SluicegateRulesSourceUnreachable
        expr: max without (alert) (max_over_time(sluicegate_alerts_firing{alert="rules-source"}[1m])) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its config centre, so its last good rules stay in force"

      # A rolling deploy is a mismatch while it lasts.
      - alert: SluicegateRulesMismatch
        expr: max by (job) (sluicegate_alerts_firing{alert="rules-mismatch"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Some servers have other rules than the fleet; the dashboard names them"

      - alert: SluicegateEmergency
        expr: max by (job, mode) (sluicegate_emergency) == 1
        labels: { severity: critical }
        annotations:
          summary: "The emergency switch is at {{ $labels.mode }}"

      - alert: SluicegateMemoryFull
        expr: increase(sluicegate_overflow_charges_total[2m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Every key slot on {{ $labels.instance }} is taken, so new keys share buckets"

      - alert: SluicegateDataDirFailing
        expr: max_over_time(sluicegate_data_dir_failing[1m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its data directory"
