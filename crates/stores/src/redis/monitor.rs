//! Looks at each primary once a second, to learn whether it is full and whether it has lost data.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, InfoDict, cmd};
use sluicegate_core::store::Failure;
use tokio::time::sleep;

use super::address::Host;
use super::client::Client;
use super::keys::Keys;
use super::link::Script;

static MARKER: Script = Script::new(include_str!("marker.lua"));

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Longer than an outage, so that a marker which is gone after one has been lost.
const MARKER_LIFE: Duration = Duration::from_secs(86_400);
/// No bucket is added once this much of `maxmemory` is used, so that a flood of keys leaves room for
/// the buckets that exist and for other applications.
const FULL_PERCENT: u64 = 95;
/// Lower, so that the state does not change with every key.
const ROOM_PERCENT: u64 = 93;

/// The losses of data that have been noticed.
#[derive(Clone, Default)]
pub(super) struct Losses {
    pub(super) count: u64,
    pub(super) last: Option<String>,
}

pub(super) struct Monitor {
    client: Arc<Client>,
    keys: Keys,
    /// The id and count of the marker in each slot, and when they were seen.
    markers: Mutex<HashMap<u16, (u64, u64, Instant)>>,
    /// The id of each server's process, and how many keys that had evicted.
    evictions: Mutex<HashMap<Host, (Option<String>, u64)>>,
    losses: Mutex<Losses>,
}

impl Monitor {
    pub(super) fn new(client: Arc<Client>, keys: Keys) -> Self {
        Self {
            client,
            keys,
            markers: Mutex::default(),
            evictions: Mutex::default(),
            losses: Mutex::default(),
        }
    }

    pub(super) fn losses(&self) -> Losses {
        self.losses.lock().clone()
    }

    pub(super) async fn run(self: Arc<Self>) {
        for turn in 0.. {
            self.look(turn).await;
            sleep(LOOK_EVERY).await;
        }
    }

    /// Looks at every primary. Behind a proxy, where they cannot be told apart, the tags take turns.
    pub(super) async fn look(&self, turn: usize) {
        let mut slots: Vec<_> = Keys::bucket_slots().collect();
        if self.client.is_behind_proxy() {
            slots = vec![slots[turn % slots.len()]];
        } else {
            slots.sort_by_key(|&slot| self.client.shard_of(slot));
            slots.dedup_by_key(|slot| self.client.shard_of(*slot));
        }
        // A server that fails here fails checks and heartbeats too, and those report it.
        join_all(slots.into_iter().map(|slot| self.look_at(slot))).await;
    }

    async fn look_at(&self, slot: u16) -> Result<(), Failure> {
        let (has_lost_marker, is_out_of_memory) = self.advance_marker(slot).await?;
        let link = self.client.primary(slot).await?;
        if has_lost_marker {
            self.note(&link.host, "has lost data, as after a flush, a restart or a failover");
        }
        // An ACL or a proxy may refuse this, or leave fields out.
        let info = InfoDict::from_redis_value(link.session().await?.call(&cmd("INFO")).await?);
        let info = info.unwrap_or_else(|_| InfoDict::new(""));
        let number = |field| info.get::<u64>(field).unwrap_or(0);

        let (process, evicted) = (info.get("run_id"), number("evicted_keys"));
        let before = self.evictions.lock().insert(link.host.clone(), (process.clone(), evicted));
        if before.is_some_and(|before| before.0 == process && before.1 < evicted) {
            self.note(&link.host, "has evicted keys; set its maxmemory-policy to noeviction");
        }

        let used = number("used_memory").saturating_sub(number("mem_not_counted_for_evict"));
        let percent = if link.is_full() { ROOM_PERCENT } else { FULL_PERCENT };
        let evicts = info.get::<String>("maxmemory_policy").is_some_and(|it| it != "noeviction");
        let is_nearly_full = (used * 100).checked_div(number("maxmemory")) >= Some(percent);
        link.set_full(is_out_of_memory || is_nearly_full && !evicts);
        Ok(())
    }

    /// Says whether the marker had been lost, and whether the server is out of memory.
    async fn advance_marker(&self, slot: u16) -> Result<(bool, bool), Failure> {
        let seen =
            self.markers.lock().get(&slot).filter(|it| it.2.elapsed() < MARKER_LIFE).copied();
        let (key, asked_at) = (self.keys.in_slot(slot, "marker"), Instant::now());
        let write = |command: &mut Cmd| {
            command.arg(1).arg(&key).arg(seen.map_or((0, 0), |(id, count, _)| (id, count)));
            command.arg(fastrand::u64(1..)).arg(MARKER_LIFE.as_millis() as u64);
        };
        let (id, count, is_out_of_memory) = self.client.ask(&MARKER, slot, write).await?;
        self.markers.lock().insert(slot, (id, count, asked_at));
        Ok((seen.is_some_and(|seen| seen.0 != id), is_out_of_memory))
    }

    fn note(&self, server: &Host, loss: &str) {
        let mut losses = self.losses.lock();
        losses.count += 1;
        losses.last = Some(format!("{server} {loss}"));
    }
}
