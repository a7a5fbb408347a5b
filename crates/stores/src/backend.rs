//! What the fleet's driver needs from a store: Redis, or a token server.
//!
//! A backend only carries calls. Timeouts, retries, leases and the failure policy are the engine's.
//! It is built outside any runtime and without touching the network; its futures then run on the
//! driver's one-thread tokio runtime, several at a time, and may spawn tasks there.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::store::{BucketCharge, Failure, Shard, StoreRequest, Verdicts};
use sluicegate_core::{Digest, Key};

/// A store refuses a batch that reaches it later than this, or than the store's timeout if that is
/// longer. The driver drops the call then.
pub const CALL_TIMEOUT: Duration = sluicegate_core::store::CALL_TIMEOUT.to_duration();

/// The longest that a call may take which can carry a document or a table of some megabytes.
#[cfg(feature = "network")]
pub(crate) const DOCUMENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives up on a call that can carry a document.
#[cfg(feature = "network")]
pub(crate) async fn within_document_timeout<T>(
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let result = tokio::time::timeout(DOCUMENT_TIMEOUT, call).await;
    result.unwrap_or_else(|_| Err(Failure::no_answer(DOCUMENT_TIMEOUT)))
}

/// How keys are [sealed](sluicegate_core::store::seal) for the store that holds the buckets in the end.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sealing {
    /// For a memory store, which hashes keys with this secret.
    Memory(Vec<u8>),
    /// For a Redis, by the fleet secret that has this fingerprint.
    Redis(Digest),
}

/// Takes the answer to the request at a position in a batch.
pub type Answer<'a> = &'a (dyn Fn(usize, Result<Verdicts, Failure>) + Sync);

/// What a backend knows of its store.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    /// Whether it is a token server, and not Redis.
    pub is_token_server: bool,
    /// Whether its buckets are in several shards, or on several servers.
    pub is_sharded: bool,
    /// Whether a heartbeat that starts with a batch travels in the same round trip.
    pub pipelines_heartbeats: bool,
    /// The shard that takes the heartbeat and holds the document.
    pub heartbeat_shard: Shard,
    /// Whether it, or a shard of it, has no room for new buckets.
    pub is_full: bool,
    /// How often the store has been found to have lost data.
    pub data_losses: u64,
    /// How it lost data most recently.
    pub last_loss: Option<String>,
}

/// A connection to a shared store, which mends itself.
pub trait Backend: Send + Sync {
    /// The store's address, without secrets.
    fn address(&self) -> String;

    /// What is known of the store by now.
    fn condition(&self) -> Condition;

    /// The shard that holds a bucket, as far as is known by now.
    fn shard_of(&self, bucket: &BucketCharge) -> Shard;

    /// A [sealed](sluicegate_core::store::seal) key by which this store finds the same bucket, even
    /// after a restart of this node; `None` if that cannot be known yet.
    fn seal(&self, bucket: &BucketCharge) -> Option<Key<'static>>;

    /// How this node's own clients must seal keys; `None` if that cannot be known yet.
    fn sealing(&self) -> Option<Sealing>;

    /// Applies each request, and calls `answer` once for each as soon as it can. Requests start in order, as
    /// do batches in the order that they are first polled. One with a record, or with buckets on several
    /// shards, may take further round trips and be overtaken.
    fn apply<'a>(&'a self, batch: &'a [StoreRequest], answer: Answer<'a>) -> BoxFuture<'a, ()>;

    /// Sends this node's report, and brings the membership's other reports and document up to date.
    fn heartbeat(&self) -> BoxFuture<'_, Result<(), Failure>>;

    /// Takes this node's report down, but for its last counts and denials.
    fn leave(&self) -> BoxFuture<'_, ()>;

    /// Stores `text` if the revision is still `seen`, and says whether it was. Either way the
    /// membership then has the store's latest document. It gives up by itself after some seconds.
    fn swap_document(&self, seen: u64, text: String) -> BoxFuture<'_, Result<bool, Failure>>;

    /// Carries out one call to the store's logs. It gives up by itself after some seconds.
    fn call_logs(&self, call: LogCall) -> BoxFuture<'_, Result<LogReply, Failure>>;
}
