//! The heaviest keys of a stream, in fixed memory.
//!
//! This is Space-Saving (Metwally, Agrawal and El Abbadi): when every slot is taken, a new key takes
//! over the lightest slot and its rank. Any key with more than 1/64 of the weight is in a slot, and
//! 64 keys or fewer are counted exactly. A key is credited only with what it got in its own time in
//! the slot, so a flood of new keys cannot make one of them look heavy.

use sluicegate_core::Key;

const SLOTS: usize = 64;

/// What a key has been seen to do.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    pub(super) requests: u64,
    /// The variance of `requests` that comes from sampling; zero where every request was seen.
    variance: f64,
    /// How many seconds of its quota's rate the key asked for.
    seconds: f64,
}

impl Weight {
    /// A request that stands for `requests`, each asking for `seconds` of its quota's rate.
    pub(super) fn of_sample(requests: u64, seconds: f64) -> Self {
        let weight = requests as f64;
        Self { requests, variance: weight * (weight - 1.0), seconds: seconds * weight }
    }

    /// The same weight, for a key that every request has.
    pub(super) fn certain(self) -> Self {
        Self { variance: 0.0, ..self }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.variance += other.variance;
        self.seconds += other.seconds;
    }

    /// The seconds asked for, less two standard deviations, so that a key which happened to be
    /// sampled is not taken for a busy one.
    pub(super) fn seconds_at_least(&self) -> f64 {
        self.seconds * (1.0 - 2.0 * self.variance.sqrt() / self.requests as f64).max(0.0)
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: Key<'static>,
    pub(super) weight: Weight,
}

/// The hashes and ranks lie apart from the entries, so that a search reads few cache lines.
#[derive(Default)]
pub(super) struct Sketch {
    hashes: Vec<u64>,
    ranks: Vec<u64>,
    entries: Vec<Entry>,
}

impl Sketch {
    pub(super) fn add(&mut self, hash: u64, key: &Key<'_>, weight: Weight) {
        if let Some(slot) = self.hashes.iter().position(|&known| known == hash) {
            self.ranks[slot] += weight.requests;
            return self.entries[slot].weight.add(weight);
        }
        let entry = Entry { key: key.clone().into_owned(), weight };
        if self.entries.len() < SLOTS {
            self.hashes.push(hash);
            self.ranks.push(weight.requests);
            self.entries.push(entry);
        } else if let Some(slot) = (0..SLOTS).min_by_key(|&slot| self.ranks[slot]) {
            self.hashes[slot] = hash;
            self.ranks[slot] += weight.requests;
            self.entries[slot] = entry;
        }
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Empties the sketch, and returns its `count` heaviest keys.
    pub(super) fn take_heaviest(&mut self, count: usize) -> Box<[Entry]> {
        self.hashes.clear();
        self.ranks.clear();
        self.entries.sort_by_key(|entry| std::cmp::Reverse(entry.weight.requests));
        self.entries.drain(..).take(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_key_stands_out_of_a_flood_of_new_ones() {
        let mut sketch = Sketch::default();
        for request in 1..=100_000_u64 {
            let id = if request % 20 == 0 { 0 } else { request };
            sketch.add(id, &Key::of(id.to_string().as_bytes()), Weight::of_sample(1, 0.0));
        }
        assert_eq!(sketch.entries().len(), SLOTS);
        let top = sketch.take_heaviest(2);
        assert_eq!((top[0].key.as_bytes(), top[0].weight.requests), (&b"0"[..], 5000));
        assert_eq!(top[1].weight.requests, 1);
    }

    #[test]
    fn one_thinned_sample_proves_nothing() {
        assert_eq!(Weight::of_sample(1000, 0.1).seconds_at_least(), 0.0);
        assert_eq!(Weight::of_sample(1, 0.1).seconds_at_least(), 0.1);
    }
}
