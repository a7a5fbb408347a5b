//! A bounded table of one rule's state for each key.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Key;
use crate::memory::lock::Lock;
use foldhash::HashMap;
use foldhash::fast::FixedState;
use smallvec::SmallVec;

/// The most keys that one rule's breaker, or its anomaly detection, keeps.
pub(super) const KEYS_MAX: usize = 65_536;
const SHARDS: usize = 64;
const SHARD_KEYS_MAX: usize = KEYS_MAX / SHARDS;

/// An ordinary key lies in the table itself, which saves a cache miss.
type KeyBytes = SmallVec<[u8; 24]>;

/// What a [`Keyed`] holds.
pub(super) trait Entry {
    /// Whether the key is being restrained. No flood of other keys pushes such an entry out.
    fn is_marked(&self) -> bool;

    /// Of the other entries, those worth least make room first.
    fn worth(&self) -> f64;
}

/// Nothing that it keeps or drops depends on the order of a hash map, so replays repeat.
pub(super) struct Keyed<T> {
    shards: Box<[Shard<T>; SHARDS]>,
    swept: AtomicUsize,
}

#[repr(align(64))]
struct Shard<T> {
    /// How many entries are marked; written under the lock, and read without it.
    marked: AtomicUsize,
    entries: Lock<HashMap<KeyBytes, T>>,
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        let shard = |_| Shard { marked: AtomicUsize::new(0), entries: Lock::default() };
        Self { shards: Box::new(std::array::from_fn(shard)), swept: AtomicUsize::new(0) }
    }
}

impl<T: Entry> Shard<T> {
    #[inline]
    fn change<R>(&self, entry: &mut T, change: impl FnOnce(&mut T) -> R) -> R {
        let was_marked = entry.is_marked();
        let result = change(entry);
        match (was_marked, entry.is_marked()) {
            (false, true) => _ = self.marked.fetch_add(1, Relaxed),
            (true, false) => _ = self.marked.fetch_sub(1, Relaxed),
            _ => {}
        }
        result
    }

    fn has_marked(&self) -> bool {
        self.marked.load(Relaxed) > 0
    }

    /// Drops the lesser half of the unmarked entries, unless there are too few to be worth a search.
    #[cold]
    fn make_room(&self, entries: &mut HashMap<KeyBytes, T>) -> bool {
        if self.marked.load(Relaxed) > SHARD_KEYS_MAX * 3 / 4 {
            return false;
        }
        let mut worths: Vec<_> =
            entries.values().filter(|entry| !entry.is_marked()).map(T::worth).collect();
        let middle = worths.len() / 2;
        let (_, &mut median, _) = worths.select_nth_unstable_by(middle, f64::total_cmp);
        entries.retain(|_, entry| entry.is_marked() || entry.worth() > median);
        true
    }
}

impl<T: Entry> Keyed<T> {
    #[inline]
    fn shard(&self, key: &Key<'_>) -> &Shard<T> {
        &self.shards[FixedState::default().hash_one(key.as_bytes()) as usize % SHARDS]
    }

    /// Changes the key's entry if it is marked. Usually that is ruled out without a lock.
    #[inline]
    pub(super) fn if_marked<R>(
        &self,
        key: &Key<'_>,
        change: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let shard = Some(self.shard(key)).filter(|shard| shard.has_marked())?;
        let mut entries = shard.entries.lock();
        let entry = entries.get_mut(key.as_bytes()).filter(|entry| entry.is_marked())?;
        Some(shard.change(entry, change))
    }

    /// Changes the key's entry, or a `new` one. `None` if marked entries leave it no room.
    #[inline]
    pub(super) fn update<R>(
        &self,
        key: &Key<'_>,
        new: impl FnOnce() -> T,
        change: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let shard = self.shard(key);
        let mut entries = shard.entries.lock();
        if let Some(entry) = entries.get_mut(key.as_bytes()) {
            return Some(shard.change(entry, change));
        }
        (entries.len() < SHARD_KEYS_MAX || shard.make_room(&mut entries))
            .then(|| shard.change(entries.entry(key.as_bytes().into()).or_insert_with(new), change))
    }

    /// Forgets the key.
    pub(super) fn remove(&self, key: &Key<'_>) {
        let shard = self.shard(key);
        let mut entries = shard.entries.lock();
        if entries.remove(key.as_bytes()).is_some_and(|entry| entry.is_marked()) {
            shard.marked.fetch_sub(1, Relaxed);
        }
    }

    /// Changes every marked entry, and returns what that gave in the order of the keys.
    pub(super) fn each_marked<R>(
        &self,
        mut change: impl FnMut(&mut T) -> Option<R>,
    ) -> Vec<(Key<'static>, R)> {
        let mut results = Vec::new();
        for shard in self.shards.iter().filter(|shard| shard.has_marked()) {
            for (key, entry) in shard.entries.lock().iter_mut().filter(|(_, it)| it.is_marked()) {
                let result = shard.change(entry, &mut change);
                results.extend(result.map(|result| (Key::from_bytes(key).into_owned(), result)));
            }
        }
        results.sort_unstable_by(|(a, _), (b, _)| a.as_bytes().cmp(b.as_bytes()));
        results
    }

    /// Drops the stale entries of the next shard in turn.
    pub(super) fn sweep_some(&self, is_stale: impl Fn(&T) -> bool) {
        let shard = &self.shards[self.swept.fetch_add(1, Relaxed) % SHARDS];
        let mut entries = shard.entries.lock();
        let dropped = entries.extract_if(|_, entry| is_stale(entry));
        shard.marked.fetch_sub(dropped.filter(|(_, entry)| entry.is_marked()).count(), Relaxed);
    }

    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.entries.lock().len()).sum()
    }
}
