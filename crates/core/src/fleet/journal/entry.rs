//! One entry of the journal: what it asks of the store, and how it is saved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::REMEMBERED;
use crate::algorithm::Usage;
use crate::fleet::stamps::Stamp;
use crate::op::{BucketId, BucketOp};
use crate::record::{Payload, Record, RecordOp, from_payload};
use crate::store::{BucketCharge, StoreRequest, Verdicts, marker};
use crate::{
    Charge, Fit, Key, Op, Quota, RuleName, SlidingWindow, TOKENS_MAX, Timestamp, TokenBucket,
};

/// A sliding window's admissions are dated in this many parts of its period.
const SLICES: u64 = 20;

/// The conditions on which the store carries out an entry for a single request.
#[derive(Clone, Default)]
pub(in crate::fleet) struct Terms {
    /// What went to the store with its charge, if that did.
    pub(in crate::fleet) stamp: Option<Stamp>,
    /// What to ask of the record of its id.
    pub(in crate::fleet) record: Option<Arc<BucketCharge>>,
}

impl Terms {
    pub(super) fn is_empty(&self) -> bool {
        self.stamp.is_none() && self.record.is_none()
    }
}

/// What one bucket has been charged without the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Used {
    /// For a window: so many tokens, the latest of them at this time, and the oldest first.
    dated: Vec<(Timestamp, u64)>,
    /// For any other bucket: its debt, which drains at this node's part of the rate,
    debt: Usage,
    /// from its latest charge on, or from when the debts before it are gone.
    drains_from: Timestamp,
}

/// What an entry does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Work {
    WriteBack(Used),
    /// Gives back tokens that were asked for `at` this time, by the store's `date` for them once known.
    HandBack {
        at: Timestamp,
        tokens: u64,
        date: Option<Timestamp>,
    },
    /// Does this to the record of an id that was claimed `at` this time, `after` these buckets' usage.
    Repeat {
        at: Timestamp,
        op: Op,
        after: Vec<BucketId>,
    },
}

pub(super) struct Entry {
    pub(super) bucket: RuleName,
    key: Key<'static>,
    pub(super) id: BucketId,
    pub(super) quota: Quota,
    /// The label of a total, or what a record is to keep.
    payload: Option<Payload>,
    pub(super) work: Work,
    pub(super) terms: Terms,
    /// The key of its marker, unless it has a stamp.
    pub(super) nonce: (u64, u64),
    /// When it may first be sent.
    pub(super) due: Timestamp,
    /// When it may next be sent; `None` if it never has been.
    pub(super) resend_at: Option<Timestamp>,
}

/// A charge as it is saved: its bucket, its sealed key, itself and its payload.
type SavedCharge = (String, Vec<u8>, Charge, Option<Payload>);

/// An entry of the journal, as it is saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedUsage {
    own: SavedCharge,
    id: BucketId,
    work: Work,
    nonce: (u64, u64),
    stamp: Option<Stamp>,
    record: Option<SavedCharge>,
    due: Timestamp,
}

impl Used {
    pub(super) fn new(drains_from: Timestamp) -> Self {
        Self { dated: Vec::new(), debt: Usage::default(), drains_from }
    }

    /// Adds tokens that one of so many `nodes` used at the time `at`. Says when a debt will have drained.
    pub(super) fn add(
        &mut self,
        quota: Quota,
        tokens: u64,
        nodes: u64,
        at: Timestamp,
    ) -> Option<Timestamp> {
        let same_part = |last: Timestamp| match quota {
            Quota::FixedWindow(window) => window.span.window_at(last) == window.span.window_at(at),
            Quota::SlidingWindow(SlidingWindow { period, .. }) => {
                let width = (period.0 / SLICES).max(1);
                last.0 / width == at.0 / width
            }
            quota => matches!(quota, Quota::Tally(_)),
        };
        match (quota, self.dated.last_mut()) {
            (_, Some((last, sum))) if same_part(*last) => {
                (*last, *sum) = (at.max(*last), sum.saturating_add(tokens).min(TOKENS_MAX));
            }
            (Quota::FixedWindow(_) | Quota::SlidingWindow(_) | Quota::Tally(_), _) => {
                let period = quota.period().unwrap_or_default();
                // A calendar month can be a little longer than its period.
                self.dated.retain(|&(date, _)| at.since(date).0 < period.0 + period.0 / 10);
                self.dated.push((at, tokens));
            }
            (quota, _) => {
                let rate = quota.scaled(1, nodes).rate()?;
                let part = Quota::TokenBucket(TokenBucket { rate, burst: 1 });
                // A late answer reports an earlier time. Under another rate, the debt would grow by the gap.
                self.drains_from = self.drains_from.max(at);
                let force = Charge::new(part, tokens, Op::Force);
                return Some(
                    self.drains_from + self.debt.apply_alone(&force, self.drains_from).level.reset,
                );
            }
        }
        None
    }
}

impl Entry {
    pub(super) fn new(op: &BucketOp<'_>, work: Work, terms: Terms, due: Timestamp) -> Self {
        Self {
            bucket: op.bucket,
            key: Key::from_bytes(op.key.as_bytes()).into_owned(),
            id: op.id,
            quota: op.charge.quota,
            payload: op.payload.clone(),
            work,
            terms,
            nonce: (0, 0),
            due,
            resend_at: None,
        }
    }

