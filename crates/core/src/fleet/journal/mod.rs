//! What a node owes its store: above all the usage that it has admitted without it.
//!
//! A bucket's entry grows until it is first sent. A request that the store may know of already, by a stamp
//! or by its id, has entries of its own. Each goes with a [marker or a stamp](crate::store::ONCE) that
//! lets it through once, so it can be sent again after a lost reply or a restart. Times are on the steady
//! clock, and reach the store as ages.

mod entry;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

pub use self::entry::SavedUsage;
pub(super) use self::entry::Terms;
use self::entry::{Entry, Used, Work};
use super::health::PROBE_EVERY;
use crate::op::{BucketId, BucketOp};
use crate::store::{BucketCharge, Failure, FailureKind, StoreRequest, Verdicts};
use crate::{Key, Micros, Op, Quota, RuleName, Timestamp, Verdict};

/// The most entries: about 50 MB. Requests with ids have their own only in the first half.
const ENTRIES_MAX: usize = 100_000;
/// How long the store remembers a marker or a stamp.
pub(super) const REMEMBERED: Micros = Micros::from_secs(3600);
/// When an entry that is with the store is due: never, unless it is not answered.
const ON_ITS_WAY: Timestamp = Timestamp(u64::MAX);

pub(super) struct Journal {
    /// The number of entries, which can be read without the lock.
    length: AtomicUsize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    node: u64,
    /// By serial number.
    all: BTreeMap<u64, Entry>,
    /// The serial numbers of the usage, by bucket.
    usage: BTreeSet<(BucketId, u64)>,
    /// When each bucket's debts will have drained, the store's own included. A later one drains after them.
    drained_at: HashMap<BucketId, Timestamp>,
    /// The last serial number, and the one after which the search for entries to send goes on.
    serial: u64,
    cursor: u64,
    /// When the store's own debt is gone, for the bucket that is about to be added.
    debt: (BucketId, Timestamp),
    version: u64,
    unrecorded: u64,
}

impl Entries {
    /// Adds a new entry, if there is room, and gives its serial number.
    fn add(&mut self, mut entry: Entry) -> Option<u64> {
        entry.nonce = (self.node, self.serial);
        self.insert(entry)
    }

    fn insert(&mut self, entry: Entry) -> Option<u64> {
        if self.all.len() >= ENTRIES_MAX {
            return None;
        }
        self.serial += 1;
        if let Work::WriteBack(_) = entry.work {
            self.usage.insert((entry.id, self.serial));
        }
        self.all.insert(self.serial, entry);
        Some(self.serial)
    }

    fn usage_of(&self, id: BucketId) -> impl DoubleEndedIterator<Item = u64> {
        self.usage.range((id, 0)..=(id, u64::MAX)).map(|&(_, serial)| serial)
    }

    /// The entry that an operation's usage may be added to.
    fn open(&self, op: &BucketOp<'_>) -> Option<u64> {
        self.usage_of(op.id).next_back().filter(|last| self.all[last].is_open(&op.charge.quota))
    }

    /// Drops an entry, and gives it if it was the last of its bucket's usage.
    fn remove(&mut self, serial: u64) -> Option<Entry> {
        let entry = self.all.remove(&serial)?;
        let was_last =
            self.usage.remove(&(entry.id, serial)) && self.usage_of(entry.id).next().is_none();
        was_last.then(|| {
            self.drained_at.remove(&entry.id);
            entry
        })
    }
}

impl Journal {
    pub(super) fn new(node: u64) -> Self {
        Self { length: 0.into(), entries: Entries { node, ..Entries::default() }.into() }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.length.load(Relaxed) == 0
    }

    fn change<R>(&self, change: impl FnOnce(&mut Entries) -> R) -> R {
        let mut entries = self.entries.lock();
        let result = change(&mut entries);
        entries.version += 1;
        self.length.store(entries.all.len(), Relaxed);
        result
    }

    pub(super) fn has_room_for(&self, op: &BucketOp<'_>) -> bool {
        self.length.load(Relaxed) < ENTRIES_MAX || self.entries.lock().open(op).is_some()
    }

