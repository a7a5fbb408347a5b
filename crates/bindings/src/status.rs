//! What a health check and a metrics library want to know.

use serde::Serialize;

/// A limiter's health, and its counts since it started.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether rules are loaded, or known to be none, and the store has answered or timed out.
    pub ready: bool,
    /// Where the rules come from, without secrets.
    pub rules_source: String,
    /// Why the latest rules were not taken. The last good ones are still in force.
    pub rules_error: Option<String>,
    /// The store's address without secrets, or `memory`.
    pub store: String,
    /// Whether decisions are being made by `on_failure`.
    pub degraded: bool,
    /// What last went wrong with the store.
    pub store_error: Option<String>,
    /// The last known number of nodes on the store.
    pub fleet_size: u32,
    /// The round trips made for checks and leases.
    pub round_trips: u64,
    /// The requests admitted.
    pub allowed: u64,
    /// The requests denied.
    pub denied: u64,
    /// The rules in force, in order.
    pub rules: Vec<RuleCounts>,
}

/// What one rule made of the requests that it matched.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleCounts {
    /// The rule's name.
    pub name: String,
    /// Requests that fitted it and were admitted.
    pub allowed: u64,
    /// Requests that did not fit it.
    pub denied: u64,
    /// Requests that did not fit it while it was in shadow mode.
    pub shadow_denied: u64,
}

impl Status {
    pub(crate) fn of(limiter: &sluicegate::Limiter) -> Self {
        let snapshot = limiter.metrics().snapshot();
        let store = snapshot.store.as_ref();
        let rules = snapshot.rules.into_iter().map(|rule| RuleCounts {
            name: rule.name,
            allowed: rule.local.allowed,
            denied: rule.local.denied,
            shadow_denied: rule.local.shadow_denied,
        });
        Self {
            ready: snapshot.live.ready,
            rules_source: snapshot.live.source,
            rules_error: snapshot.live.error,
            store: store.map_or("memory", |store| &store.address).to_owned(),
            degraded: store.is_some_and(|store| store.degraded),
            store_error: store.and_then(|store| store.last_error.clone()),
            fleet_size: store.map_or(1, |store| store.fleet_size),
            round_trips: store.map_or(0, |store| store.round_trips),
            allowed: snapshot.local.allowed(),
            denied: snapshot.local.denied(),
            rules: rules.collect(),
        }
    }
}