    /// Whether further usage under `quota` may be added to it.
    pub(super) fn is_open(&self, quota: &Quota) -> bool {
        let is_whole = matches!(self.work, Work::WriteBack(_)) && self.terms.is_empty();
        is_whole && self.resend_at.is_none() && self.quota.period() == quota.period()
    }

    /// Whether it concerns an id that the store has forgotten, and so could not answer for.
    pub(super) fn is_stale(&self, now: Timestamp) -> bool {
        let quota = self.terms.record.as_ref().map_or(self.quota, |record| record.charge.quota);
        matches!((&self.work, quota), (&(Work::HandBack { at, .. } | Work::Repeat { at, .. }), Quota::Record(life)) if now.since(at) >= life)
    }

    pub(super) fn charge(&self, tokens: u64, op: Op) -> BucketCharge {
        BucketCharge {
            bucket: self.bucket,
            key: self.key.clone(),
            charge: Charge::new(self.quota, tokens, op),
            payload: self.payload.clone(),
        }
    }

    /// Its own charges, then what lets them through once, and then what it asks of its id's record.
    pub(super) fn request(&self, now: Timestamp) -> StoreRequest {
        let mut request = StoreRequest::new();
        let once = |op: fn(u32) -> RecordOp| {
            let nonce = [self.nonce.0.to_le_bytes(), self.nonce.1.to_le_bytes()];
            let own = || marker(nonce.as_flattened(), REMEMBERED);
            self.terms.stamp.map_or_else(own, |stamp| stamp.charge(|batch| Op::Record(op(batch))))
        };
        match self.work {
            Work::WriteBack(Used { ref dated, ref debt, drains_from }) => {
                let owed = dated.is_empty().then(|| (now, debt.used(now.max(drains_from))));
                let backdate =
                    |(at, tokens)| self.charge(tokens, Op::Backdate { age: now.since(at) });
                request.extend(dated.iter().copied().chain(owed).map(backdate));
                request.push(once(RecordOp::Stamp));
            }
            Work::HandBack { date: None, .. } => {
                let stamp = self.terms.stamp.map(|stamp| stamp.charge(|_| Op::Peek));
                return [self.charge(1, Op::Peek)].into_iter().chain(stamp).collect();
            }
            Work::HandBack { .. } if self.awaits_adoption() => {}
            Work::HandBack { tokens, date: Some(at), .. } => {
                request.extend([self.charge(tokens, Op::Return { at }), once(RecordOp::Unstamp)]);
            }
            Work::Repeat { op, .. } => request.push(self.charge(0, op)),
        }
        request.extend(self.terms.record.as_deref().cloned());
        request
    }

    /// Takes the verdicts on its request, and says whether it has another to make.
    pub(super) fn hear(&mut self, verdicts: &Verdicts) -> bool {
        if let Work::HandBack { date: date @ None, .. } = &mut self.work {
            *date = verdicts.payload.as_deref().and_then(from_payload).map(|it: Record| it.date);
            return date.is_some();
        }
        match verdicts.last().filter(|_| self.terms.record.is_some()).map(|it| it.fit) {
            // Another try of the request is about to be decided.
            Some(Fit::RetryIn(_)) => true,
            Some(Fit::Blocked) if self.awaits_adoption() => self.terms.record.take().is_some(),
            _ => false,
        }
    }

    /// Whether it hands back a charge that was made without its id, and only if that proves to be a retry.
    fn awaits_adoption(&self) -> bool {
        let record =
            self.terms.record.as_ref().filter(|_| matches!(self.work, Work::HandBack { .. }));
        record.is_some_and(|it| matches!(it.charge.op, Op::Record(RecordOp::Adopt(_))))
    }

    /// What can be saved of it without the journal's lock, given the key that each charge is saved under.
    pub(super) fn saved<S: Fn(&BucketCharge) -> Option<Key<'static>>>(
        &self,
    ) -> impl FnOnce(&S) -> Option<SavedUsage> + use<S> {
        let (own, work) = (self.charge(0, Op::Peek), self.work.clone());
        let (Terms { stamp, record }, id, nonce, due) =
            (self.terms.clone(), self.id, self.nonce, self.due);
        move |seal| {
            let save = |it: &BucketCharge| {
                Some((
                    it.bucket.to_string(),
                    seal(it)?.as_bytes().to_vec(),
                    it.charge,
                    it.payload.clone(),
                ))
            };
            let record = record.map_or(Some(None), |record| save(&record).map(Some))?;
            Some(SavedUsage { own: save(&own)?, id, work, nonce, stamp, record, due })
        }
    }

    pub(super) fn restored(saved: SavedUsage) -> Option<Self> {
        let SavedUsage { own, id, mut work, nonce, stamp, record, due } = saved;
        let load = |(bucket, key, charge, payload): SavedCharge| {
            let (bucket, key) = (RuleName::new(&bucket), Key::from_bytes(&key).into_owned());
            let is_sound = charge.quota.is_valid() && charge.quota.counts();
            is_sound.then_some(BucketCharge { bucket, key, charge, payload })
        };
        if let Work::WriteBack(used) = &mut work {
            used.debt = std::mem::take(&mut used.debt).checked().unwrap_or_default();
        }
        let BucketCharge { bucket, key, charge: Charge { quota, .. }, payload } = load(own)?;
        let terms = Terms { stamp, record: record.and_then(load).map(Arc::new) };
        // It may have been sent, so it must not grow under the same marker.
        let resend_at = Some(Timestamp::EPOCH);
        Some(Self { bucket, key, id, quota, payload, work, terms, nonce, due, resend_at })
    }
}