    pub(super) fn has_room_for_ids(&self) -> bool {
        self.length.load(Relaxed) < ENTRIES_MAX / 2
    }

    /// Says that the store's own debt for a bucket takes `lasts` to drain, in which the journal's does not.
    pub(super) fn note_debt(&self, op: &BucketOp<'_>, lasts: Micros, now: Timestamp) {
        self.entries.lock().debt = (op.id, now + lasts);
    }

    /// Adds what an operation used at the time `at`, on one of so many `nodes`.
    pub(super) fn add(&self, op: &BucketOp<'_>, terms: Terms, nodes: u64, at: Timestamp) {
        let (id, quota) = (op.id, op.charge.quota);
        self.change(|entries| {
            let is_full = entries.all.len() >= ENTRIES_MAX;
            let serial = entries.open(op).filter(|_| terms.is_empty() || is_full).or_else(|| {
                let known = (entries.debt.0 == id).then_some(entries.debt.1);
                let after = entries.drained_at.get(&id).copied().or(known).unwrap_or(at);
                let work = Work::WriteBack(Used::new(after));
                entries.add(Entry::new(op, work, terms, Timestamp::EPOCH))
            });
            let Some(Entry { work: Work::WriteBack(used), quota: own, .. }) =
                serial.and_then(|serial| entries.all.get_mut(&serial))
            else {
                return entries.unrecorded += 1;
            };
            *own = quota;
            entries
                .drained_at
                .extend(used.add(quota, op.charge.tokens, nodes, at).map(|end| (id, end)));
        });
    }

    /// Adds an entry, `due` then, that gives back what an operation asked for `at` this time. Gives its
    /// serial number, if there is room.
    pub(super) fn hand_back(
        &self,
        op: &BucketOp<'_>,
        terms: Terms,
        at: Timestamp,
        due: Timestamp,
    ) -> Option<u64> {
        let date = Some(op.verdict.at).filter(|&date| date > Timestamp::EPOCH);
        let work = Work::HandBack { at, tokens: op.charge.tokens, date };
        self.change(|entries| entries.add(Entry::new(op, work, terms, due)))
    }

    /// The same for an entry that does `op` to an id's `record`, `after` these buckets' earlier usage.
    pub(super) fn repeat(
        &self,
        record: &BucketOp<'_>,
        op: Op,
        after: Vec<BucketId>,
        (at, due): (Timestamp, Timestamp),
    ) -> Option<u64> {
        let entry = Entry::new(record, Work::Repeat { at, op, after }, Terms::default(), due);
        self.change(|entries| entries.add(entry))
    }

    /// Makes an entry due now, since the store has said that it carried out its check at `date`.
    pub(super) fn date(&self, serial: u64, date: Timestamp, now: Timestamp) {
        self.change(|entries| {
            let Some(entry) = entries.all.get_mut(&serial).filter(|it| it.resend_at.is_none())
            else {
                return;
            };
            entry.due = now;
            if let Work::HandBack { date: known, .. } = &mut entry.work {
                *known = Some(date);
            }
        });
    }

    /// Drops an entry, since the store has said that it did not carry out its check.
    pub(super) fn cancel(&self, serial: u64) {
        self.change(|entries| entries.remove(serial));
    }

    /// Drops the usage of a bucket that has been reset.
    pub(super) fn forget(&self, id: BucketId) {
        if !self.is_empty() {
            self.change(|entries| {
                let serials: Vec<_> = entries.usage_of(id).collect();
                serials.into_iter().for_each(|serial| _ = entries.remove(serial));
            });
        }
    }

    /// The serial numbers of the next `most` entries in turn.
    pub(super) fn next(&self, most: usize) -> Vec<u64> {
        let entries = &mut *self.entries.lock();
        let (later, earlier) =
            (entries.all.range(entries.cursor + 1..), entries.all.range(..=entries.cursor));
        let serials: Vec<_> = later.chain(earlier).map(|(&serial, _)| serial).take(most).collect();
        entries.cursor = serials.last().copied().unwrap_or(0);
        serials
    }

