//! The buckets behind one lock.

use crate::algorithm::{Packed, Usage};
use crate::op::BucketId;
use crate::{Micros, Timestamp};
use std::collections::VecDeque;

use super::table::{Slot, Table};

/// Beyond this many, a refund or reset that a crash interrupts is lost, which only leaves usage higher.
const LOWERED_MAX: usize = 1024;
/// A sweep's sample is expected to hold this many recovered buckets where sweeping is just worth it.
const SAMPLE_FACTOR: usize = 64;

/// A bucket as it is saved.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Its identity.
    pub id: BucketId,
    /// Its usage.
    pub usage: &'a Usage,
    /// For an overflow bucket, the fingerprints of the keys that it was charged for, if they are known.
    pub members: Option<&'a [u16]>,
}

#[derive(Default)]
pub(super) struct Shard {
    pub(super) table: Table,
    /// The usage that does not fit a slot.
    large: Vec<Usage>,
    /// Every bucket that was dropped had recovered by this time. A bucket that is not here is judged
    /// no earlier, so that a clock which steps back cannot bring its tokens back.
    pub(super) floor: Timestamp,
    pub(super) swept_at: Timestamp,
    /// Whether any overflow bucket may be here.
    pub(super) has_overflow: bool,
    /// The fingerprints of the keys that each overflow bucket was charged for, where they are known.
    pub(super) members: foldhash::HashMap<BucketId, Vec<u16>>,
    /// The keys that a reset has freed from their overflow buckets, the latest first.
    pub(super) exempt: VecDeque<BucketId>,
    /// Buckets whose usage was handed back since the last save, so that the disk may hold too much.
    lowered: Vec<BucketId>,
}

/// Calls `read` with the usage that a slot holds or points at.
#[inline]
fn view<R>(large: &[Usage], packed: Packed, read: impl FnOnce(&Usage) -> R) -> R {
    match packed.index() {
        Some(index) => read(&large[index]),
        None => read(&packed.unpack()),
    }
}

fn store(large: &mut Vec<Usage>, usage: Usage) -> Packed {
    Packed::of(&usage).unwrap_or_else(|| {
        large.push(usage);
        Packed::elsewhere(large.len() - 1)
    })
}

impl Shard {
    /// A copy of the usage in a slot.
    pub(super) fn copy(&mut self, position: usize) -> Usage {
        view(&self.large, *self.table.usage(position), Usage::clone)
    }

    /// Lets `change` work on the usage in a slot.
    #[inline(always)]
    pub(super) fn update<R>(&mut self, position: usize, change: impl FnOnce(&mut Usage) -> R) -> R {
        let packed = self.table.usage(position);
        if let Some(index) = packed.index() {
            return change(&mut self.large[index]);
        }
        let mut usage = packed.unpack();
        let result = change(&mut usage);
        *packed = Packed::of(&usage).unwrap_or_else(|| store(&mut self.large, usage));
        result
    }

    /// Adds a bucket, making room first if need be. Returns how many that dropped.
    pub(super) fn insert(&mut self, id: BucketId, usage: Usage, recovered_by: Timestamp) -> usize {
        let dropped = if self.table.is_full() { self.rebuild(1, recovered_by) } else { 0 };
        let position = self.table.insert(Slot { id, usage: store(&mut self.large, usage) });
        self.table.mark_changed(position);
        dropped
    }

    /// How many of the first `among` buckets have not recovered.
    fn count_live(&self, among: usize, recovered_by: Timestamp) -> usize {
        let is_live = |usage: &Usage| !usage.is_recovered_by(recovered_by);
        let slots = self.table.iter().take(among);
        slots.filter(|(slot, _)| view(&self.large, slot.usage, is_live)).count()
    }

    /// Drops the buckets that had recovered `grace` before `now`, if they are about one in
    /// `worth_it` or more. Returns how many it dropped.
    pub(super) fn sweep(&mut self, now: Timestamp, grace: Micros, worth_it: usize) -> usize {
        self.swept_at = now;
        // Buckets lie in the order of their hashes, so the first few are a fair sample. Looking at all
        // of a large shard would hold its lock for a millisecond.
        let sample = self.table.len().min(worth_it.saturating_mul(SAMPLE_FACTOR));
        let recovered = sample - self.count_live(sample, now - grace);
        if recovered > 0 && recovered.saturating_mul(worth_it) >= sample {
            self.rebuild(0, now - grace)
        } else {
            0
        }
    }

    /// Moves the buckets that had not recovered by the given time to a table with room for `more`.
    /// Returns how many it dropped, apart from overflow buckets.
    fn rebuild(&mut self, more: usize, recovered_by: Timestamp) -> usize {
        let room = self.count_live(usize::MAX, recovered_by) + more;
        let old = std::mem::replace(&mut self.table, Table::with_room_for(room));
        let mut old_large = std::mem::take(&mut self.large);
        let mut dropped = 0;
        for (&Slot { id, usage }, changed) in old.iter() {
            if view(&old_large, usage, |usage| usage.is_recovered_by(recovered_by)) {
                dropped += usize::from(!super::is_overflow(id));
                continue;
            }
            let usage = usage.index().map_or(usage, |index| {
                store(&mut self.large, std::mem::take(&mut old_large[index]))
            });
            let position = self.table.insert(Slot { id, usage });
            if changed {
                self.table.mark_changed(position);
            }
        }
        if self.table.len() < old.len() {
            self.floor = self.floor.max(recovered_by);
            self.members.retain(|&id, _| self.table.find(id).is_some());
            self.has_overflow =
                self.has_overflow && self.table.iter().any(|(slot, _)| super::is_overflow(slot.id));
        }
        dropped
    }

    pub(super) fn note_lowered(&mut self, id: BucketId) {
        if self.lowered.len() < LOWERED_MAX && self.lowered.last() != Some(&id) {
            self.lowered.push(id);
        }
    }

    /// Follows a clock that was set back by `step`.
    pub(super) fn shift_back(&mut self, step: Micros) {
        (self.floor, self.swept_at) = (self.floor - step, self.swept_at - step);
        for position in self.table.positions() {
            self.update(position, |usage| usage.shift_back(step));
            self.table.mark_changed(position);
        }
    }

    /// Visits every bucket.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Record<'_>)) {
        for (&Slot { id, usage }, _) in self.table.iter() {
            let members = self.members.get(&id).map(Vec::as_slice);
            view(&self.large, usage, |usage| visit(Record { id, usage, members }));
        }
    }

    /// Visits the buckets that changed since the last call. The flag says that usage went down.
    pub(super) fn drain_changed(&mut self, mut visit: impl FnMut(Record<'_>, bool)) {
        let mut show = |id, packed, was_lowered| {
            let members = self.members.get(&id).map(Vec::as_slice);
            view(&self.large, packed, |usage| visit(Record { id, usage, members }, was_lowered));
        };
        self.table.drain_changed(|slot| show(slot.id, slot.usage, false));
        for id in std::mem::take(&mut self.lowered) {
            show(id, self.table.find(id).map_or(Packed::UNUSED, |at| *self.table.usage(at)), true);
        }
    }
}
