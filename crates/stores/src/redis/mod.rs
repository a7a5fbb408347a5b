//! Redis or Valkey as the store: standalone, behind Redis Sentinel, or as a cluster.
//!
//! A [`batch`] of requests becomes calls of the [`script`].
//! The [`Client`] takes a call to the primary that the [`topology`] names, over that
//! server's one [`link`].

mod address;
mod batch;
mod client;
mod heartbeat;
mod keys;
mod link;
mod logs;
mod monitor;
mod proxy;
mod script;
mod settlement;
#[cfg(test)]
mod tests;
mod topology;
mod totals;

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::Membership;
use sluicegate_core::store::{BucketCharge, Failure, Shard, StoreRequest};
use sluicegate_core::{Error, Key};
use tokio::task::JoinSet;

use self::client::Client;
use self::heartbeat::Exchange;
use self::keys::{Bucket, Keys};
use self::monitor::{Losses, Monitor};
#[cfg(fuzzing)]
pub use self::script::read_stored;
use crate::backend::{Answer, Backend, Condition, Sealing, within_document_timeout};
use crate::{StoreOptions, reports};

const NOT_UNDERSTOOD: &str = "Redis's reply is not understood";

pub(super) fn open(
    options: &StoreOptions,
    membership: &Arc<Membership>,
) -> Result<Arc<dyn Backend>, Error> {
    Ok(Arc::new(Redis::new(options, membership)?))
}

struct Redis {
    keys: Keys,
    client: Arc<Client>,
    membership: Arc<Membership>,
    /// Held through each heartbeat, since each builds on the last.
    exchange: tokio::sync::Mutex<Exchange>,
    monitor: Arc<Monitor>,
    /// Started by the first heartbeat, which has a runtime.
    monitor_task: OnceLock<JoinSet<()>>,
}

impl Redis {
    fn new(options: &StoreOptions, membership: &Arc<Membership>) -> Result<Self, Error> {
        let keys = Keys::new(&options.key_prefix, options.fleet_secret)?;
        let client = Arc::new(Client::new(options, &keys)?);
        Ok(Self {
            monitor: Arc::new(Monitor::new(Arc::clone(&client), keys.clone())),
            keys,
            client,
            membership: Arc::clone(membership),
            exchange: tokio::sync::Mutex::default(),
            monitor_task: OnceLock::new(),
        })
    }
}

impl Backend for Redis {
    fn address(&self) -> String {
        format!("{} (key prefix {})", self.client.address, self.keys.prefix)
    }

    fn condition(&self) -> Condition {
        let Losses { count, last } = self.monitor.losses();
        Condition {
            is_token_server: false,
            is_sharded: self.client.is_cluster(),
            pipelines_heartbeats: !self.client.is_cluster(),
            heartbeat_shard: self.client.shard_of(Keys::fleet_slot()),
            is_full: self.client.is_any_full(),
            data_losses: count,
            last_loss: last,
        }
    }

    fn shard_of(&self, bucket: &BucketCharge) -> Shard {
        if !self.client.is_cluster() {
            return Shard::default();
        }
        self.client.shard_of(Bucket::of(bucket, &self.keys.secret).slot())
    }

    fn seal(&self, bucket: &BucketCharge) -> Option<Key<'static>> {
        Some(Bucket::seal(bucket, &self.keys.secret))
    }

    fn sealing(&self) -> Option<Sealing> {
        Some(Sealing::Redis(self.keys.secret.fingerprint()))
    }

    fn apply<'a>(&'a self, batch: &'a [StoreRequest], answer: Answer<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            match self.client.detect_proxy().await {
                Ok(()) => self.apply_batch(batch, answer).await,
                Err(failure) => (0..batch.len()).for_each(|at| answer(at, Err(failure.clone()))),
            }
        })
    }

    fn heartbeat(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            self.monitor_task.get_or_init(|| JoinSet::from_iter([Arc::clone(&self.monitor).run()]));
            self.report(|| self.membership.outgoing()).await
        })
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        // If this fails, the report runs out by itself.
        self.report(|| reports::last(&self.membership)).map(drop).boxed()
    }

    fn swap_document(&self, seen: u64, text: String) -> BoxFuture<'_, Result<bool, Failure>> {
        Box::pin(async move {
            reports::follow_swap(self, &self.membership, seen, &text, self.swap(seen, &text)).await
        })
    }

    fn call_logs(&self, call: LogCall) -> BoxFuture<'_, Result<LogReply, Failure>> {
        Box::pin(async move { within_document_timeout(self.answer_logs(&call)).await })
    }
}
