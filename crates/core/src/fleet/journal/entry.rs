//! One entry of the journal: what it asks of the store, and how it is saved.

use serde::{Deserialize, Serialize};

use super::REMEMBERED;
use super::used::Used;
use crate::fleet::stamps::Stamp;
use crate::op::{BucketId, BucketOp};
use crate::record::{Payload, Record, RecordOp, from_payload};
use crate::store::{BucketCharge, StoreRequest, Verdicts, marker};
use crate::{Charge, Key, Op, Quota, RuleName, Timestamp};

/// What an entry does. `at` is when its request was made, on the steady clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Work {
    WriteBack(Used),
    /// Gives tokens back by the store's `date` for them, which their stamp's record has if nothing else.
    HandBack {
        at: Timestamp,
        tokens: u64,
        date: Option<Timestamp>,
    },
    /// Does `op` to the record of an id, `after` the earlier usage of these buckets.
    OnRecord {
        at: Timestamp,
        op: RecordOp,
        after: Vec<BucketId>,
    },
}

/// What lets an entry through once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Once {
    /// A marker with this key.
    Marker(u64, u64),
    /// The stamp that went to the store with its charge.
    Stamp(Stamp),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) bucket: RuleName,
    key: Key<'static>,
    pub(super) id: BucketId,
    pub(super) quota: Quota,
    /// The label of a total, or what a record is to keep.
    payload: Option<Payload>,
    pub(super) work: Work,
    pub(super) once: Once,
    /// For a hand-back, the withdrawal of its request's id, without which it does not happen. For the write
    /// of an id, the hand-backs that follow if another try of the request has the record.
    pub(super) linked: Vec<Entry>,
    /// When it may first be sent.
    pub(super) due: Timestamp,
    /// When it may next be sent; `None` if it never has been.
    pub(super) resend_at: Option<Timestamp>,
}

/// What is left to do for an entry that the store has answered.
pub(super) enum Next {
    Nothing,
    SendAgain,
    Add(Vec<Entry>),
}

/// An entry of the journal, as it is saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedUsage {
    bucket: String,
    key: Vec<u8>,
    id: BucketId,
    quota: Quota,
    payload: Option<Payload>,
    work: Work,
    once: Once,
    linked: Vec<SavedUsage>,
    due: Timestamp,
}

impl Entry {
    pub(super) fn new(op: &BucketOp<'_>, work: Work, once: Once) -> Self {
        Self {
            bucket: op.bucket,
            key: Key::from_bytes(op.key.as_bytes()).into_owned(),
            id: op.id,
            quota: op.charge.quota,
            payload: op.payload.clone(),
            work,
            once,
            linked: Vec::new(),
            due: Timestamp::EPOCH,
            resend_at: None,
        }
    }

    /// Whether further usage under `quota` may be added to it.
    pub(super) fn is_open(&self, quota: &Quota) -> bool {
        let is_unsent = matches!(self.once, Once::Marker(..)) && self.resend_at.is_none();
        is_unsent && self.due == Timestamp::EPOCH && self.quota.period() == quota.period()
    }

    /// Whether it rests on an id that the store has forgotten by now.
    pub(super) fn is_stale(&self, now: Timestamp) -> bool {
        match (&self.work, self.quota) {
            (Work::OnRecord { at, .. }, Quota::Record(life)) => now.since(*at) >= life,
            _ => self.linked.iter().any(|withdrawal| withdrawal.is_stale(now)),
        }
    }

    fn charge(&self, tokens: u64, op: Op) -> BucketCharge {
        BucketCharge {
            bucket: self.bucket,
            key: self.key.clone(),
            charge: Charge::new(self.quota, tokens, op),
            payload: self.payload.clone(),
        }
    }

    /// The marker, or this operation on the stamp.
    fn guard(&self, op: impl FnOnce(u32) -> Op) -> BucketCharge {
        match self.once {
            Once::Marker(node, serial) => {
                marker([node.to_le_bytes(), serial.to_le_bytes()].as_flattened(), REMEMBERED)
            }
            Once::Stamp(stamp) => stamp.charge(op),
        }
    }

    pub(super) fn request(&self, now: Timestamp) -> StoreRequest {
        match self.work {
            Work::WriteBack(ref used) => {
                let backdate =
                    |(at, tokens)| self.charge(tokens, Op::Backdate { age: now.since(at) });
                let once = self.guard(|batch| Op::Record(RecordOp::Stamp(batch)));
                used.owed(now).map(backdate).chain([once]).collect()
            }
            // The bucket is named so that a store with shards looks for the stamp beside it.
            Work::HandBack { date: None, .. } => {
                [self.charge(1, Op::Peek), self.guard(|_| Op::Peek)].into_iter().collect()
            }
            Work::HandBack { tokens, date: Some(at), .. } => {
                let once = self.guard(|batch| Op::Record(RecordOp::Unstamp(batch)));
                let withdrawal = self.linked.iter().flat_map(|it| it.request(now));
                [self.charge(tokens, Op::Return { at }), once]
                    .into_iter()
                    .chain(withdrawal)
                    .collect()
            }
            Work::OnRecord { op, .. } => [self.charge(0, Op::Record(op))].into(),
        }
    }

    /// Takes the verdicts on its request.
    pub(super) fn handle(&mut self, verdicts: &Verdicts, now: Timestamp) -> Next {
        let Some(record) = verdicts.payload.as_deref().and_then(from_payload::<Record>) else {
            return Next::Nothing;
        };
        match &mut self.work {
            Work::HandBack { date: date @ None, .. } => {
                *date = Some(record.date);
                Next::SendAgain
            }
            Work::OnRecord { op: RecordOp::Write(own), .. }
                if own.is_retry_of(&record.claimant) =>
            {
                if record.is_pending {
                    return Next::SendAgain;
                }
                let mut hand_backs = std::mem::take(&mut self.linked);
                for entry in &mut hand_backs {
                    // No later than the date that the write-back gave its tokens.
                    if let (Work::HandBack { at, date, .. }, Some(verdict)) =
                        (&mut entry.work, verdicts.first())
                    {
                        date.get_or_insert(verdict.at - now.since(*at));
                    }
                }
                Next::Add(hand_backs)
            }
            _ => Next::Nothing,
        }
    }

    /// As it is saved, if `seal` gives a key for it and for each that is linked to it.
    pub(super) fn save(
        self,
        seal: &impl Fn(&BucketCharge) -> Option<Key<'static>>,
    ) -> Option<SavedUsage> {
        let key = seal(&self.charge(0, Op::Peek))?.as_bytes().to_vec();
        let Self { bucket, id, quota, payload, work, once, linked, due, .. } = self;
        let linked = linked.into_iter().map(|it| it.save(seal)).collect::<Option<_>>()?;
        Some(SavedUsage {
            bucket: bucket.to_string(),
            key,
            id,
            quota,
            payload,
            work,
            once,
            linked,
            due,
        })
    }

    pub(super) fn restore(saved: SavedUsage) -> Option<Self> {
        let SavedUsage { bucket, key, id, quota, payload, mut work, once, linked, due } = saved;
        if let Work::WriteBack(used) = &mut work {
            used.check();
        }
        let (bucket, key) = (RuleName::new(&bucket), Key::from_bytes(&key).into_owned());
        let linked = linked.into_iter().map(Self::restore).collect::<Option<_>>()?;
        // It may have been sent, so it must not grow under the same marker.
        let resend_at = Some(Timestamp::EPOCH);
        let entry = Self { bucket, key, id, quota, payload, work, once, linked, due, resend_at };
        (quota.is_valid() && quota.counts()).then_some(entry)
    }
}
