//! What the metrics say about each thing that an alert watches.

use sluicegate::metrics::{
    KeyUse, Latencies, NodeSnapshot, NodeState, Restricted, Role, RuleSnapshot, Snapshot, Tripped,
};
use sluicegate::store::StoreStatus;
use sluicegate::{Emergency, Micros};
use sluicegate_core::Mode;

use super::Kind;
use crate::observe::history::History;
use crate::observe::window::Window;

/// Fewer denials or slow calls than this in the window are too few to speak of a share.
const CASES_MIN: f64 = 5.0;
/// The most lost nodes that an alert names.
const NAMED_MAX: usize = 5;

/// One watched thing, as it is now.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading {
    pub(super) kind: Kind,
    pub(super) rule: Option<String>,
    pub(super) key: Option<String>,
    /// A share, seconds, or 1 for a state.
    pub(super) value: f64,
    pub(super) message: String,
}

impl Reading {
    pub(super) fn new(kind: Kind, value: f64, message: String) -> Self {
        Self { kind, rule: None, key: None, value, message }
    }
}

/// Everything that is not at zero.
pub(crate) fn read(snapshot: &Snapshot, window: &Window, history: &History) -> Vec<Reading> {
    let mut readings = states(snapshot, window);
    readings.extend(breakers(&snapshot.restrictions.breakers));
    readings.extend(latencies(snapshot, window));
    for rule in &snapshot.rules {
        let uses = rule.fullest_keys.iter().map(|key| used(rule, key));
        let of_rule = denied(rule, history).into_iter().chain(uses);
        readings.extend(of_rule.map(|it| Reading { rule: Some(rule.name.clone()), ..it }));
    }
    readings
}

/// The reading for what is wrong with the token files and the certificate.
pub(crate) fn credentials(faults: &[String]) -> Option<Reading> {
    let message =
        format!("The last good tokens and certificate stay in force: {}", faults.join("; "));
    (!faults.is_empty()).then(|| Reading::new(Kind::CredentialsRejected, 1.0, message))
}

fn states(
    Snapshot { live, memory, store, silent_nodes, .. }: &Snapshot,
    window: &Window,
) -> Vec<Reading> {
    let emergency = match live.emergency {
        Emergency::Off => None,
        Emergency::AllowAll => Some("allow-all: no limit applies"),
        Emergency::DenyAll => Some("deny-all: every request is denied"),
        Emergency::FailOpen => Some("fail-open: no limit applies while the store is unreachable"),
        Emergency::FailClosed => Some("fail-closed: all is denied while the store is unreachable"),
    };
    let unsaved = memory.unsaved.then_some("usage is not being saved");
    let states = [
        (Kind::Emergency, emergency.map(|mode| format!("The emergency switch is at {mode}"))),
        (Kind::Degraded, store.as_ref().and_then(|store| degraded(store, window))),
        (
            Kind::StoreFull,
            store
                .as_ref()
                .filter(|store| store.full)
                .map(|store| format!("The store {} has no room for new buckets", store.address)),
        ),
        (
            Kind::StoreDataLost,
            store.as_ref().filter(|_| window.has_lost_data()).map(|store| {
                let how = store.last_loss.as_deref().unwrap_or_default();
                format!(
                    "The store {} has lost data, so some limits start afresh: {how}",
                    store.address
                )
            }),
        ),
        (Kind::NodeLost, lost(silent_nodes)),
        match &live.error {
            Some(cause) if live.source_unreachable => (
                Kind::RulesSource,
                Some(format!(
                    "The source of the rules is unreachable, so the last good ones stay in force: {cause}"
                )),
            ),
            error => (
                Kind::RulesRejected,
                error.as_ref().map(|cause| format!("The latest rules were not taken: {cause}")),
            ),
        },
        (
            Kind::RulesMismatch,
            live.mismatches
                .iter()
                .map(ToString::to_string)
                .reduce(|all, next| format!("{all}. {next}")),
        ),
        (
            Kind::DataDir,
            (live.disk_error.as_deref().or(unsaved))
                .map(|cause| format!("The data directory cannot be written: {cause}")),
        ),
        (
            Kind::MemoryFull,
            window.has_overflowed().then(|| {
                format!("All {} key slots are taken, so new keys share buckets", memory.max_keys)
            }),
        ),
    ];
    states.into_iter().filter_map(|(kind, is)| Some(Reading::new(kind, 1.0, is?))).collect()
}

