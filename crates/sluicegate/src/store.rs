//! How to reach a shared store, and how it is doing.

use serde::Serialize;
pub use sluicegate_core::membership::{Membership, NodeId, NodeReport as Post};
pub use sluicegate_stores::StoreOptions;

use crate::histogram::Latencies;

/// How a limiter's store is doing.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StoreStatus {
    /// The store's address, without secrets.
    pub address: String,
    /// Whether the store has answered or timed out at least once.
    pub contacted: bool,
    /// Whether it has answered at least once.
    pub answered: bool,
    /// Whether it, or a shard of it, is unreachable, so that `on_failure` decides.
    pub degraded: bool,
    /// Whether it, or a shard of it, has no room for new buckets.
    pub full: bool,
    /// How often it has been found to have lost data.
    pub data_losses: u64,
    /// How it lost data most recently.
    pub last_loss: Option<String>,
    /// The last known number of nodes on the store.
    pub fleet_size: u32,
    /// Round trips made for checks, leases and shares. Concurrent checks share one.
    pub round_trips: u64,
    /// Round trips made only for a heartbeat, or to probe during an outage.
    pub heartbeats: u64,
    /// How long the round trips of both kinds took.
    pub latency: Latencies,
    /// The round trips of both kinds in which something failed or timed out.
    pub errors: u64,
    /// What went wrong most recently.
    pub last_error: Option<String>,
    /// The buckets being leased.
    pub leases: u64,
    /// Requests admitted on leases and standing shares, without the store.
    pub leased_decisions: u64,
    /// Requests denied from memory, without the store.
    pub remembered_denials: u64,
    /// Requests decided without a store that they needed.
    pub degraded_decisions: u64,
    /// The entries of the journal, which holds what the store has yet to hear of an outage.
    pub journal: u64,
    /// The admissions during an outage that the journal had no room for.
    pub unrecorded: u64,
}
