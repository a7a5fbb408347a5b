//! The usage that a node has admitted without its store, until the store has it.
//!
//! An entry grows until it is first sent. It goes with a [marker](crate::store::ONCE) of its own that
//! lets it through once, so it can be sent again after a lost reply or a restart. Times are on
//! the steady clock, and reach the store as ages.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::algorithm::Usage;
use crate::op::{BucketId, BucketOp};
use crate::record::Payload;
use crate::store::{BucketCharge, StoreRequest, marker};
use crate::{
    Charge, Key, Micros, Op, Quota, RuleName, SlidingWindow, TOKENS_MAX, Timestamp, TokenBucket,
};

/// The most buckets whose usage waits for the store: about 30 MB.
const ENTRIES_MAX: usize = 100_000;
/// How long the store remembers that it has had an entry.
const MARKER_LIFE: Micros = Micros::from_secs(3600);
/// A sliding window's admissions are dated in this many parts of its period.
const SLICES: u64 = 20;
/// When an entry that is with the store is due: never, unless it is not answered.
const ON_ITS_WAY: Timestamp = Timestamp(u64::MAX);

/// What one bucket has been charged without the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Used {
    id: BucketId,
    quota: Quota,
    /// The key of its marker.
    nonce: (u64, u64),
    /// For a window: so many tokens, the latest of them at this time, and the oldest first.
    dated: Vec<(Timestamp, u64)>,
    /// For any other bucket: its debt, which drains at this node's part of the rate,
    debt: Usage,
    /// from its latest charge on, or from when the debt that the store had is gone.
    drains_from: Timestamp,
    /// The label of a total.
    payload: Option<Payload>,
}

/// An entry of the journal, as it is saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedUsage {
    bucket: String,
    key: Vec<u8>,
    used: Used,
}

struct Entry {
    bucket: RuleName,
    key: Key<'static>,
    used: Used,
    /// When it may next be sent; `None` if it never has been, so that it may still grow.
    resend_at: Option<Timestamp>,
}

type Serials = SmallVec<[u64; 2]>;

pub(super) struct Journal {
    node: u64,
    /// The number of entries, which can be read without the lock.
    length: AtomicUsize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// By serial number.
    all: BTreeMap<u64, Entry>,
    /// Each bucket's entries, the latest last.
    of_bucket: HashMap<BucketId, Serials>,
    /// The last serial number, and the one after which the search for entries to send goes on.
    serial: u64,
    cursor: u64,
    /// When the store's own debt is gone, for the bucket that is about to be added.
    debt: (BucketId, Timestamp),
    version: u64,
    unrecorded: u64,
}

impl Used {
    fn add(&mut self, tokens: u64, nodes: u64, at: Timestamp) {
        let same_part = |last: Timestamp| match self.quota {
            Quota::FixedWindow(window) => window.span.window_at(last) == window.span.window_at(at),
            Quota::SlidingWindow(SlidingWindow { period, .. }) => {
                let width = (period.0 / SLICES).max(1);
                last.0 / width == at.0 / width
            }
            quota => matches!(quota, Quota::Tally(_)),
        };
        match (self.quota, self.dated.last_mut()) {
            (_, Some((last, sum))) if same_part(*last) => {
                (*last, *sum) = (at.max(*last), sum.saturating_add(tokens).min(TOKENS_MAX));
            }
            (Quota::FixedWindow(_) | Quota::SlidingWindow(_) | Quota::Tally(_), _) => {
                let period = self.quota.period().unwrap_or_default();
                // A calendar month can be a little longer than its period.
                self.dated.retain(|&(date, _)| at.since(date).0 < period.0 + period.0 / 10);
                self.dated.push((at, tokens));
            }
            (quota, _) => {
                let Some(rate) = quota.scaled(1, nodes).rate() else { return };
                let part = Quota::TokenBucket(TokenBucket { rate, burst: 1 });
                // A late answer reports an earlier time. Under another rate, the debt would grow by the gap.
                self.drains_from = self.drains_from.max(at);
                self.debt.apply_alone(&Charge::new(part, tokens, Op::Force), self.drains_from);
            }
        }
    }
}

impl Entry {
    fn charge(&self, tokens: u64, age: Micros) -> BucketCharge {
        let charge = Charge::new(self.used.quota, tokens, Op::Backdate { age });
        BucketCharge {
            bucket: self.bucket,
            key: self.key.clone(),
            charge,
            payload: self.used.payload.clone(),
        }
    }

    /// Its charges, and then its marker.
    fn request(&self, now: Timestamp) -> StoreRequest {
        let Used { nonce, dated, debt, drains_from, .. } = &self.used;
        let owed = dated.is_empty().then(|| (now, debt.used(now.max(*drains_from))));
        let charges = dated
            .iter()
            .copied()
            .chain(owed)
            .map(|(at, tokens)| self.charge(tokens, now.since(at)));
        let nonce = [nonce.0.to_le_bytes(), nonce.1.to_le_bytes()];
        charges.chain([marker(nonce.as_flattened(), MARKER_LIFE)]).collect()
    }
}

impl Entries {
    fn insert(&mut self, entry: Entry) {
        self.serial += 1;
        self.of_bucket.entry(entry.used.id).or_default().push(self.serial);
        self.all.insert(self.serial, entry);
    }

    fn open(&mut self, id: BucketId) -> Option<&mut Entry> {
        self.all.get_mut(self.of_bucket.get(&id)?.last()?).filter(|entry| entry.resend_at.is_none())
    }
}

