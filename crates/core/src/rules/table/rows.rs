//! A map that checks read while an operator changes it.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::Digest;

/// Enough that threads seldom meet, and that growing one of a million rows' shards is a short pause.
const SHARDS: usize = 64;

/// Rows under the digests of their keys.
pub struct Table<V> {
    /// Changed only under the lock of the shard that changes.
    len: AtomicUsize,
    /// Made for the first row, since every rule has a table of temporary limits and few use it.
    shards: OnceLock<Box<[Shard<V>; SHARDS]>>,
}

/// Each lock has a cache line to itself.
#[repr(align(64))]
struct Shard<V>(RwLock<HashMap<Digest, V>>);

#[inline]
fn shard_of(key: Digest) -> usize {
    key.0 as usize % SHARDS
}

impl<V> Table<V> {
    /// How many rows there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads a row in place. `read` runs under a lock.
    #[inline]
    pub(crate) fn read<T>(&self, key: Digest, read: impl FnOnce(&V) -> T) -> Option<T> {
        self.shards.get()?[shard_of(key)].0.read().get(&key).map(read)
    }

    /// Adds or changes a row, and returns the value that it had.
    pub fn set(&self, key: Digest, value: V) -> Option<V> {
        self.change(&self.shards()[shard_of(key)], |rows| rows.insert(key, value))
    }

    /// Removes a row, and returns the value that it had.
    pub fn remove(&self, key: Digest) -> Option<V> {
        self.change(&self.shards.get()?[shard_of(key)], |rows| rows.remove(&key))
    }

    /// Removes the rows that `keep` refuses.
    pub fn retain(&self, mut keep: impl FnMut(Digest, &V) -> bool) {
        for shard in self.shards_in_use() {
            self.change(shard, |rows| rows.retain(|&key, value| keep(key, value)));
        }
    }

    /// Replaces all rows at one instant: once a check has seen a new row, none sees an old one. Of two
    /// rows with one key, the later counts.
    pub fn replace(&self, rows: impl IntoIterator<Item = (Digest, V)>) {
        let mut maps: [HashMap<Digest, V>; SHARDS] = std::array::from_fn(|_| HashMap::default());
        for (key, value) in rows {
            maps[shard_of(key)].insert(key, value);
        }
        let len = maps.iter().map(HashMap::len).sum();
        if len == 0 && self.is_empty() {
            return;
        }
        // The locks are declared after the maps, so the old rows are freed with no check waiting.
        let mut locks = self.shards().each_ref().map(|shard| shard.0.write());
        locks.iter_mut().zip(&mut maps).for_each(|(old, new)| std::mem::swap(&mut **old, new));
        self.len.store(len, Ordering::Relaxed);
    }

    /// Visits every row, in no order. `visit` runs under a lock.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Digest, &V)) {
        for shard in self.shards_in_use() {
            shard.0.read().iter().for_each(|(&key, value)| visit(key, value));
        }
    }

    fn change<T>(&self, shard: &Shard<V>, change: impl FnOnce(&mut HashMap<Digest, V>) -> T) -> T {
        let mut rows = shard.0.write();
        let before = rows.len();
        let result = change(&mut rows);
        self.len.fetch_add(rows.len().wrapping_sub(before), Ordering::Relaxed);
        result
    }

    fn shards(&self) -> &[Shard<V>; SHARDS] {
        self.shards.get_or_init(|| Box::new(std::array::from_fn(|_| Shard(RwLock::default()))))
    }

    fn shards_in_use(&self) -> impl Iterator<Item = &Shard<V>> {
        self.shards.get().into_iter().flat_map(|shards| shards.iter())
    }
}

impl<V: Clone> Table<V> {
    /// A row's value.
    pub fn get(&self, key: Digest) -> Option<V> {
        self.read(key, V::clone)
    }

    /// A copy of every row, in no order.
    pub fn rows(&self) -> Vec<(Digest, V)> {
        let mut rows = Vec::with_capacity(self.len());
        self.for_each(|key, value| rows.push((key, value.clone())));
        rows
    }
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { len: AtomicUsize::new(0), shards: OnceLock::new() }
    }
}

impl<V> fmt::Debug for Table<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} rows)", self.len())
    }
}
