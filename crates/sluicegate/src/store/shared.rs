//! What the limiter needs from a store that other nodes use too.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use sluicegate_core::{Charge, Verdict};

use super::{Line, Membership};
use crate::Timestamp;
use crate::clock::Clock;
use crate::memory::{BucketId, Memory};
use crate::metrics::Latencies;

/// Why a shared store gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub(crate) String);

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
    /// Whether decisions are being made by `on_failure`.
    pub degraded: bool,
    /// The last known number of nodes on the store.
    pub fleet_size: u32,
    /// Round trips made for checks and leases. Concurrent checks share one.
    pub round_trips: u64,
    /// Round trips made to post, and to probe during an outage.
    pub heartbeats: u64,
    /// How long the round trips of both kinds took.
    pub latency: Latencies,
    /// The round trips of both kinds in which something failed or timed out.
    pub errors: u64,
    /// What went wrong most recently.
    pub last_error: Option<String>,
    /// The buckets being leased.
    pub leases: u64,
    /// Requests admitted on leased tokens, without the store.
    pub leased_decisions: u64,
    /// Requests denied from memory, without the store.
    pub remembered_denials: u64,
    /// Requests decided by `on_failure`.
    pub degraded_decisions: u64,
}

/// The parts of its limiter that a shared store works with.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) clock: Clock,
    /// Holds the buckets of `scope: node`.
    pub(crate) memory: Arc<Memory>,
    pub(crate) membership: Arc<Membership>,
}

/// A store that other nodes use too, with this node's leases and failure policy in front of it.
pub(crate) trait Shared: Send + Sync {
    /// Settles a request's lines, of either scope, all or nothing.
    ///
    /// `None` means that the verdicts are filled in. Otherwise the request is already on its way, and
    /// the future gives the same lines, settled, within the timeout and on any runtime. If it is
    /// dropped the charges stand, but holds are released.
    fn settle(
        &self,
        lines: &mut [Line<'_>],
        now: Timestamp,
    ) -> Option<BoxFuture<'static, Vec<Line<'static>>>>;

    /// The verdict on a request whose only charge is this take from a fleet's bucket, if a lease or a
    /// remembered denial gives it. Otherwise nothing is charged.
    fn take_leased(&self, id: BucketId, charge: &Charge, now: Timestamp) -> Option<Verdict>;

    /// Drops leases and remembered denials.
    fn forget(&self);

    /// Replaces the store's control document if its revision is still `seen`, and says whether it was.
    fn swap_document(
        &self,
        seen: u64,
        text: String,
    ) -> BoxFuture<'static, Result<bool, StoreError>>;

    fn status(&self) -> StoreStatus;

    /// Hands back what can be handed back, leaves the fleet and stops. Blocks for at most the timeout.
    fn close(&self);
}
