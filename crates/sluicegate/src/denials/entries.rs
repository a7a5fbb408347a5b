//! The denials that a node remembers: its own, and those that it has gathered.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use sluicegate_core::membership::NodeId;

use super::Denial;

/// Room for about 25,000 entries with keys and ids of the usual length. The oldest go first.
const BYTES_MAX: usize = 48 << 20;
/// What an entry takes besides its texts, most of it in the nodes of trees.
const ENTRY_BYTES: usize = 2000;
/// One key of one rule has at most this many entries, so that its flood pushes out only its own.
pub(super) const KEY_ENTRIES_MAX: usize = 200;
/// Denials without ids are folded into one entry for this long.
const FOLD_SPAN: SignedDuration = SignedDuration::from_secs(60);

/// The node that an entry is from, unless it is this one, and the entry's number there.
type EntryId = (Option<NodeId>, u64);
type Place = (Timestamp, EntryId);

struct Entry {
    denial: Denial,
    /// The part of its count that [`Entries::take_new`] has given.
    taken: u64,
    /// Whether it is this node's, and has changed since it was published.
    is_unsent: bool,
}

#[derive(Default)]
pub(super) struct Entries {
    by_time: BTreeMap<Place, Entry>,
    times: HashMap<EntryId, Timestamp>,
    /// By the hash of rule and key.
    by_key: HashMap<u64, BTreeSet<Place>>,
    bytes: usize,
    last_number: u64,
    has_new: bool,
    has_unsent: bool,
}

impl Denial {
    fn texts(&self) -> impl Iterator<Item = &String> {
        let named = [&self.id, &self.trace_id, &self.rule, &self.key].into_iter().flatten();
        named.chain([&self.node]).chain(self.attributes.keys()).chain(self.attributes.values())
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.texts().map(String::len).sum::<usize>()
    }

    /// Whether `next`, which has the same rule and key, belongs in this entry.
    fn folds(&self, next: &Self) -> bool {
        [self, next].iter().all(|denial| denial.id.is_none() && denial.trace_id.is_none())
            && (self.reason, self.shadow) == (next.reason, next.shadow)
            && next.time.duration_since(self.first_time).abs() < FOLD_SPAN
    }
}

impl Entries {
    pub(super) fn latest(&self) -> impl Iterator<Item = &Denial> {
        self.by_time.values().rev().map(|entry| &entry.denial)
    }

    /// Adds denials of this node.
    pub(super) fn add(&mut self, mut denial: Denial) {
        let same_key = self.by_key.get(&self.key_of(&denial)).into_iter().flatten().rev();
        let mut own = same_key.filter(|(_, (node, _))| node.is_none());
        let folded = own.find(|place| self.by_time[place].denial.folds(&denial)).copied();
        let (mut id, mut taken) = ((None, self.last_number + 1), 0);
        if let Some(place) = folded {
            let before = self.remove(place);
            denial.count += before.denial.count;
            denial.first_time = denial.first_time.min(before.denial.first_time);
            denial.time = denial.time.max(before.denial.time);
            (id, taken) = (place.1, before.taken);
        }
        self.last_number += 1;
        self.has_unsent = true;
        self.insert(id, Entry { denial, taken, is_unsent: true });
    }

    /// Takes another node's entry, which replaces any earlier state of it.
    pub(super) fn receive(&mut self, node: NodeId, number: u64, denial: Denial) {
        if denial.texts().any(|text| text.contains(char::is_control)) {
            return;
        }
        let id = (Some(node), number);
        let taken = self.times.get(&id).copied().map_or(0, |time| self.remove((time, id)).taken);
        self.insert(id, Entry { denial, taken, is_unsent: false });
    }

    pub(super) fn take_new(&mut self) -> Vec<Denial> {
        if !std::mem::take(&mut self.has_new) {
            return Vec::new();
        }
        let new = self.by_time.values_mut().filter(|entry| entry.denial.count > entry.taken);
        let take = |Entry { denial, taken, .. }: &mut Entry| Denial {
            count: denial.count - std::mem::replace(taken, denial.count),
            ..denial.clone()
        };
        new.map(take).collect()
    }

    /// Offers `send` each entry that has not been published, the latest first, until it declines one.
    pub(super) fn send(&mut self, mut send: impl FnMut(u64, &Denial) -> bool) {
        if !self.has_unsent {
            return;
        }
        for (&(_, (_, number)), entry) in
            self.by_time.iter_mut().rev().filter(|(_, entry)| entry.is_unsent)
        {
            if !send(number, &entry.denial) {
                return;
            }
            entry.is_unsent = false;
        }
        self.has_unsent = false;
    }

    /// Has all of this node's entries published again.
    pub(super) fn send_again(&mut self) {
        for ((_, (node, _)), entry) in &mut self.by_time {
            entry.is_unsent = node.is_none();
        }
        self.has_unsent = true;
    }

    fn key_of(&self, denial: &Denial) -> u64 {
        self.by_key.hasher().hash_one((&denial.rule, &denial.key))
    }

    fn insert(&mut self, id: EntryId, entry: Entry) {
        let place = (entry.denial.time, id);
        let same_key = self.by_key.entry(self.key_of(&entry.denial)).or_default();
        same_key.insert(place);
        let surplus = same_key.first().copied().filter(|_| same_key.len() > KEY_ENTRIES_MAX);
        self.bytes += entry.denial.bytes();
        self.times.insert(id, place.0);
        self.by_time.insert(place, entry);
        self.has_new = true;
        if let Some(oldest) = surplus {
            self.remove(oldest);
        }
        while self.bytes > BYTES_MAX
            && let Some((&oldest, _)) = self.by_time.first_key_value()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, place: Place) -> Entry {
        let entry =
            self.by_time.remove(&place).expect("each index names only entries that are there");
        let key = self.key_of(&entry.denial);
        if self
            .by_key
            .get_mut(&key)
            .is_some_and(|places| places.remove(&place) && places.is_empty())
        {
            self.by_key.remove(&key);
        }
        self.times.remove(&place.1);
        self.bytes -= entry.denial.bytes();
        entry
    }
}
