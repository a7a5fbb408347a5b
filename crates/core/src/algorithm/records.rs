//! What charges do to [records and totals](crate::record).

use serde::{Deserialize, Serialize};

use super::usage::State;
use super::{Judgement, Usage};
use crate::record::{
    Claimant, PENDING_LIFE, Payload, REPLAYS_MAX, Record, RecordOp, Tally, Total, to_payload,
};
use crate::{Charge, Fit, Level, Micros, Op, Quota, TOKENS_MAX, Timestamp, Verdict};

/// A total, with the list that it is in and when it is forgotten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tallied {
    list: u64,
    pub(super) until: Timestamp,
    pub(super) total: Total,
}

impl Usage {
    /// A request id's record.
    pub fn recorded(record: Record) -> Self {
        Self(State::Record(record.into()))
    }

    /// A total that is forgotten at `until`, in list 0.
    pub fn totalled(until: Timestamp, total: Total) -> Option<Self> {
        Self(State::Tallied(Tallied { list: 0, until, total }.into())).checked()
    }

    /// As [`apply`](Self::apply), with the payload that the charge brings and the one that it gives back.
    pub fn apply_with(
        &mut self,
        charge: &Charge,
        payload: &[u8],
        judgement: Judgement,
        now: Timestamp,
    ) -> (Verdict, Option<Payload>) {
        let mut verdict = Verdict { at: now, ..Verdict::of(judgement.fit) };
        let goes_ahead = judgement.admitted && judgement.fit.fits();
        match charge.quota {
            Quota::Record(life) => {
                self.change_record(charge, life, payload, goes_ahead, now);
                let given = self.record(now).filter(|_| !charge.op.is_on_stamp());
                return (verdict, given.map(to_payload));
            }
            Quota::Tally(tally) => {
                self.change_total(charge, tally, payload, goes_ahead, now);
                verdict.level = Level::of_total(self.used(now));
            }
            _ => verdict = self.apply(charge, judgement, now),
        }
        (verdict, None)
    }

    /// The total, if this is one in that list.
    pub fn total_in(&self, list: u64, now: Timestamp) -> Option<&Total> {
        let State::Tallied(tallied) = &self.0 else { return None };
        (tallied.list == list && now < tallied.until).then_some(&tallied.total)
    }

    /// The record, if this is one that has not expired.
    pub fn record(&self, now: Timestamp) -> Option<&Record> {
        let State::Record(record) = &self.0 else { return None };
        (now < record.expires).then_some(record)
    }

    pub(super) fn fit_record(&self, charge: &Charge, now: Timestamp) -> Fit {
        use RecordOp::{Settle, Stamp, Unstamp, Withdraw, Write};
        let Op::Record(op) = charge.op else { return Fit::NOW };
        let fits = match (op, self.record(now)) {
            (Settle | Unstamp(_), None) => false,
            (Write(_), _) | (_, None) => true,
            (Stamp(batch), Some(record)) => record.listings(batch, charge) == 0,
            (Unstamp(batch), Some(record)) => record.listings(batch, charge) == 1,
            (Withdraw(own), Some(record)) => {
                record.claimant != own || (record.replays == 0 && record.settled.is_none())
            }
            (_, Some(record)) if record.is_pending => {
                return Fit::RetryIn(record.expires.since(now));
            }
            (_, Some(record)) => op == Settle && record.settled.is_none(),
        };
        if fits { Fit::NOW } else { Fit::Blocked }
    }

    fn change_record(
        &mut self,
        charge: &Charge,
        life: Micros,
        payload: &[u8],
        goes_ahead: bool,
        now: Timestamp,
    ) {
        use RecordOp::{Claim, Recall, Reserve, Settle, Stamp, Unstamp, Withdraw, Write};
        let position = charge.tokens as u8;
        let replaces = |record: &Record| matches!(charge.op, Op::Record(Stamp(batch)) if batch != record.claimant.nonce);
        let record = match &mut self.0 {
            State::Record(record) if now < record.expires && !replaces(record) => record,
            _ => {
                let (claimant, payload) = match charge.op {
                    Op::Record(Write(claimant)) => (claimant, payload.to_vec()),
                    _ if !goes_ahead => return,
                    Op::Record(Claim(it) | Reserve(it)) => (it, payload.to_vec()),
                    Op::Record(Stamp(nonce)) => {
                        (Claimant { nonce, ..Claimant::default() }, vec![position])
                    }
                    _ => return,
                };
                let is_pending = matches!(charge.op, Op::Record(Reserve(_)));
                let record =
                    Record::new(claimant, now, if is_pending { PENDING_LIFE } else { life });
                return *self = Self::recorded(Record { is_pending, payload, ..record });
            }
        };
        let is_retry =
            |it: Claimant| it.fingerprint == record.claimant.fingerprint && !record.is_pending;
        match charge.op {
            Op::Record(Claim(it) | Reserve(it) | Recall(it)) if is_retry(it) => {
                record.replays = record.replays.min(REPLAYS_MAX) + 1;
            }
            Op::Record(Write(it)) if is_retry(it) && it != record.claimant => {
                record.replays = record.replays.max(1);
            }
            Op::Record(Write(it)) if it == record.claimant => {
                if std::mem::take(&mut record.is_pending) {
                    record.expires = now + life;
                }
                record.payload = payload.to_vec();
            }
            Op::Undo { at } if at == record.date => *self = Self::default(),
            Op::Record(Stamp(batch)) if record.listings(batch, charge) == 1 => {
                record.payload.push(position)
            }
            _ if !goes_ahead => {}
            Op::Record(Settle) => record.settled = Some(charge.tokens.min(TOKENS_MAX)),
            Op::Record(Withdraw(it)) if it == record.claimant => *self = Self::default(),
            Op::Record(Stamp(_)) => record.payload.push(position),
            Op::Record(Unstamp(_)) => {
                let listed = record.payload.iter().position(|&it| it == position);
                listed.into_iter().for_each(|at| _ = record.payload.remove(at));
            }
            _ => {}
        }
    }

    fn change_total(
        &mut self,
        charge: &Charge,
        Tally { list, until, limit }: Tally,
        label: &[u8],
        goes_ahead: bool,
        now: Timestamp,
    ) {
        let (used, tokens) = (self.used(now), charge.tokens.min(TOKENS_MAX));
        match (charge.op, &mut self.0) {
            (Op::Take | Op::Backdate { .. } | Op::Return { .. }, _) if !goes_ahead => {}
            (Op::Take | Op::Backdate { .. } | Op::Force, state) => {
                let used = (used + tokens).min(TOKENS_MAX);
                let total = Total { used, limit, label: label.to_vec() };
                *state = State::Tallied(Tallied { list, until, total }.into());
            }
            (Op::Refund | Op::Undo { .. } | Op::Return { .. }, State::Tallied(tallied)) => {
                tallied.total.used = used.saturating_sub(tokens);
            }
            _ => {}
        }
    }
}

impl Record {
    /// How often it lists the position of a charge on a stamp of this batch.
    fn listings(&self, batch: u32, charge: &Charge) -> usize {
        let positions = self.payload.iter().filter(|_| self.claimant.nonce == batch);
        positions.filter(|&&position| position == charge.tokens as u8).count()
    }
}

impl Level {
    /// The level of a total, which admits as much as can still be counted.
    pub fn of_total(used: u64) -> Self {
        Self { remaining: TOKENS_MAX.saturating_sub(used), reset: Micros::ZERO }
    }

    /// The total that has this level.
    pub fn total(&self) -> u64 {
        TOKENS_MAX.saturating_sub(self.remaining)
    }
}
