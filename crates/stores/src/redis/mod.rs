//! Redis or Valkey as the store: standalone, behind Redis Sentinel, or as a cluster.
//!
//! Each request of a batch becomes a [`Settlement`], whose parts are gathered into calls of
//! `settle.lua`. The [`Client`] takes a call to the primary that the [`topology`] names, over that
//! server's one [`link`].

mod activity;
mod address;
mod client;
mod heartbeat;
mod keys;
mod link;
mod logs;
mod monitor;
mod settlement;
#[cfg(test)]
mod tests;
mod topology;
mod wire;

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::Membership;
use sluicegate_core::store::{BucketCharge, Failure, Shard, StoreRequest};
use sluicegate_core::{Error, Key, Verdict};
use tokio::task::JoinSet;

use self::client::{Client, Refusal};
use self::heartbeat::Exchange;
use self::keys::{Bucket, Keys};
use self::monitor::{Losses, Monitor};
use self::settlement::{Part, Settlement};
use self::wire::Arguments;
use crate::backend::{Answer, Backend, Condition, Sealing, within_document_timeout};
use crate::{StoreOptions, reports};

/// A call takes no further request once it has this many lines, which hold Redis for about 0.5 ms.
const CALL_LINES: usize = 128;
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
        let client = Arc::new(Client::new(options)?);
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

/// Parts for one slot that share a script call.
struct Call {
    parts: Vec<Part>,
    arguments: Arguments,
}

/// Empties `due` into calls, keeping the order within each slot.
fn gather(due: &mut Vec<Part>, settlements: &[Settlement<'_>]) -> Vec<Call> {
    due.sort_by_key(|part| part.slot);
    let mut calls = Vec::<Call>::new();
    for part in due.drain(..) {
        let has_room = |call: &Call| {
            let other = &call.parts[0];
            other.slot == part.slot
                && !(other.is_alone || part.is_alone)
                && call.arguments.lines() < CALL_LINES
        };
        if !calls.last().is_some_and(has_room) {
            calls.push(Call { parts: Vec::new(), arguments: Arguments::default() });
        }
        let call = calls.last_mut().expect("there is one by now");
        call.arguments.push(settlements[part.request].charges(&part));
        call.parts.push(part);
    }
    calls
}

impl Redis {
    async fn settle_batch(&self, batch: &[StoreRequest], answer: Answer<'_>) {
        let mut due = Vec::with_capacity(batch.len());
        let start = |(request, lines): (usize, _)| {
            Settlement::start(
                request,
                StoreRequest::as_slice(lines),
                &self.keys,
                self.client.is_cluster(),
                &mut due,
            )
        };
        let mut settlements: Vec<_> = batch.iter().enumerate().map(start).collect();
        let mut calls = FuturesUnordered::new();
        loop {
            // Replies that have come together are read first, so that what follows them shares calls.
            let answered = match calls.next().now_or_never().flatten() {
                Some(answered) => Some(answered),
                None => {
                    calls.extend(gather(&mut due, &settlements).into_iter().map(|call| async {
                        let Call { parts, arguments } = { call };
                        let reply = self.call(parts[0].slot, &arguments).await;
                        (parts, reply)
                    }));
                    calls.next().await
                }
            };
            let Some((parts, reply)) = answered else { return };
            let mut reply = reply.as_deref();
            for part in parts {
                let (request, settlement) = (part.request, &mut settlements[part.request]);
                match &mut reply {
                    Ok(verdicts) => settlement.record(&part, verdicts),
                    Err(refusal) if refusal.is_migrating && !part.is_alone => {
                        settlement.split(part, &mut due);
                    }
                    Err(refusal) => settlement.fail(&refusal.failure),
                }
                if let Some(result) = settlement.advance(&mut due) {
                    answer(request, result);
                }
            }
        }
    }

    /// A call that was written for another time than the server's does nothing, and is written anew.
    async fn call(&self, slot: u16, arguments: &Arguments) -> Result<Vec<Verdict>, Refusal> {
        // One miss may be for a clock that was set, and another for a midnight.
        for _ in 0..3 {
            let write = |command: &mut _, now| arguments.write(command, &self.keys, now);
            let (reply, session) = self.client.run(&wire::SETTLE, slot, write).await?;
            let read =
                if let Value::BulkString(reply) = reply { arguments.read(&reply) } else { None };
            let (now, verdicts) = read.ok_or_else(|| Failure::unknown(NOT_UNDERSTOOD))?;
            session.set_clock(now);
            if let Some(verdicts) = verdicts {
                return Ok(verdicts);
            }
        }
        Err(Failure::uncharged("Redis's clock keeps jumping").into())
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
        self.settle_batch(batch, answer).boxed()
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