impl Journal {
    pub(super) fn new(node: u64) -> Self {
        Self { node, length: 0.into(), entries: Mutex::default() }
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

    pub(super) fn has_room_for(&self, id: BucketId) -> bool {
        self.length.load(Relaxed) < ENTRIES_MAX || self.entries.lock().open(id).is_some()
    }

    /// Says that the store's own debt for a bucket takes `lasts` to drain, in which the journal's does not.
    pub(super) fn note_debt(&self, op: &BucketOp<'_>, lasts: Micros, now: Timestamp) {
        self.entries.lock().debt = (op.id, now + lasts);
    }

    /// Adds what an operation used at the time `at`, on one of so many `nodes`.
    pub(super) fn add(&self, op: &BucketOp<'_>, nodes: u64, at: Timestamp) {
        let (id, quota) = (op.id, op.charge.quota);
        self.change(|entries| {
            if entries.open(id).is_none_or(|entry| entry.used.quota.period() != quota.period()) {
                if entries.all.len() >= ENTRIES_MAX {
                    return entries.unrecorded += 1;
                }
                let drains_from = if entries.debt.0 == id { entries.debt.1 } else { at };
                let nonce = (self.node, entries.serial);
                let used = Used {
                    id,
                    quota,
                    nonce,
                    dated: Vec::new(),
                    debt: Usage::default(),
                    drains_from,
                    payload: op.payload.clone(),
                };
                let key = Key::from_bytes(op.key.as_bytes()).into_owned();
                entries.insert(Entry { bucket: op.bucket, key, used, resend_at: None });
            }
            let used = &mut entries.open(id).expect("it is open by now").used;
            used.quota = quota;
            used.add(op.charge.tokens, nodes, at);
        });
    }

    /// Drops the usage of a bucket that has been reset.
    pub(super) fn forget(&self, id: BucketId) {
        if !self.is_empty() && self.entries.lock().of_bucket.contains_key(&id) {
            self.change(|entries| {
                for serial in entries.of_bucket.remove(&id).unwrap_or_default() {
                    entries.all.remove(&serial);
                }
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

    /// The serial numbers of a bucket's entries. Those that wait to be sent again become due.
    pub(super) fn hurry(&self, id: BucketId, now: Timestamp) -> Serials {
        let entries = &mut *self.entries.lock();
        let serials = entries.of_bucket.get(&id).cloned().unwrap_or_default();
        for serial in &serials {
            let entry = entries.all.get_mut(serial).expect("a bucket lists only its entries");
            if let Some(at) = entry.resend_at.as_mut().filter(|at| **at != ON_ITS_WAY) {
                *at = now;
            }
        }
        serials
    }

    /// The request for an entry, if it is due and `is_reachable`.
    pub(super) fn send(
        &self,
        serial: u64,
        is_reachable: impl FnOnce(&BucketCharge) -> bool,
        now: Timestamp,
    ) -> Option<StoreRequest> {
        let entries = &mut *self.entries.lock();
        let entry = entries.all.get_mut(&serial).filter(|entry| entry.resend_at <= Some(now))?;
        is_reachable(&entry.charge(0, Micros::ZERO)).then(|| {
            entry.resend_at = Some(ON_ITS_WAY);
            entry.request(now)
        })
    }

    /// Has an entry that was not answered sent again from `at`.
    pub(super) fn resend(&self, serial: u64, at: Timestamp) {
        if let Some(entry) = self.entries.lock().all.get_mut(&serial) {
            entry.resend_at = Some(at);
        }
    }

    /// Drops an entry that the store has. Gives its bucket, and whether that has no further usage waiting.
    pub(super) fn remove(&self, serial: u64) -> Option<(RuleName, BucketId, Quota, bool)> {
        self.change(|entries| {
            let Entry { bucket, used, .. } = entries.all.remove(&serial)?;
            let serials = entries.of_bucket.get_mut(&used.id)?;
            serials.retain(|other| *other != serial);
            let is_last = serials.is_empty();
            if is_last {
                entries.of_bucket.remove(&used.id);
            }
            Some((bucket, used.id, used.quota, is_last))
        })
    }

    /// The entries, and the admissions that there was no room for.
    pub(super) fn counts(&self) -> (u64, u64) {
        let entries = self.entries.lock();
        (entries.all.len() as u64, entries.unrecorded)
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
            let piece: Vec<_> = piece
                .map(|(&serial, it)| (serial, it.charge(0, Micros::ZERO), it.used.clone()))
                .collect();
            drop(entries);
            let Some(&(last, ..)) = piece.last() else { return saved };
            after = last;
            saved.extend(piece.into_iter().filter_map(|(_, charge, used)| {
                let key = seal(&charge)?.as_bytes().to_vec();
                Some(SavedUsage { bucket: charge.bucket.to_string(), key, used })
            }));
        }
    }

    pub(super) fn restore(&self, saved: Vec<SavedUsage>) {
        self.change(|entries| {
            for SavedUsage { bucket, key, mut used } in saved {
                used.debt = used.debt.checked().unwrap_or_default();
                let (bucket, key) = (RuleName::new(&bucket), Key::from_bytes(&key).into_owned());
                // It may have been sent, so it must not grow under the same marker.
                if used.quota.is_valid() && used.quota.counts() {
                    entries.insert(Entry { bucket, key, used, resend_at: Some(Timestamp::EPOCH) });
                }
            }
        });
    }
}
