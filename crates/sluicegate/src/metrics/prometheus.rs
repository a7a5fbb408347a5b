//! Metrics in Prometheus's text format.
//!
//! The only labels that vary are the names of rules, so nothing in a request can add a series.

use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use sluicegate_core::Mode;

use super::{Counts, Latencies, RuleSnapshot, Snapshot};
use crate::Emergency;

/// A series' labels, as names and values.
type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Metric families on their way to Prometheus. Every name gets the prefix `sluicegate_`.
#[derive(Debug, Default)]
pub struct Exposition(Vec<MetricFamily>);

impl Exposition {
    /// The media type of [`to_text`](Self::to_text).
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// All of a limiter's metrics.
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut all = Self::default();
        all.add_decisions(snapshot);
        all.add_rules(&snapshot.rules);
        all.add_stores(snapshot);
        all.add_protections(snapshot);
        all.add_control(snapshot);
        all
    }

    /// Adds a family of counters, unless it has no series.
    pub fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) {
        let metrics = series.into_iter().map(|(labels, value)| {
            let (mut metric, mut counter) = (labelled(labels), proto::Counter::default());
            counter.set_value(value as f64);
            metric.set_counter(counter);
            metric
        });
        self.add(name, help, MetricType::COUNTER, metrics.collect());
    }

    /// Adds a family of gauges, unless it has no series.
    pub fn gauges<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) {
        let metrics = series.into_iter().map(|(labels, value)| {
            let (mut metric, mut gauge) = (labelled(labels), proto::Gauge::default());
            gauge.set_value(value);
            metric.set_gauge(gauge);
            metric
        });
        self.add(name, help, MetricType::GAUGE, metrics.collect());
    }

    /// Adds one counter without labels.
    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.counters(name, help, [(Vec::new(), value)]);
    }

    /// Adds one gauge without labels.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.gauges(name, help, [(Vec::new(), value.into())]);
    }

    /// Adds one histogram of seconds.
    pub fn histogram(&mut self, name: &str, help: &str, latencies: &Latencies) {
        let buckets = latencies.cumulative().map(|(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound.as_secs_f64());
            bucket.set_cumulative_count(count);
            bucket
        });
        let (mut metric, mut histogram) = (Metric::default(), proto::Histogram::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(latencies.count());
        histogram.set_sample_sum(latencies.sum().as_secs_f64());
        metric.set_histogram(histogram);
        self.add(name, help, MetricType::HISTOGRAM, vec![metric]);
    }

    /// The text that Prometheus scrapes.
    pub fn to_text(&self) -> String {
        prometheus::TextEncoder::new()
            .encode_to_string(&self.0)
            .expect("every family has a name and a series")
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("sluicegate_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.0.push(family);
        }
    }

    fn add_decisions(&mut self, snapshot: &Snapshot) {
        let series = origins(snapshot.local, snapshot.clients).flat_map(|(origin, decisions)| {
            let denials = decisions.denials().map(|(reason, count)| (reason.as_str(), count));
            let results = [("allowed", decisions.allowed())].into_iter().chain(denials);
            let labelled = |(result, count)| (vec![("origin", origin), ("result", result)], count);
            results.map(labelled).collect::<Vec<_>>()
        });
        self.counters("decisions_total", "Requests decided: allowed, or why not.", series);
        self.histogram(
            "decision_duration_seconds",
            "How long this node's decisions took; sampled at high traffic.",
            &snapshot.latency,
        );
    }

    fn add_rules(&mut self, rules: &[RuleSnapshot]) {
        let counted = || {
            rules.iter().flat_map(|rule| {
                origins(rule.local, rule.clients).map(move |(origin, counts)| {
                    (rule, vec![("rule", rule.name.as_str()), ("origin", origin)], counts)
                })
            })
        };
        let requests = counted().flat_map(|(rule, labels, counts)| {
            let is_shadow = rule.limit.mode == Mode::Shadow || counts.shadow_denied > 0;
            [
                ("allowed", counts.allowed),
                ("denied", counts.denied),
                ("denied-elsewhere", counts.denied_elsewhere),
            ]
            .into_iter()
            .chain(is_shadow.then_some(("shadow-denied", counts.shadow_denied)))
            .map(move |(result, count)| ([&labels[..], &[("result", result)]].concat(), count))
        });
        self.counters("rule_requests_total", "Requests that a rule matched, by result.", requests);
        let each = |read: fn(&Counts) -> u64| counted().map(move |(_, at, of)| (at, read(&of)));
        self.counters(
            "rule_tokens_demanded_total",
            "Tokens that requests asked of a rule.",
            each(|counts| counts.tokens_demanded),
        );
        self.counters(
            "rule_tokens_issued_total",
            "Tokens that a rule charged.",
            each(|counts| counts.tokens_issued),
        );
        self.counters(
            "rule_passed_over_total",
            "Requests that a concurrency limit or breaker could not be applied to.",
            each(|counts| counts.passed_over).filter(|&(_, count)| count > 0),
        );

        let gauge = |read: fn(&RuleSnapshot) -> Option<f64>| {
            rules.iter().filter_map(move |rule| {
                let buckets = if rule.limit.is_per_key() { "per-key" } else { "one" };
                Some((vec![("rule", rule.name.as_str()), ("buckets", buckets)], read(rule)?))
            })
        };
        self.gauges(
            "rule_limit_tokens_per_second",
            "The rate that a rule allows each of its buckets now.",
            gauge(|rule| rule.limit.per_second),
        );
        self.gauges(
            "rule_limit_tokens_at_once",
            "The concurrency that a rule allows each of its buckets now.",
            gauge(|rule| rule.limit.at_once.map(|limit| limit as f64)),
        );
        self.gauges(
            "rule_use_ratio",
            "The share of its limit that a rule's fullest bucket uses; fleet-wide on a server.",
            gauge(|rule| Some(rule.fullest.as_ref().map_or(0.0, |used| used.share().into()))),
        );
    }

    fn add_stores(&mut self, Snapshot { memory, store, nodes, .. }: &Snapshot) {
        self.gauge("keys", "Buckets held in this node's memory.", memory.keys as f64);
        self.gauge("keys_max", "The most buckets that get a slot.", memory.max_keys as f64);
        self.counter(
            "overflow_charges_total",
            "Charges that shared an overflow bucket because memory was full.",
            memory.overflowed,
        );
        self.counter(
            "save_failures_total",
            "Saves of usage to the data directory that failed.",
            memory.save_failures,
        );
        self.gauge("nodes", "Nodes that this one sees, itself included.", nodes.len() as f64);
        let leases: f64 = nodes.iter().map(|node| node.leases as f64).sum();
        self.gauge("fleet_leases", "Leases held by the nodes that this one sees.", leases);
        // On the memory store these stay at zero, so that one query serves every deployment.
        let store = store.clone().unwrap_or_default();
        self.gauge(
            "degraded",
            "1 while the store is unreachable and on_failure decides.",
            store.degraded,
        );
        self.histogram(
            "store_duration_seconds",
            "How long round trips to the store took.",
            &store.latency,
        );
        self.counter(
            "store_errors_total",
            "Round trips to the store that failed or timed out.",
            store.errors,
        );
        self.gauge(
            "store_fleet_size",
            "The nodes that would share each limit in an outage.",
            store.fleet_size.max(1),
        );
        self.gauge("leases", "Buckets that this node is leasing.", store.leases as f64);
        let ways = [
            ("lease", store.leased_decisions),
            ("remembered-denial", store.remembered_denials),
            ("on-failure", store.degraded_decisions),
        ];
        self.counters(
            "storeless_decisions_total",
            "Requests that this node decided without its store, by what means.",
            ways.map(|(by, count)| (vec![("by", by)], count)),
        );
    }

    fn add_protections(&mut self, Snapshot { breakers, tightened, shedding, .. }: &Snapshot) {
        self.gauges(
            "rule_breakers_open",
            "A rule's breakers that are open or half open on this node.",
            breakers.iter().map(|of| (vec![("rule", of.rule.as_str())], of.tripped.len() as f64)),
        );
        let by_rule = tightened.chunk_by(|a, b| a.rule == b.rule);
        self.gauges(
            "rule_keys_tightened",
            "A rule's keys that this node holds near their usual demand.",
            by_rule.map(|keys| (vec![("rule", keys[0].rule.as_str())], keys.len() as f64)),
        );
        let hardest = shedding.chunk_by(|a, b| a.rule == b.rule).filter_map(|buckets| {
            buckets
                .iter()
                .min_by(|a, b| a.priority.cmp(&b.priority).then(a.level.total_cmp(&b.level)))
        });
        self.gauges(
            "rule_shed_priority",
            "The highest priority, from 0, that a rule is shedding.",
            hardest.clone().map(|it| (vec![("rule", it.rule.as_str())], it.priority.into())),
        );
        self.gauges(
            "rule_fair_level_tokens_per_second",
            "What a key of weight 1 gets in the priority that a rule is shedding.",
            hardest.map(|it| (vec![("rule", it.rule.as_str())], it.level)),
        );
    }

    fn add_control(&mut self, Snapshot { live, memory, .. }: &Snapshot) {
        self.gauge("rules_version", "The version of the rules in force.", live.version as f64);
        let digest = [(vec![("digest", live.digest.as_str())], 1.0)];
        self.gauges("rules_info", "The digest of the rules file in force.", digest);
        self.gauge(
            "rules_rejected",
            "1 while the latest rules are invalid or their source is unreachable.",
            live.error.is_some() && !live.source_unreachable,
        );
        self.gauge(
            "data_dir_failing",
            "1 while the data directory cannot be written.",
            memory.unsaved || live.disk_error.is_some(),
        );
        let modes = [
            ("allow-all", Emergency::AllowAll),
            ("deny-all", Emergency::DenyAll),
            ("fail-open", Emergency::FailOpen),
            ("fail-closed", Emergency::FailClosed),
        ];
        self.gauges(
            "emergency",
            "1 for the mode that the emergency switch is at.",
            modes.map(|(name, mode)| (vec![("mode", name)], (live.emergency == mode).into())),
        );
    }
}

fn origins<T>(local: T, clients: Option<T>) -> impl Iterator<Item = (&'static str, T)> {
    [("local", local)].into_iter().chain(clients.map(|clients| ("clients", clients)))
}

fn labelled(labels: Labels<'_>) -> Metric {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(labels.into_iter().map(pair).collect())
}
