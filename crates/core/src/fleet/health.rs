//! Which of the store's shards are worth waiting for.

use std::collections::BTreeMap;

use crate::store::{BucketCharge, Shard};
use crate::{Micros, Timestamp};

/// After so many failed round trips in a row, checks stop waiting for a shard.
const FAILURES_MAX: u32 = 3;
/// How often an unreachable shard is probed.
pub(super) const PROBE_EVERY: Micros = Micros::from_millis(100);

/// What a dispatcher has seen of its store.
#[derive(Clone, Debug, Default)]
pub struct StoreHealth {
    /// Whether the first heartbeat has been answered or has failed.
    pub contacted: bool,
    /// Whether a heartbeat has been answered.
    pub answered: bool,
    /// The shards that are unreachable.
    pub shards_down: usize,
    /// Whether the shard that holds the heartbeat and the document is among them.
    pub is_unreachable: bool,
    /// Round trips made for checks, leases and shares. Concurrent checks share one.
    pub round_trips: u64,
    /// Round trips made only for a heartbeat or a probe.
    pub heartbeats: u64,
    /// The round trips in which something failed or timed out.
    pub errors: u64,
    /// What went wrong most recently.
    pub last_error: Option<String>,
    /// The buckets being leased.
    pub leases: u64,
}

#[derive(Default)]
struct ShardHealth {
    /// The calls that it has yet to answer.
    outstanding: u32,
    /// When it last answered, or was asked after having nothing to answer.
    heard: Timestamp,
    answered_at: Option<Timestamp>,
    failures: u32,
    is_down: bool,
    /// A bucket in it whose charge failed. While there is one, a heartbeat does not vouch for the shard.
    suspect: Option<BucketCharge>,
    next_probe: Timestamp,
}

/// Times are on the dispatcher's attentive clock.
#[derive(Default)]
pub(super) struct Health {
    shards: BTreeMap<Shard, ShardHealth>,
    down: usize,
}

impl Health {
    pub(super) fn shards_down(&self) -> usize {
        self.down
    }

    pub(super) fn is_down(&self, shard: Shard) -> bool {
        self.down > 0 && self.shards.get(&shard).is_some_and(|shard| shard.is_down)
    }

    /// Notes a call, and says since when the shard has owed an answer without giving one.
    pub(super) fn asked(&mut self, shard: Shard, now: Timestamp) -> Timestamp {
        let shard = self.shards.entry(shard).or_default();
        if shard.outstanding == 0 {
            shard.heard = now;
        }
        shard.outstanding += 1;
        shard.heard
    }

    /// Notes that a call is over, however it went.
    pub(super) fn ended(&mut self, shard: Shard) {
        self.shards.entry(shard).and_modify(|shard| shard.outstanding -= 1);
    }

    /// The shard answered later than a check would have waited, which does not make it worth waiting for.
    pub(super) fn answered_late(&mut self, shard: Shard, now: Timestamp) {
        let shard = self.shards.entry(shard).or_default();
        (shard.heard, shard.answered_at) = (now, Some(now));
    }

    /// The shard answered a charge or, if `is_heartbeat`, a heartbeat.
    pub(super) fn answered(&mut self, shard: Shard, is_heartbeat: bool, now: Timestamp) {
        let shard = self.shards.entry(shard).or_default();
        if is_heartbeat && shard.suspect.is_some() {
            return;
        }
        (shard.heard, shard.answered_at) = (now, Some(now));
        (shard.failures, shard.suspect) = (0, None);
        self.down -= usize::from(std::mem::take(&mut shard.is_down));
    }

    /// A round trip to the shard failed. It is down once several have, with no answer for `timeout`.
    pub(super) fn failed(
        &mut self,
        shard: Shard,
        suspect: Option<BucketCharge>,
        timeout: Micros,
        now: Timestamp,
    ) {
        let shard = self.shards.entry(shard).or_default();
        shard.failures = shard.failures.saturating_add(1);
        shard.suspect = suspect.or(shard.suspect.take());
        let is_silent = shard.answered_at.is_none_or(|at| now.since(at) > timeout);
        if shard.failures >= FAILURES_MAX && is_silent && !shard.is_down {
            (shard.is_down, self.down) = (true, self.down + 1);
        }
    }

    /// The buckets by which to probe the shards that are due for it. A shard whose bucket has `moved`
    /// to another is forgotten.
    pub(super) fn probes(
        &mut self,
        shard_of: impl Fn(&BucketCharge) -> Shard,
        now: Timestamp,
    ) -> Vec<BucketCharge> {
        let mut probes = Vec::new();
        for (&number, shard) in &mut self.shards {
            let Some(suspect) = shard.suspect.as_ref().filter(|_| now >= shard.next_probe) else {
                continue;
            };
            shard.next_probe = now + PROBE_EVERY;
            if shard_of(suspect) == number {
                probes.push(suspect.clone());
            } else {
                (shard.failures, shard.suspect) = (0, None);
                self.down -= usize::from(std::mem::take(&mut shard.is_down));
            }
        }
        probes
    }
}