/// An application may well exit without closing its limiter, so only servers count.
fn lost(nodes: &[NodeSnapshot]) -> Option<String> {
    let lost =
        nodes.iter().filter(|node| node.state == NodeState::Lost && node.role != Role::Client);
    let name = |node: &NodeSnapshot| match &node.address {
        Some(address) => format!("{} ({address})", node.name),
        None => node.name.clone(),
    };
    let names: Vec<_> = lost.clone().take(NAMED_MAX).map(name).collect();
    let more = and_more(lost.count() - names.len());
    (!names.is_empty())
        .then(|| format!("Gone from the store without a clean stop: {}{more}", names.join(", ")))
}

/// One reading for each rule that has any of these.
fn breakers(tripped: &[Restricted<Tripped>]) -> Vec<Reading> {
    let mut by_rule: Vec<_> = tripped.iter().collect();
    by_rule.sort_by_key(|breaker| (&breaker.rule, &breaker.key));
    let reading = |breakers: &[&Restricted<Tripped>]| {
        let (Restricted { node, rule, key, .. }, more) =
            (breakers[0], and_more(breakers.len() - 1));
        let message =
            format!("The breaker of rule \"{rule}\" is open for \"{key}\" on {node}{more}");
        let reading = Reading::new(Kind::BreakerOpen, 1.0, message);
        Reading { rule: Some(rule.clone()), key: Some(key.clone()), ..reading }
    };
    by_rule.chunk_by(|a, b| a.rule == b.rule).map(reading).collect()
}

fn and_more(count: usize) -> String {
    if count > 0 { format!(" and {count} more") } else { String::new() }
}

/// A store can fail some checks and still answer heartbeats, as when one of its shards is lost.
fn degraded(store: &StoreStatus, window: &Window) -> Option<String> {
    let (address, seconds) = (&store.address, Window::SECONDS);
    match window.degraded_decisions() {
        _ if store.degraded => {
            Some(format!("The store {address} is unreachable, so on_failure decides"))
        }
        0 => None,
        count => Some(format!(
            "on_failure decided {count} of the last {seconds} s's requests, for lack of an answer from the store {address}"
        )),
    }
}

fn latencies(snapshot: &Snapshot, window: &Window) -> impl Iterator<Item = Reading> {
    let reading = |kind, what: &str, p99: Micros| {
        let message = format!("1% of {what} take over {} ms", p99.millis_up());
        Reading::new(kind, p99.as_secs_f64(), message)
    };
    let decisions = format!("the decisions on {}", snapshot.nodes[0].name);
    [
        slow(&window.store()).map(|p99| reading(Kind::StoreLatency, "the calls to the store", p99)),
        slow(&window.decisions()).map(|p99| reading(Kind::ServerLatency, &decisions, p99)),
    ]
    .into_iter()
    .flatten()
}

/// The 99th percentile, or at low traffic the fifth slowest, so that one stall is not an alert.
pub(super) fn slow(latencies: &Latencies) -> Option<Micros> {
    let share = 1.0 - (CASES_MIN - 0.5) / latencies.count() as f64;
    latencies.quantile(share.min(0.99)).filter(|_| share > 0.0)
}

fn denied(rule: &RuleSnapshot, history: &History) -> Option<Reading> {
    let (denied, requests) = history.denied_of(&rule.name, Window::SECONDS);
    // The history holds rates, which need not add up to whole requests.
    (denied.round() >= CASES_MIN).then(|| {
        let share = denied / requests;
        let message =
            format!("Rule \"{}\" is denying {} of its requests", rule.name, percent(share));
        Reading::new(Kind::Denied, share, message)
    })
}

fn used(rule: &RuleSnapshot, used: &KeyUse) -> Reading {
    let (name, key, share) = (&rule.name, &used.key, used.share().into());
    let shadow = if rule.limit.mode == Mode::Shadow { " (shadow)" } else { "" };
    let at = format!("rule \"{name}\"{shadow}");
    if rule.limit.is_per_key() {
        let message = format!("Key \"{key}\" is at {} of its limit under {at}", percent(share));
        Reading { key: Some(key.clone()), ..Reading::new(Kind::KeyUse, share, message) }
    } else {
        let message = format!("Demand is at {} of the limit of {at}", percent(share));
        Reading::new(Kind::RuleUse, share, message)
    }
}

fn percent(share: f64) -> String {
    format!("{:.decimals$}%", share * 100.0, decimals = usize::from(share < 0.1))
}