    /// The serial numbers of the latest `most` entries of a bucket's usage. Those that wait to be sent
    /// again become due.
    pub(super) fn hurry(&self, id: BucketId, most: usize, now: Timestamp) -> Vec<u64> {
        let entries = &mut *self.entries.lock();
        let serials: Vec<_> = entries.usage_of(id).rev().take(most).collect();
        for serial in &serials {
            let entry = entries.all.get_mut(serial).expect("only entries are listed");
            if let Some(at) = entry.resend_at.as_mut().filter(|at| **at != ON_ITS_WAY) {
                *at = now;
            }
        }
        serials
    }

    /// The request for an entry, if it is due and each of its buckets `is_reachable`.
    pub(super) fn send(
        &self,
        serial: u64,
        is_reachable: impl Fn(&BucketCharge) -> bool,
        now: Timestamp,
    ) -> Option<StoreRequest> {
        let mut entries = self.entries.lock();
        if let Work::Repeat { after, .. } = &entries.all.get(&serial)?.work
            && after
                .iter()
                .any(|&id| entries.usage_of(id).next().is_some_and(|first| first < serial))
        {
            return None;
        }
        let is_due = |entry: &&mut Entry| entry.due <= now && entry.resend_at <= Some(now);
        let entry = entries.all.get_mut(&serial).filter(is_due)?;
        if entry.is_stale(now) {
            drop(entries);
            self.cancel(serial);
            return None;
        }
        let is_record_reachable = entry.terms.record.as_deref().is_none_or(&is_reachable);
        (is_record_reachable && is_reachable(&entry.charge(0, Op::Peek))).then(|| {
            entry.resend_at = Some(ON_ITS_WAY);
            entry.request(now)
        })
    }

    /// Takes the answer to an entry's request. If that was the last of a bucket's usage, it gives the bucket
    /// and the store's verdict on it.
    pub(super) fn handle(
        &self,
        serial: u64,
        answer: &Result<Verdicts, Failure>,
        now: Timestamp,
    ) -> Option<(RuleName, BucketId, Quota, Verdict)> {
        self.change(|entries| {
            let entry = entries.all.get_mut(&serial)?;
            let is_full = answer.as_ref().is_err_and(|it| it.kind == FailureKind::Full);
            let goes_on = match answer {
                Ok(verdicts) => entry.hear(verdicts),
                Err(_) => !is_full || matches!(entry.work, Work::WriteBack(_)),
            };
            if goes_on {
                // A full store takes no new id, which must not keep the usage from it.
                entry.terms.record.take_if(|_| is_full);
                entry.resend_at = Some(now + PROBE_EVERY);
                return None;
            }
            let Entry { bucket, id, quota, terms, .. } = entries.remove(serial)?;
            let verdict =
                answer.as_ref().ok()?.iter().nth_back(1 + usize::from(terms.record.is_some()))?;
            Some((bucket, id, quota, *verdict))
        })
    }

    /// The entries, and the admissions that there was no room for.
    pub(super) fn counts(&self) -> (u64, u64) {
        let entries = self.entries.lock();
        (entries.all.len() as u64, entries.unrecorded)
    }

    pub(super) fn buckets(&self) -> u64 {
        self.entries.lock().usage.iter().map(|&(id, _)| id).collect::<BTreeSet<_>>().len() as u64
    }

    pub(super) fn version(&self) -> u64 {
        self.entries.lock().version
    }

    pub(super) fn save(
        &self,
        seal: impl Fn(&BucketCharge) -> Option<Key<'static>>,
    ) -> Vec<SavedUsage> {
        let mut saved = Vec::new();
        // In pieces, so that checks do not wait for all of it.
        let mut after = 0;
        loop {
            let entries = self.entries.lock();
            let piece = entries.all.range(after + 1..).take(256);
            let piece: Vec<_> = piece.map(|(&serial, entry)| (serial, entry.saved())).collect();
            drop(entries);
            let Some(&(last, _)) = piece.last() else { return saved };
            after = last;
            saved.extend(piece.into_iter().filter_map(|(_, save)| save(&seal)));
        }
    }

    pub(super) fn restore(&self, saved: Vec<SavedUsage>) {
        self.change(|entries| {
            saved.into_iter().filter_map(Entry::restored).for_each(|it| _ = entries.insert(it));
        });
    }
}
