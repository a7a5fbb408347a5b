//! Finds out whether one address stands for a sharded service, whose calls may name only one slot.
//!
//! Most such services refuse any other call. Some send it to the shard of its first key, where the
//! other buckets would be counted a second time, so each new connection tries whether a key that it
//! has written can be read beside keys of other slots.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Value, pipe};
use sluicegate_core::store::Failure;

use super::keys::Keys;
use super::link::Session;

/// With two shards, the chance that all these slots are on the same one is one in 32,768.
const SLOTS_TRIED: usize = 16;
const WRITE: &str = "return redis.call('SET', KEYS[1], '', 'PX', '5000')";
const READ: &str = "return redis.call('GET', KEYS[2])";
/// What a service says, in lower case, of a call with keys in several slots.
const CROSS_SLOT: [&str; 2] = ["crossslot", "same slot"];

pub(super) struct ProxyDetector {
    probes: Vec<String>,
    is_found: AtomicBool,
}

impl ProxyDetector {
    pub(super) fn new(keys: &Keys) -> Self {
        let slots = Keys::bucket_slots().step_by(Keys::bucket_slots().count() / SLOTS_TRIED);
        Self {
            probes: slots.map(|slot| keys.in_slot(slot, "probe")).collect(),
            is_found: false.into(),
        }
    }

    pub(super) fn is_found(&self) -> bool {
        self.is_found.load(Relaxed)
    }

    /// Says whether an error is a sharded service's refusal of a call, and remembers that.
    pub(super) fn hear(&self, error: &str) -> bool {
        let is_cross_slot = CROSS_SLOT.iter().any(|words| error.to_lowercase().contains(words));
        self.is_found.fetch_or(is_cross_slot, Relaxed);
        is_cross_slot
    }

    pub(super) async fn probe(&self, session: &Session) -> Result<(), Failure> {
        let (mut commands, written) = (pipe(), &self.probes[0]);
        commands.cmd("EVAL").arg(WRITE).arg(1).arg(written);
        for other in &self.probes[1..] {
            commands.cmd("EVAL").arg(READ).arg(2).arg(other).arg(written);
        }
        if let [Value::Okay, reads @ ..] = &session.call_all(&commands).await?[..] {
            self.is_found.fetch_or(reads.contains(&Value::Nil), Relaxed);
        }
        Ok(())
    }
}
