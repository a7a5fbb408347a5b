//! Finding room for new keys, and what happens when there is none.
//!
//! A bucket in use is never evicted. Once `max_keys` are held, a new key shares one of its rule's
//! overflow buckets. That remembers a short fingerprint of each key that it was charged for, and only
//! those start from its usage when there is room again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::shard::Shard;
use super::{GRACE, Memory, SHARDS, Target};
use crate::algorithm::{Judgement, Usage};
use crate::op::BucketId;
use crate::store::ONCE;
use crate::{Family, Micros, Op, Quota, Timestamp, Verdict};

/// A rule's overflow buckets in each shard.
const OVERFLOW_BUCKETS: u128 = 32;
/// The bits of an id between its shard and its low half, which are all zero in an overflow bucket's.
const OVERFLOW_MASK: u128 = (u64::MAX as u128 >> SHARDS.ilog2()) << 64;
/// With this many of 65,536 fingerprints, a stranger is taken for a member under 1% of the time.
/// Beyond it the bucket lists no members, and every key counts as one.
const MEMBERS_MAX: usize = 600;
/// The keys in one shard that were reset while they might be in an overflow bucket.
const EXEMPT_MAX: usize = 256;
/// A full store looks for room no more often than this, and in each shard no more often than this
/// for every hundred buckets in it, so that a flood of new keys cannot keep it sweeping.
const SEARCH_EVERY: Micros = Micros::from_millis(1);
const WARN_EVERY: Micros = Micros::from_secs(60);

pub(super) fn is_overflow(id: BucketId) -> bool {
    id & OVERFLOW_MASK == 0
}

