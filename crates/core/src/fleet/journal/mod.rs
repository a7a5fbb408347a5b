//! What a node owes its store: above all the usage that it has admitted without it.
//!
//! A bucket's entry grows until it is first sent, and a check that is [in doubt](super::doubt) has entries
//! of its own. Each goes with a [marker or a stamp](crate::store::ONCE) that lets it through once, so it
//! can be sent again after a lost reply or a restart. The record of an id follows its request's usage. If
//! the store has it from another try, that usage is handed back.

mod attempts;
mod entry;
mod once;
mod sending;
mod used;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

pub use self::entry::SavedUsage;
use self::entry::{Entry, Next, Work};
pub(crate) use self::once::Marker;
use self::once::Once;
use self::used::{Used, date_for};
use super::stamps::Stamp;
use crate::op::{BucketId, BucketOp, Place};
use crate::record::RecordOp;
use crate::store::{BucketCharge, Failure, FailureKind, ONCE, StoreRequest, Verdicts};
use crate::{Key, Micros, Now, Op, Quota, RuleName, Timestamp, Verdict};

/// The most entries. Ids, and the ends of other nodes' attempts, are kept only in the first half.
const ENTRIES_MAX: usize = 100_000;
/// How long the store remembers a marker or a stamp.
pub(super) const REMEMBERED: Micros = Micros::from_secs(3600);
/// A bucket whose usage is being refused has no more entries than this that take turns at the store.
const REFUSED_MAX: usize = 4;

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
    /// The serial numbers of the usage by bucket, and of that which is not on its way to the store.
    usage: BTreeSet<(BucketId, u64)>,
    unsent: BTreeSet<(BucketId, u64)>,
    /// When each bucket's debts will have drained, the store's own included. A later one drains after them.
    drained_at: HashMap<BucketId, Timestamp>,
    /// The last serial number, and the one after which the search for entries to send goes on.
    serial: u64,
    cursor: u64,
    /// When the store's own debt is gone, for the bucket that is about to be added.
    debt: (BucketId, Timestamp),
    version: u64,
    unrecorded: u64,
    given_up: u64,
}

impl Entries {
    fn marker(&mut self) -> Marker {
        self.serial += 1;
        Marker(self.node, self.serial)
    }

    /// The stamp, or else a new marker.
    fn once(&mut self, stamp: Option<Stamp>) -> Once {
        stamp.map_or_else(|| Once::Marker(self.marker()), Once::Stamp)
    }

    /// What gives back the tokens that an operation was charged `at` this time.
    fn hand_back(&mut self, op: &BucketOp<'_>, at: Timestamp) -> Entry {
        let date = (op.place == Place::Store).then_some(op.verdict.at);
        Entry::new(op, Work::HandBack { at, tokens: op.charge.tokens, date }, self.once(None))
    }

    /// Gives its serial number, if there is room for it.
    fn insert(&mut self, entry: Entry) -> Option<u64> {
        if self.all.len() >= ENTRIES_MAX {
            return None;
        }
        self.serial += 1;
        if let Work::WriteBack(_) = entry.work {
            self.usage.insert((entry.id, self.serial));
            self.unsent.insert((entry.id, self.serial));
        }
        self.all.insert(self.serial, entry);
        Some(self.serial)
    }

    fn usage_of(&self, id: BucketId) -> impl DoubleEndedIterator<Item = u64> {
        self.usage.range((id, 0)..=(id, u64::MAX)).map(|&(_, serial)| serial)
    }

    /// The entry that an operation's usage may be added to: its bucket's last, or one that has been refused.
    fn open(&self, op: &BucketOp<'_>) -> Option<u64> {
        let mut latest = self.usage_of(op.id).rev().take(REFUSED_MAX).enumerate();
        let is_open = |&(later, serial): &(usize, u64)| {
            let entry = &self.all[&serial];
            (later == 0 || entry.sending.is_refused()) && entry.is_open(&op.charge.quota)
        };
        latest.find(is_open).map(|(_, serial)| serial)
    }

    /// Drops an entry, and gives it if it was the last of its bucket's usage.
    fn remove(&mut self, serial: u64) -> Option<Entry> {
        let entry = self.all.remove(&serial)?;
        self.unsent.remove(&(entry.id, serial));
        let was_last =
            self.usage.remove(&(entry.id, serial)) && self.usage_of(entry.id).next().is_none();
        was_last.then(|| {
            self.drained_at.remove(&entry.id);
            entry
        })
    }

