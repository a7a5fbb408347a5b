//! A hash table from bucket ids to packed usage that stays dense.
//!
//! The usual tables double when they grow, and so average 54 bytes for a 32-byte slot. This one has
//! any number of groups, and is rebuilt to 75% full: 38 to 44 bytes a bucket. Slots are only ever
//! removed by rebuilding, so there are no tombstones.

use crate::algorithm::Packed;
use crate::op::BucketId;

/// Slots in a group, whose tags are the bytes of one word.
const GROUP: usize = 8;
const LOW_BITS: u64 = u64::from_ne_bytes([0x01; GROUP]);
/// The top bit of each tag says that its slot has changed since it was last written to disk.
const CHANGED_BITS: u64 = u64::from_ne_bytes([0x80; GROUP]);
/// Tables below this many buckets are kept emptier: they cost little and then probe less.
const SMALL: usize = 256;
/// With this many buckets in each shard the slots are past the nearer caches. Below it, a prefetch
/// would only push useful lines out of them.
const BEYOND_CACHE: usize = 1024;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Slot {
    pub(super) id: BucketId,
    pub(super) usage: Packed,
}

#[derive(Default)]
pub(super) struct Table {
    /// Seven bits of each slot's id, never zero; zero marks the free slots at the end of a group.
    tags: Box<[u64]>,
    slots: Box<[Slot]>,
    len: usize,
}

/// A slot in use.
pub(super) struct Entry<'t> {
    pub(super) usage: &'t mut Packed,
    tags: &'t mut u64,
    /// Its bit among the tags.
    changed: u64,
}

impl Entry<'_> {
    /// Replaces its usage, and marks it as changed.
    #[inline(always)]
    pub(super) fn write(self, usage: Packed) {
        *self.usage = usage;
        self.mark_changed();
    }

    #[inline(always)]
    fn mark_changed(self) {
        // A needless store would take the cache line away from the other cores.
        if *self.tags & self.changed == 0 {
            *self.tags |= self.changed;
        }
    }
}

#[inline]
fn tag(id: BucketId) -> u64 {
    ((id >> 32) as u64 & 0x7F).max(1)
}

/// Starts loading a cache line.
#[inline(always)]
#[allow(unsafe_code)]
fn prefetch<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch of any address reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(_place.cast()) };
    }
}

/// The slots in use in a group.
#[inline]
fn filled(tags: u64) -> usize {
    GROUP - tags.leading_zeros() as usize / 8
}

impl Table {
    /// An empty table with room for `buckets` and a sixth as many again.
    pub(super) fn with_room_for(buckets: usize) -> Self {
        let slots = if buckets < SMALL { buckets * 2 } else { buckets * 4 / 3 };
        let groups = slots.div_ceil(GROUP);
        let free = Slot { id: 0, usage: Packed::UNUSED };
        Self { tags: vec![0; groups].into(), slots: vec![free; groups * GROUP].into(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether so many slots are in use that probes would grow long: seven in eight, or six in a small table.
    pub(super) fn is_full(&self) -> bool {
        self.len >= self.tags.len() * if self.len < SMALL { GROUP - 2 } else { GROUP - 1 }
    }

    #[inline]
    fn first_group(&self, id: BucketId) -> usize {
        ((u64::from(id as u32) * self.tags.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next_group(&self, group: usize) -> usize {
        if group + 1 == self.tags.len() { 0 } else { group + 1 }
    }

    /// Starts loading what [`find`](Self::find) will read.
    #[inline]
    pub(super) fn prefetch(&self, id: BucketId) {
        let group = self.first_group(id);
        prefetch(self.tags.as_ptr().wrapping_add(group));
        self.prefetch_slots(group);
    }

    #[inline(always)]
    fn prefetch_slots(&self, group: usize) {
        for slot in (0..GROUP).step_by(2) {
            prefetch(self.slots.as_ptr().wrapping_add(group * GROUP + slot));
        }
    }

    /// The position of the bucket's slot, good until the next rebuild.
    #[inline(always)]
    pub(super) fn find(&self, id: BucketId) -> Option<usize> {
        let mut group = self.first_group(id);
        if self.len >= BEYOND_CACHE {
            // While the tags are read, so that a large table waits for memory once.
            self.prefetch_slots(group);
        }
        loop {
            let tags = *self.tags.get(group)?;
            // Sets the top bit of each byte that equals the tag, and now and then of one above it.
            let different = (tags & !CHANGED_BITS) ^ (LOW_BITS * tag(id));
            let mut candidates = different.wrapping_sub(LOW_BITS) & CHANGED_BITS;
            while candidates != 0 {
                let position = group * GROUP + candidates.trailing_zeros() as usize / 8;
                if self.slots[position].id == id {
                    return Some(position);
                }
                candidates &= candidates - 1;
            }
            if filled(tags) < GROUP {
                return None;
            }
            group = self.next_group(group);
        }
    }

    /// Adds a bucket that is not in the table, which must not be [full](Self::is_full).
    #[inline]
    pub(super) fn insert(&mut self, slot: Slot) -> usize {
        let mut group = self.first_group(slot.id);
        while filled(self.tags[group]) == GROUP {
            group = self.next_group(group);
        }
        let offset = filled(self.tags[group]);
        self.tags[group] |= tag(slot.id) << (offset * 8);
        self.slots[group * GROUP + offset] = slot;
        self.len += 1;
        group * GROUP + offset
    }

    #[inline(always)]
    pub(super) fn usage(&mut self, position: usize) -> &mut Packed {
        &mut self.slots[position].usage
    }

    #[inline(always)]
    pub(super) fn entry(&mut self, position: usize) -> Entry<'_> {
        let (usage, tags) = (&mut self.slots[position].usage, &mut self.tags[position / GROUP]);
        Entry { usage, tags, changed: 0x80 << (position % GROUP * 8) }
    }

    /// The position of every bucket.
    pub(super) fn positions(&self) -> Vec<usize> {
        let group = |(group, &tags)| group * GROUP..group * GROUP + filled(tags);
        self.tags.iter().enumerate().flat_map(group).collect()
    }

    #[inline(always)]
    pub(super) fn mark_changed(&mut self, position: usize) {
        self.entry(position).mark_changed();
    }

    /// Every bucket, and whether it is marked as changed.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Slot, bool)> {
        self.tags.iter().zip(self.slots.chunks_exact(GROUP)).flat_map(|(&tags, slots)| {
            slots[..filled(tags)]
                .iter()
                .zip(tags.to_le_bytes())
                .map(|(slot, tag)| (slot, tag & 0x80 != 0))
        })
    }

    /// Visits the buckets that are marked as changed, and clears the marks.
    pub(super) fn drain_changed(&mut self, mut visit: impl FnMut(&Slot)) {
        for (tags, slots) in self.tags.iter_mut().zip(self.slots.chunks_exact(GROUP)) {
            let mut changed = *tags & CHANGED_BITS;
            while changed != 0 {
                visit(&slots[changed.trailing_zeros() as usize / 8]);
                changed &= changed - 1;
                *tags &= !CHANGED_BITS;
            }
        }
    }
}