/// The bucket that the operation's shares while the store is full. It is in the same shard.
fn overflow_id(op: &Target) -> BucketId {
    let family = op.charge.quota.family();
    let spread = ((op.id >> 64) % OVERFLOW_BUCKETS * 4 + family as u128) as u64;
    let salt = op.bucket.salt(Family::Tokens) as u64;
    (op.id & !OVERFLOW_MASK) >> 64 << 64
        | u128::from(salt ^ spread.wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

fn fingerprint(op: &Target) -> u16 {
    (op.id >> 80) as u16
}

#[inline]
fn find_overflow(shard: &Shard, op: &Target) -> Option<usize> {
    if shard.has_overflow { shard.table.find(overflow_id(op)) } else { None }
}

impl Memory {
    /// The usage of the overflow bucket, if a key without a slot has to go by it.
    pub(super) fn overflow_usage(&self, shard: &mut Shard, op: &Target) -> Option<Usage> {
        let position = find_overflow(shard, op).filter(|_| !shard.exempt.contains(&op.id))?;
        let is_member = shard
            .members
            .get(&overflow_id(op))
            .is_none_or(|members| members.contains(&fingerprint(op)));
        (is_member || self.keys() >= self.max_keys).then(|| shard.copy(position))
    }

    /// Does to the overflow bucket what concerns it of a release or a reset, and gives a release's verdict.
    pub(super) fn correct_overflow(
        &self,
        shard: &mut Shard,
        op: &Target,
        now: Timestamp,
    ) -> Option<Verdict> {
        match op.charge.op {
            // A hold has a name, so unlike tokens it can be taken out of a shared bucket.
            Op::Release { .. } => {
                let position = find_overflow(shard, op)?;
                Some(shard.update(position, |usage| usage.apply_alone(op.charge, now)))
            }
            Op::Reset if find_overflow(shard, op).is_some() && !shard.exempt.contains(&op.id) => {
                shard.exempt.truncate(EXEMPT_MAX - 1);
                shard.exempt.push_front(op.id);
                None
            }
            _ => None,
        }
    }

    /// Keeps the usage of a key that found no slot in its overflow bucket.
    #[cold]
    pub(super) fn overflow(
        &self,
        shard: &mut Shard,
        op: &Target,
        usage: Usage,
        judgement: Judgement,
        now: Timestamp,
    ) {
        self.note_overflow(now);
        let id = overflow_id(op);
        if let Some(position) = shard.table.find(id) {
            let had_recovered = shard.update(position, |shared| {
                let earlier = shared.clone();
                shared.apply(op.charge, judgement, now);
                if matches!(op.charge.quota, Quota::TokenBucket(_)) {
                    shared.drain_no_faster_than(&earlier, now);
                }
                earlier.is_recovered_by(now)
            });
            shard.table.mark_changed(position);
            if had_recovered {
                shard.members.insert(id, Vec::new());
            }
        } else {
            self.release_slots(shard.insert(id, usage, now - GRACE));
            shard.members.insert(id, Vec::new());
            shard.has_overflow = true;
        }
        match shard.members.get_mut(&id) {
            Some(members) if members.contains(&fingerprint(op)) => {}
            Some(members) if members.len() < MEMBERS_MAX => members.push(fingerprint(op)),
            _ => _ = shard.members.remove(&id),
        }
    }

    /// How many keys the store may hold if it is to take this one. What cannot share a bucket has as much
    /// room again, so that a flood of new keys does not crowd it out.
    pub(super) fn slots_for(&self, op: &Target) -> usize {
        let is_exact = op.charge.quota.family() == Family::Records || op.bucket == *ONCE;
        self.max_keys.saturating_mul(if is_exact { 2 } else { 1 })
    }

    /// Counts one more key, unless the store is full of buckets in use. A key that was reset always
    /// gets a slot.
    pub(super) fn claim_slot(&self, held: &mut Shard, op: &Target, now: Timestamp) -> bool {
        let stats = &self.stats.0;
        let most = if held.exempt.contains(&op.id) { usize::MAX } else { self.slots_for(op) };
        let claim = || {
            stats
                .keys
                .fetch_update(Relaxed, Relaxed, |keys| (keys < most).then_some(keys + 1))
                .is_ok()
        };
        claim() || {
            if is_due(&stats.searched_at, SEARCH_EVERY, now) {
                self.search_for_room(held, now);
            }
            claim()
        }
    }

    #[cold]
    fn search_for_room(&self, held: &mut Shard, now: Timestamp) {
        /// Bounds the time that one check spends here, at about a millisecond.
        const BUCKETS_MAX: usize = 50_000;
        let mut searched = 0;
        for _ in 0..SHARDS {
            let next = &self.shards[self.stats.0.next_swept.fetch_add(1, Relaxed) % SHARDS].0;
            let mut other = next.try_lock();
            let shard = match &mut other {
                Some(shard) => shard,
                None => &mut *held,
            };
            let buckets = shard.table.len();
            if now.since(shard.swept_at).0 > SEARCH_EVERY.0 * buckets as u64 / 100 {
                self.release_slots(shard.sweep(now, Micros::ZERO, usize::MAX));
                searched += buckets;
            }
            if searched >= BUCKETS_MAX {
                break;
            }
        }
    }

    pub(super) fn release_slots(&self, dropped: usize) {
        if dropped > 0 {
            self.stats.0.keys.fetch_sub(dropped, Relaxed);
        }
    }

    pub(super) fn note_overflow(&self, now: Timestamp) {
        let is_first = self.stats.0.overflowed.fetch_add(1, Relaxed) == 0;
        if is_due(&self.stats.0.warned_at, WARN_EVERY, now) || is_first {
            tracing::warn!(
                max_keys = self.max_keys,
                "the memory store is full: new keys share overflow buckets and may be limited early; raise --max-keys"
            );
        }
    }
}

/// Whether `every` has passed since the time in `last`, which is then set to `now`.
fn is_due(last: &AtomicU64, every: Micros, now: Timestamp) -> bool {
    last.fetch_update(Relaxed, Relaxed, |last| (now.0.abs_diff(last) >= every.0).then_some(now.0))
        .is_ok()
}
