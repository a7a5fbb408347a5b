//! This node's [`BucketCache`] for each shared bucket that it has met lately.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::BucketCache;
use crate::memory::lock::{Guard, Lock};
use crate::op::BucketId;
use crate::{Quota, Timestamp};

const SHARDS: usize = 256;
/// With [`SHARDS`], 114,688 buckets in about 25 MB. Forgetting one costs a round trip, and during an
/// outage what was known of its usage.
const SHARD_BUCKETS_MAX: usize = 448;

/// The caches behind one lock.
#[derive(Default)]
pub(in crate::fleet) struct Shard(foldhash::HashMap<BucketId, BucketCache>);

#[derive(Default)]
#[repr(align(64))]
struct Padded(Lock<Shard>);

pub(in crate::fleet) struct LeaseTable {
    shards: Box<[Padded; SHARDS]>,
    next_swept: AtomicUsize,
}

impl Default for LeaseTable {
    fn default() -> Self {
        Self { shards: Box::new(std::array::from_fn(|_| Padded::default())), next_swept: 0.into() }
    }
}

impl LeaseTable {
    #[inline]
    fn lock(&self, id: BucketId) -> Guard<'_, Shard> {
        self.shards[(id >> 120) as usize].0.lock()
    }

    /// Works on a bucket's cache, if it has one.
    #[inline]
    pub(in crate::fleet) fn with<R>(
        &self,
        id: BucketId,
        work: impl FnOnce(&mut BucketCache) -> R,
    ) -> Option<R> {
        self.lock(id).0.get_mut(&id).map(work)
    }

    /// Works on a bucket's cache, or a new one. The flag says that it is new.
    pub(in crate::fleet) fn open<R>(
        &self,
        id: BucketId,
        quota: Quota,
        now: Timestamp,
        work: impl FnOnce(&mut BucketCache, bool) -> R,
    ) -> R {
        let mut shard = self.lock(id);
        let is_new = !shard.0.contains_key(&id);
        if is_new && shard.0.len() >= SHARD_BUCKETS_MAX {
            shard.make_room(now);
        }
        work(shard.0.entry(id).or_insert_with(|| BucketCache::new(quota)), is_new)
    }

    /// Drops spent caches from the next sixteenth of the shards.
    pub(in crate::fleet) fn sweep_some(&self, now: Timestamp) {
        for _ in 0..SHARDS / 16 {
            let caches =
                &mut self.shards[self.next_swept.fetch_add(1, Relaxed) % SHARDS].0.lock().0;
            caches.retain(|_, cache| !cache.is_spent(now));
            if caches.is_empty() {
                caches.shrink_to_fit();
            }
        }
    }
}

impl Shard {
    /// Drops the least drained half, so that a flood of new keys does not push a drained one out.
    fn make_room(&mut self, now: Timestamp) {
        let idle = self.0.iter().filter(|(_, cache)| !cache.is_leased());
        let mut idle: Vec<_> = idle.map(|(&id, cache)| (cache.drained(now), id)).collect();
        idle.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        for (_, id) in &idle[..idle.len() / 2] {
            self.0.remove(id);
        }
    }
}