    fn give_up(&mut self, serial: u64, Failure { cause, .. }: &Failure) {
        self.remove(serial);
        (self.unrecorded, self.given_up) = (self.unrecorded + 1, self.given_up + 1);
        if self.given_up.is_power_of_two() {
            let entries = self.given_up;
            tracing::error!(
                entries,
                cause,
                "the store has forbidden usage for an hour; it stays uncharged"
            );
        }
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

    /// Says that the store's own debt for a bucket takes `lasts` to drain, in which the journal's does not.
    pub(super) fn note_debt(&self, op: &BucketOp<'_>, lasts: Micros, now: Timestamp) {
        self.entries.lock().debt = (op.id, now + lasts);
    }

    /// Adds what an operation used `at` this moment, on one of so many `nodes`, unless the store has its stamp.
    pub(super) fn add(
        &self,
        op: &BucketOp<'_>,
        (stamp, has_id): (Option<Stamp>, bool),
        nodes: u64,
        at: Now,
    ) {
        self.change(|entries| {
            let is_full = entries.all.len() >= ENTRIES_MAX;
            let serial = entries.open(op).filter(|_| stamp.is_none() || is_full).or_else(|| {
                let known = (entries.debt.0 == op.id).then_some(entries.debt.1);
                let after = entries.drained_at.get(&op.id).copied().or(known).unwrap_or(at.steady);
                let once = entries.once(stamp);
                entries.insert(Entry::new(op, Work::WriteBack(Used::new(after)), once))
            });
            let Some(Entry { work: Work::WriteBack(used), quota, .. }) =
                serial.and_then(|serial| entries.all.get_mut(&serial))
            else {
                return entries.unrecorded += 1;
            };
            *quota = op.charge.quota;
            entries
                .drained_at
                .extend(used.add(op.charge, has_id, nodes, at).map(|end| (op.id, end)));
        });
    }

    /// Adds an entry, `due` then, that takes back an operation which was asked for `at` this time and
    /// may have been carried out: the `claim` of an id, or else tokens by their `stamp`, which stay
    /// charged if that claim does. Gives its serial number, if it is either and there is room.
    pub(super) fn take_back(
        &self,
        op: &BucketOp<'_>,
        (stamp, claim): (Option<Stamp>, Option<&BucketOp<'_>>),
        (at, due): (Timestamp, Timestamp),
    ) -> Option<u64> {
        self.change(|entries| {
            let once = entries.once(stamp);
            let withdrawal = |claim: &BucketOp<'_>| {
                let Op::Record(RecordOp::Claim(own)) = claim.charge.op else { return None };
                let work = Work::OnRecord { at, op: RecordOp::Withdraw(own), after: Vec::new() };
                Some(Entry::new(&BucketOp { payload: None, ..claim.clone() }, work, once))
            };
            let mut entry = match stamp {
                Some(_) => Entry::new(
                    op,
                    Work::HandBack { at, tokens: op.charge.tokens, date: None },
                    once,
                ),
                None => withdrawal(claim.filter(|claim| claim.id == op.id)?)?,
            };
            entry.linked.extend(stamp.and(claim).and_then(withdrawal));
            entry.due = due;
            entries.insert(entry)
        })
    }

    /// Adds an entry that gives back what the store has charged for an operation of the time `at`.
    pub(super) fn hand_back(&self, op: &BucketOp<'_>, at: Timestamp) {
        self.change(|entries| {
            let entry = entries.hand_back(op, at);
            entries.insert(entry)
        });
    }

    /// Adds the `write` of an id's record, which follows the usage of the buckets `after`. What was
    /// `charged` `at` this moment is handed back if that proves to be a retry. Says whether there was room.
    pub(super) fn keep_id<'o, 'k: 'o>(
        &self,
        write: &BucketOp<'_>,
        after: Vec<BucketId>,
        charged: impl Iterator<Item = &'o BucketOp<'k>>,
        at: Now,
    ) -> bool {
        let Op::Record(op) = write.charge.op else { return false };
        self.change(|entries| {
            let mut entry =
                Entry::new(write, Work::OnRecord { at: at.steady, op, after }, entries.once(None));
            entry.linked =
                charged.map(|op| entries.hand_back(op, date_for(&op.charge.quota, at))).collect();
            entry.linked.shrink_to_fit();
            entries.all.len() < ENTRIES_MAX / 2 && entries.insert(entry).is_some()
        })
    }

