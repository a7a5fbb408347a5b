//! The memory store.
//!
//! Buckets are spread over [`SHARDS`] tables by a secretly seeded 128-bit hash, which is also their
//! identity: keys themselves are not kept. A request locks the shards of all its buckets, in order, so
//! it is applied all or nothing.

mod apply;
pub(crate) mod lock;
mod overflow;
mod records;
mod shard;
mod table;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::{Charge, Family, Micros, Timestamp};
use xxhash_rust::xxh3::xxh3_128_with_secret;

use self::lock::{Guard, Lock};
use self::overflow::is_overflow;
pub use self::shard::Record;
use self::shard::Shard;
use crate::RuleName;
use crate::op::{BucketId, Operation};

/// Enough that threads seldom meet, and that rebuilding one of 10,000,000 keys takes about 1 ms.
pub const SHARDS: usize = u128::BITS as usize;
/// A recovered bucket is kept this long, so that a key in steady use is not dropped and added again.
const GRACE: Micros = Micros::from_secs(3);
/// Routine sweeps rebuild a shard once one bucket in this many has recovered.
const SWEEP_WORTH: usize = 8;

/// Seeds the hash. A data directory keeps it with the usage, which is filed under that hash.
pub type Secret = [u8; 192];

#[derive(Default)]
#[repr(align(64))]
struct Padded<T>(T);

/// The counts that change as keys come and go, kept apart from what every check reads.
#[derive(Default)]
struct Stats {
    keys: AtomicUsize,
    overflowed: AtomicU64,
    searched_at: AtomicU64,
    warned_at: AtomicU64,
    next_swept: AtomicUsize,
    save_failures: AtomicU64,
    unsaved: AtomicBool,
}

/// How the memory store is doing.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct MemoryStatus {
    /// The buckets held, apart from overflow buckets.
    pub keys: usize,
    /// The most buckets that it gives a slot of their own.
    pub max_keys: usize,
    /// The charges that have gone to an overflow bucket because it was full.
    pub overflowed: u64,
    /// The saves to the data directory that have failed.
    pub save_failures: u64,
    /// Whether the data directory is behind because saving fails.
    pub unsaved: bool,
}

/// The buckets of one process.
pub struct Memory {
    secret: Secret,
    shards: Box<[Padded<Lock<Shard>>; SHARDS]>,
    max_keys: usize,
    stats: Padded<Stats>,
}

/// What the less usual steps read of an operation. They are given this, so that a [take] can stay in the
/// registers.
///
/// [take]: crate::op::Take
struct Target<'c> {
    bucket: RuleName,
    id: BucketId,
    charge: &'c Charge,
}

impl Target<'_> {
    #[inline(always)]
    fn with<R>(op: &impl Operation, step: impl FnOnce(&Target<'_>) -> R) -> R {
        let charge = if let Some(op) = op.general() { &op.charge } else { &op.charge() };
        step(&Target { bucket: op.bucket(), id: op.id(), charge })
    }
}

#[inline]
fn shard_of(id: BucketId) -> usize {
    (id >> (u128::BITS - SHARDS.ilog2())) as usize
}

impl Memory {
    /// An empty store, which files its buckets under hashes that `secret` seeds.
    pub fn new(max_keys: usize, secret: Secret) -> Self {
        Self {
            secret,
            shards: Box::new(std::array::from_fn(|_| Padded::default())),
            max_keys,
            stats: Padded::default(),
        }
    }

    /// What seeds the hash.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// The buckets held, apart from overflow buckets.
    pub fn keys(&self) -> usize {
        self.stats.0.keys.load(Relaxed)
    }

    /// How the store is doing.
    pub fn status(&self) -> MemoryStatus {
        let stats = &self.stats.0;
        MemoryStatus {
            keys: self.keys(),
            max_keys: self.max_keys,
            overflowed: stats.overflowed.load(Relaxed),
            save_failures: stats.save_failures.load(Relaxed),
            unsaved: self.is_unsaved(),
        }
    }

    /// Whether the last save failed.
    pub fn is_unsaved(&self) -> bool {
        self.stats.0.unsaved.load(Relaxed)
    }

    /// Notes how a save went.
    pub fn note_saved(&self, succeeded: bool) {
        self.stats.0.unsaved.store(!succeeded, Relaxed);
        self.stats.0.save_failures.fetch_add(u64::from(!succeeded), Relaxed);
    }

    /// A bucket's identity.
    #[inline(always)]
    pub(crate) fn id(&self, rule: RuleName, key: &[u8], family: Family) -> BucketId {
        xxh3_128_with_secret(key, &self.secret) ^ rule.salt(family)
    }

    #[inline(always)]
    fn lock(&self, shard: usize) -> Guard<'_, Shard> {
        self.shards[shard].0.lock()
    }

    /// Whether it holds too many buckets for the processor's nearer caches.
    #[inline]
    pub fn is_beyond_cache(&self) -> bool {
        self.keys() >= 30_000
    }

    /// Starts loading a bucket into the processor's cache.
    #[inline]
    pub fn prefetch(&self, bucket: RuleName, key: &[u8], family: Family) {
        let id = self.id(bucket, key, family);
        if let Some(shard) = self.shards[shard_of(id)].0.try_lock() {
            shard.table.prefetch(id);
        }
    }

    /// Drops recovered buckets from the next few shards. Called every 100 ms, it goes round in 3.2 s.
    pub(crate) fn sweep_some(&self, now: Timestamp) {
        for _ in 0..SHARDS / 32 {
            let shard = self.stats.0.next_swept.fetch_add(1, Relaxed) % SHARDS;
            self.release_slots(self.lock(shard).sweep(now, GRACE, SWEEP_WORTH));
        }
    }

    /// Visits every bucket of one shard.
    pub fn for_each(&self, shard: usize, visit: impl FnMut(Record<'_>)) {
        self.lock(shard).for_each(visit);
    }

    /// Visits the buckets of one shard that changed since the last call. The flag says that usage was
    /// handed back.
    pub fn drain_changed(&self, shard: usize, visit: impl FnMut(Record<'_>, bool)) {
        self.lock(shard).drain_changed(visit);
    }

    /// Puts saved usage back, over whatever the bucket has, even beyond `max_keys`.
    pub fn restore(&self, Record { id, usage, members }: Record<'_>, now: Timestamp) {
        let mut shard = self.lock(shard_of(id));
        match shard.table.find(id) {
            Some(position) => shard.update(position, |held| held.clone_from(usage)),
            None if usage.is_recovered_by(now) => return,
            None => {
                self.stats.0.keys.fetch_add(usize::from(!is_overflow(id)), Relaxed);
                self.release_slots(shard.insert(id, usage.clone(), now));
                shard.has_overflow |= is_overflow(id);
            }
        }
        match members {
            Some(members) => _ = shard.members.insert(id, members.to_vec()),
            None => _ = shard.members.remove(&id),
        }
    }

    /// Follows a clock that `set_back` moves from `now` back by `step`, so that no time passes for any
    /// bucket. `set_back` must not return while a check that read the earlier time may still be running.
    pub fn follow_clock_back(&self, now: Timestamp, step: Micros, set_back: impl FnOnce()) {
        // Until a shard has moved, its new buckets are dated like its others.
        (0..SHARDS).for_each(|shard| self.lock(shard).floor = now);
        set_back();
        (0..SHARDS).for_each(|shard| self.lock(shard).shift_back(step));
    }
}
