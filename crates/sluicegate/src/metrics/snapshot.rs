//! A limiter's metrics as plain data.

use serde::{Deserialize, Serialize};
use sluicegate_core::rules::{Rule, Scope};
use sluicegate_core::{Mode, Quota, Rate};

use super::keys::GENERATION;
use super::{Counts, Decisions, KeyUse, Latencies, Restrictions};
use crate::protect::{AdaptiveLimit, BreakerStatus, Shedding, TightenedKey};
use crate::store::StoreStatus;
use crate::{MemoryStatus, Micros, Timestamp};

/// A limiter's metrics at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// That moment, on the limiter's clock.
    pub at: Timestamp,
    /// The end of the second that the rates are of.
    pub second: Timestamp,
    /// False while a server leaves following the other nodes to others, so that its figures are its own.
    pub covers_fleet: bool,
    /// The requests decided on this node.
    pub local: Decisions,
    /// On a token server, once it has had a client: the requests that its clients decided.
    pub clients: Option<Decisions>,
    /// How long this node's decisions took, waiting for the store included.
    pub latency: Latencies,
    /// This node's rules in order, then on a server those that only other nodes have.
    pub rules: Vec<RuleSnapshot>,
    /// This node, then on a server the others that are reporting.
    pub nodes: Vec<NodeSnapshot>,
    /// On a server, the nodes that are lost or unknown. No figure includes them.
    pub silent_nodes: Vec<NodeSnapshot>,
    /// The buckets in this node's memory.
    pub memory: MemoryStatus,
    /// The shared store, if there is one.
    pub store: Option<StoreStatus>,
    /// The rules' version and the emergency switch.
    pub live: crate::live::Status,
    /// This node's breakers.
    pub breakers: Vec<BreakerStatus>,
    /// The keys that this node has tightened.
    pub tightened: Vec<TightenedKey>,
    /// The buckets that shed requests by `priorities` and `fair`.
    pub shedding: Vec<Shedding>,
    /// The first few tripped breakers and tightened keys of each of [`nodes`](Self::nodes).
    pub restrictions: Restrictions,
}

/// One rule's metrics.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleSnapshot {
    /// The rule's name.
    pub name: String,
    /// What it allows now.
    pub limit: Limit,
    /// Its totals on this node.
    pub local: Counts,
    /// On a token server, once it has had a client: its totals on the clients. Where several token
    /// servers share a store, each client is counted by one of them.
    pub clients: Option<Counts>,
    /// Its last second, on all of [`Snapshot::nodes`].
    pub per_second: Counts<f64>,
    /// Its bucket that is nearest the limit, on all of [`Snapshot::nodes`].
    pub fullest: Option<KeyUse>,
    /// The ten that are nearest it.
    #[serde(skip)]
    pub fullest_keys: Vec<KeyUse>,
    /// The tokens a second that it holds all of [`Snapshot::nodes`] to, if it is one such rate.
    pub fleet_limit: Option<f64>,
}

/// What a rule allows each of its buckets now, where no override fits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    /// In words, such as `5000/s, burst 8000`.
    pub text: String,
    /// Tokens a second, if it limits a rate.
    pub per_second: Option<f64>,
    /// Tokens at once, if it limits concurrency.
    pub at_once: Option<u64>,
    /// The attributes that make up a key, joined by commas; empty if the rule has one bucket.
    pub per: String,
    /// Whether the rule may deny.
    pub mode: Mode,
    /// Whether each node has buckets of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_per_node: bool,
    /// Whether it is a quota, such as `100/day`, of which a rate a second says little.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_slow: bool,
    /// Whether each key's total is kept for each period.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_usage: bool,
}

impl Limit {
    pub(super) fn new(rule: &Rule, quota: &Quota, adapted: Option<&AdaptiveLimit>) -> Self {
        let is_rare = quota.rate().is_some_and(|rate| rate.per_second() < 1.0);
        let is_slow = |period| period >= Micros::from_secs(60) || period > GENERATION && is_rare;
        let written = Self {
            text: quota.to_string(),
            per_second: match quota {
                Quota::Blocked => Some(0.0),
                _ => quota.rate().map(Rate::per_second),
            },
            at_once: quota.limit().filter(|_| matches!(quota, Quota::Concurrency(_))),
            per: rule.per.join(", "),
            mode: rule.mode,
            is_per_node: rule.scope == Scope::Node,
            is_slow: quota.period().is_some_and(is_slow),
            has_usage: rule.usage.is_some(),
        };
        let Some(adapted) = adapted else { return written };
        let per_second =
            written.per_second.map(|rate| rate * adapted.per_second / adapted.configured);
        let percent = adapted.per_second / adapted.configured * 100.0;
        Self { text: format!("{}, adapted to {percent:.0}%", written.text), per_second, ..written }
    }

    /// Whether the rule has a bucket for each key.
    pub fn is_per_key(&self) -> bool {
        !self.per.is_empty()
    }
}

/// What a node is to the others on its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The library in an application.
    #[default]
    Client,
    /// A server whose store is a token server, which counts it among its clients.
    Sidecar,
    /// A server on the memory store or on Redis.
    TokenServer,
}

/// Whether a node is reporting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NodeState {
    /// It is.
    #[default]
    Up,
    /// Nothing new has come from it, as when the store is unreachable.
    Unknown,
    /// It has gone from a store that is answering, without having stopped in good order.
    Lost,
}

/// One node, as it last reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeSnapshot {
    /// Its host's name and its process id.
    pub name: String,
    /// Where it listens, if it is a server.
    pub address: Option<String>,
    /// What it is.
    pub role: Role,
    /// Whether it is reporting.
    pub state: NodeState,
    /// Whether it decides by `on_failure`.
    pub degraded: bool,
    /// The buckets that it is leasing.
    pub leases: u64,
    /// Equal on nodes that have the same rules file.
    pub rules_checksum: u32,
    /// The requests that it admitted in the last second.
    pub allowed_per_second: f64,
    /// The requests that it denied in the last second.
    pub denied_per_second: f64,
    /// The 99th percentile of their latency, in milliseconds.
    pub p99_ms: Option<f64>,
}

impl NodeSnapshot {
    /// Whether both are servers on one host and address.
    pub(super) fn takes_place_of(&self, other: &Self) -> bool {
        fn host(node: &NodeSnapshot) -> Option<&str> {
            node.name.rsplit_once('/').map(|(host, _)| host)
        }
        self.address.is_some() && self.address == other.address && host(self) == host(other)
    }
}