    /// Makes an entry that [takes back](Self::take_back) due now, since the store has said that it carried
    /// out the operation at `date`.
    pub(super) fn confirm(&self, serial: u64, date: Timestamp, now: Timestamp) {
        self.change(|entries| {
            let Some(entry) =
                entries.all.get_mut(&serial).filter(|it| !it.sending.may_have_arrived())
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

    /// The next of a bucket's usage after the entry `after` that is not on its way. It becomes due.
    pub(super) fn hurry(&self, id: BucketId, after: u64) -> Option<u64> {
        let entries = &mut *self.entries.lock();
        let &(_, serial) = entries.unsent.range((id, after + 1)..=(id, u64::MAX)).next()?;
        entries.all.get_mut(&serial).expect("only entries are listed").sending.hurry();
        Some(serial)
    }

    /// Ends the pause of every entry that has failed.
    pub(super) fn hurry_all(&self) {
        self.entries.lock().all.values_mut().for_each(|entry| entry.sending.hurry());
    }

    /// The request for an entry, if it is due and each of its buckets `is_reachable`.
    pub(super) fn send(
        &self,
        serial: u64,
        is_reachable: impl Fn(&BucketCharge) -> bool,
        now: Timestamp,
    ) -> Option<StoreRequest> {
        let mut entries = self.entries.lock();
        let entry =
            entries.all.get(&serial).filter(|it| it.due <= now && it.sending.is_due(now))?;
        if entry.is_stale(now) {
            drop(entries);
            self.cancel(serial);
            return None;
        }
        if let Work::OnRecord { after, .. } = &entry.work
            && after
                .iter()
                .any(|&id| entries.usage_of(id).next().is_some_and(|first| first < serial))
        {
            return None;
        }
        let entry = entries.all.get_mut(&serial)?;
        let request = entry.request(now);
        if !request.iter().all(|it| it.bucket == *ONCE || is_reachable(it)) {
            return None;
        }
        entry.sending.start();
        let id = entry.id;
        entries.unsent.remove(&(id, serial));
        Some(request)
    }

    /// Takes the answer to the request that an entry `asked` then. If that was the last of a bucket's usage, it
    /// gives the bucket and the store's verdict on it.
    pub(super) fn handle(
        &self,
        serial: u64,
        answer: &Result<Verdicts, Failure>,
        (asked, now): (Timestamp, Timestamp),
    ) -> Option<(RuleName, BucketId, Quota, Verdict)> {
        self.change(|entries| {
            let entry = entries.all.get_mut(&serial)?;
            let next = match (answer, &entry.work) {
                (Ok(verdicts), _) => entry.handle(verdicts, asked, now),
                // A full store takes no new ids, and they would keep coming.
                (Err(Failure { kind: FailureKind::Full, .. }), Work::OnRecord { .. }) => {
                    Next::Nothing
                }
                (Err(_), _) => Next::SendAgain,
            };
            if let Next::SendAgain = next {
                let failure = answer.as_ref().err();
                if !entry.sending.again(failure.map(|it| it.kind), now) {
                    entries.give_up(serial, failure?);
                } else if !entry.sending.is_refused() || entry.is_open(&entry.quota) {
                    // Of what is being refused, a check waits only for the few entries that usage is added to.
                    entries.unsent.extend(entries.usage.get(&(entry.id, serial)));
                }
                return None;
            }
            let last = entries.remove(serial);
            if let Next::Add(sequels) = next {
                sequels.into_iter().for_each(|it| _ = entries.insert(it));
            }
            let last = last?;
            Some((last.bucket, last.id, last.quota, last.last_on_bucket(answer.as_ref().ok()?)?))
        })
    }

    /// The entries, and the admissions that there was no room for or that the store forbade.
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
        now: Now,
    ) -> Vec<SavedUsage> {
        let mut saved = Vec::new();
        // In pieces, so that checks do not wait for all of it.
        let mut after = 0;
        loop {
            let entries = self.entries.lock();
            let piece = entries.all.range(after + 1..).take(256);
            let piece: Vec<_> = piece.map(|(&serial, entry)| (serial, entry.clone())).collect();
            drop(entries);
            let Some(&(last, _)) = piece.last() else { return saved };
            after = last;
            saved.extend(piece.into_iter().filter_map(|(_, entry)| entry.save(&seal, now)));
        }
    }

    pub(super) fn restore(&self, saved: Vec<SavedUsage>, now: Now) {
        self.change(|entries| {
            saved
                .into_iter()
                .filter_map(|it| Entry::restore(it, now))
                .for_each(|it| _ = entries.insert(it));
        });
    }
}
