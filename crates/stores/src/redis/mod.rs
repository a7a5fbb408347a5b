//! Redis or Valkey as the store: standalone, behind Redis Sentinel, or as a cluster.
//!
//! Each request of a batch becomes a [`Settlement`], whose parts are gathered into calls of
//! `settle.lua`. The [`Client`] takes a call to the primary that the [`topology`] names, over that
//! server's one [`link`].

mod address;
mod board;
mod client;
mod keys;
mod link;
mod pulse;
mod settlement;
#[cfg(test)]
mod tests;
mod topology;
mod wire;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use sluicegate_core::Verdict;

use self::address::Address;
use self::client::{Client, Refusal};
use self::keys::Keys;
use self::settlement::{Part, Settlement};
use self::wire::Arguments;
use super::backend::{Answer, Backend, Beat, Failure, News, Request};
use super::dial::Dialer;
use sluicegate_core::Error;
use crate::StoreOptions;

/// A call takes no further request once it has this many lines, which hold Redis for about 0.5 ms.
const CALL_LINES: usize = 128;
const NOT_UNDERSTOOD: &str = "Redis's reply is not understood";

pub(super) fn open(options: &StoreOptions) -> Result<Arc<dyn Backend>, Error> {
    let address = Address::parse(&options.url)
        .map_err(|cause| Error::Store(format!("the Redis address is not valid: {cause}")))?;
    let dialer = Dialer::new(address.tls, options.ca_file.as_deref())?;
    Ok(Arc::new(Redis {
        keys: Keys::new(&options.key_prefix)?,
        client: Client::new(address, dialer),
    }))
}

struct Redis {
    keys: Keys,
    client: Client,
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
    async fn settle_batch(&self, batch: &[Request], answer: Answer<'_>) {
        let mut due = Vec::with_capacity(batch.len());
        let start = |(request, lines): (usize, _)| {
            Settlement::start(request, Vec::as_slice(lines), self.client.is_cluster(), &mut due)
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

    fn settle<'a>(&'a self, batch: &'a [Request], answer: Answer<'a>) -> BoxFuture<'a, ()> {
        self.settle_batch(batch, answer).boxed()
    }

    fn beat(&self, beat: Beat) -> BoxFuture<'_, Result<News, Failure>> {
        self.post(beat).boxed()
    }

    fn swap_document(&self, seen: u64, text: String) -> BoxFuture<'_, Result<bool, Failure>> {
        self.swap(seen, text).boxed()
    }
}
