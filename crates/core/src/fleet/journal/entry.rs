//! One entry of the journal: what it asks of the store, and how it is saved.

use serde::{Deserialize, Serialize};

use super::once::Once;
use super::sending::Sending;
use super::used::{Used, on_wall_clock};
use crate::op::{BucketId, BucketOp};
use crate::record::{Payload, Record, RecordOp, from_payload};
use crate::store::{BucketCharge, StoreRequest, Verdicts};
use crate::{Charge, Key, Micros, Mode, Now, Op, Quota, RuleName, Timestamp, Verdict};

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
    /// Takes the marker of another node's attempt that has gone well, so that it is not written back. If
    /// it has been, a hand-back follows.
    Excuse {
        at: Timestamp,
        tokens: u64,
    },
    /// Asks when a check reached the store. A hand-back follows if that was `from` this date on, in a later
    /// window than the one that admitted it.
    FindLate {
        tokens: u64,
        from: Timestamp,
    },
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
    /// Whether it also takes the [witness](Once::witness) of that.
    pub(super) has_witness: bool,
    /// For a hand-back, the withdrawal of its request's id, without which it does not happen. For the write
    /// of an id, the hand-backs that follow if another try of the request has the record.
    pub(super) linked: Vec<Entry>,
    /// When it may first be sent.
    pub(super) due: Timestamp,
    pub(super) sending: Sending,
}

/// What is left to do for an entry that the store has answered.
pub(super) enum Next {
    Nothing,
    SendAgain,
    Add(Vec<Entry>),
}

/// An entry of the journal, as it is saved. Its times are on the wall clock, since the next run has
/// another steady one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedUsage {
    bucket: String,
    key: Vec<u8>,
    id: BucketId,
    quota: Quota,
    payload: Option<Payload>,
    work: Work,
    once: Once,
    has_witness: bool,
    linked: Vec<SavedUsage>,
    due: Timestamp,
}

impl Entry {
    pub(super) fn new(op: &BucketOp<'_>, work: Work, once: Once) -> Self {
        // The check that has its stamp may reach the store in the next window.
        let has_witness = matches!(
            (&work, once, op.charge.quota),
            (Work::WriteBack(_), Once::Stamp(_), Quota::FixedWindow(_))
        );
        Self {
            bucket: op.bucket,
            key: Key::from_bytes(op.key.as_bytes()).into_owned(),
            id: op.id,
            quota: op.charge.quota,
            payload: op.payload.clone(),
            work,
            once,
            has_witness,
            linked: Vec::new(),
            due: Timestamp::EPOCH,
            sending: Sending::default(),
        }
    }

    /// Whether further usage under `quota` may be added to it.
    pub(super) fn is_open(&self, quota: &Quota) -> bool {
        let is_own = matches!(self.once, Once::Marker(_)) && !self.has_witness;
        let is_unsent = is_own && !self.sending.may_have_arrived();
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

    pub(super) fn request(&self, now: Timestamp) -> StoreRequest {
        // Names the bucket, so that a store with shards looks for a stamp or a marker beside it.
        let mut beside = self.charge(1, Op::Peek);
        beside.charge.mode = Mode::Shadow;
        let stamp = |batch| Op::Record(RecordOp::Stamp(batch));
        let witness = self.has_witness.then(|| self.once.witness().charge());
        match self.work {
            Work::WriteBack(ref used) => {
                let backdate =
                    |(at, tokens)| self.charge(tokens, Op::Backdate { age: now.since(at) });
                used.owed(now)
                    .map(backdate)
                    .chain([self.once.charge(stamp)])
                    .chain(witness)
                    .collect()
            }
            Work::Excuse { .. } => {
                [beside, self.once.charge(stamp)].into_iter().chain(witness).collect()
            }
            Work::HandBack { date: None, .. } | Work::FindLate { .. } => {
                [beside, self.once.charge(|_| Op::Peek)].into_iter().collect()
            }
            Work::HandBack { tokens, date: Some(at), .. } => {
                let once = self.once.charge(|batch| Op::Record(RecordOp::Unstamp(batch)));
                let withdrawal = self.linked.iter().flat_map(|it| it.request(now));
                [self.charge(tokens, Op::Return { at }), once]
                    .into_iter()
                    .chain(withdrawal)
                    .collect()
            }
            Work::OnRecord { op, .. } => [self.charge(0, Op::Record(op))].into(),
        }
    }

    /// Of the verdicts on a write-back, the last that is on its bucket.
    pub(super) fn last_on_bucket(&self, verdicts: &Verdicts) -> Option<Verdict> {
        verdicts.iter().nth_back(1 + usize::from(self.has_witness)).copied()
    }

    /// Takes the verdicts on the request that it made when it was `asked`.
    pub(super) fn handle(&mut self, verdicts: &Verdicts, asked: Timestamp, now: Timestamp) -> Next {
        if let (true, [on_bucket, .., once, witness]) = (self.has_witness, &verdicts[..]) {
            let was_second = !once.fit.fits() && witness.fit.fits();
            let sequel = was_second.then(|| self.follow_other(on_bucket.at, asked, now)).flatten();
            return Next::Add(sequel.into_iter().collect());
        }
        let Some(record) = verdicts.payload.as_deref().and_then(from_payload::<Record>) else {
            return Next::Nothing;
        };
        match &mut self.work {
            Work::HandBack { date: date @ None, .. } => {
                *date = Some(record.date);
                Next::SendAgain
            }
            &mut Work::FindLate { tokens, from } if record.date >= from => {
                Next::Add(vec![self.hand_back(tokens, record.date, now)])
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

    /// What is left to do since something else has used its stamp or marker. The store's clock showed
    /// `store_time` between `asked` and `now`.
    fn follow_other(
        &self,
        store_time: Timestamp,
        asked: Timestamp,
        now: Timestamp,
    ) -> Option<Self> {
        match (&self.work, self.once, self.quota) {
            (&Work::Excuse { at, tokens }, _, quota) => {
                let date = store_time - now.since(at);
                // The two nodes' clocks differ a little, and a log is searched from the date on.
                let early = match quota {
                    Quota::SlidingWindow(window) => (date + window.period).0 % window.width().0,
                    _ => 0,
                };
                Some(self.hand_back(tokens, date - Micros(early), now))
            }
            (Work::WriteBack(used), Once::Stamp(_), Quota::FixedWindow(window)) => {
                let (at, tokens) = used.owed(now).next()?;
                let from = window.span.window_at(store_time - asked.since(at)).end;
                (store_time >= from)
                    .then(|| self.sequel(Work::FindLate { tokens, from }, self.once))
            }
            _ => None,
        }
    }

    /// What gives back tokens of the store's `date` that something else has charged in its place.
    fn hand_back(&self, tokens: u64, date: Timestamp, now: Timestamp) -> Self {
        let work = Work::HandBack { at: now, tokens, date: Some(date) };
        self.sequel(work, Once::Marker(self.once.witness()))
    }

    fn sequel(&self, work: Work, once: Once) -> Self {
        Self { work, once, has_witness: false, sending: Sending::default(), ..self.clone() }
    }

    /// Moves all its times to another clock.
    fn move_times(&mut self, moved: impl Fn(Timestamp) -> Timestamp) {
        let times = match &mut self.work {
            Work::WriteBack(used) => used.times().collect(),
            Work::HandBack { at, .. } | Work::OnRecord { at, .. } | Work::Excuse { at, .. } => {
                vec![at]
            }
            Work::FindLate { .. } => Vec::new(),
        };
        let due = Some(&mut self.due).filter(|due| **due != Timestamp::EPOCH);
        times.into_iter().chain(due).for_each(|time| *time = moved(*time));
    }

    /// As it is saved, if `seal` gives a key for it and for each that is linked to it.
    pub(super) fn save(
        mut self,
        seal: &impl Fn(&BucketCharge) -> Option<Key<'static>>,
        now: Now,
    ) -> Option<SavedUsage> {
        let key = seal(&self.charge(0, Op::Peek))?.as_bytes().to_vec();
        self.move_times(|time| on_wall_clock(time, now));
        let Self { bucket, id, quota, payload, work, once, has_witness, linked, due, .. } = self;
        let linked = linked.into_iter().map(|it| it.save(seal, now)).collect::<Option<_>>()?;
        let bucket = bucket.to_string();
        Some(SavedUsage { bucket, key, id, quota, payload, work, once, has_witness, linked, due })
    }

    pub(super) fn restore(saved: SavedUsage, now: Now) -> Option<Self> {
        let SavedUsage {
            bucket,
            key,
            id,
            quota,
            payload,
            mut work,
            once,
            has_witness,
            linked,
            due,
        } = saved;
        if let Work::WriteBack(used) = &mut work {
            used.check();
        }
        let (bucket, key) = (RuleName::new(&bucket), Key::from_bytes(&key).into_owned());
        let linked = linked.into_iter().map(|it| Self::restore(it, now)).collect::<Option<_>>()?;
        let sending = Sending::restored();
        let mut entry =
            Self { bucket, key, id, quota, payload, work, once, has_witness, linked, due, sending };
        entry.move_times(|time| on_wall_clock(time, Now { wall: now.steady, steady: now.wall }));
        (quota.is_valid() && quota.counts()).then_some(entry)
    }
}
