//! What charges do to [records and totals](crate::record).

use serde::{Deserialize, Serialize};

use super::usage::State;
use super::{Judgement, Usage};
use crate::record::{PENDING_LIFE, Payload, Record, RecordOp, Tally, Total, to_payload};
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
                return (verdict, self.record(now).map(to_payload));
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

    fn record(&self, now: Timestamp) -> Option<&Record> {
        let State::Record(record) = &self.0 else { return None };
        (now < record.expires).then_some(record)
    }

    pub(super) fn fit_record(&self, op: Op, now: Timestamp) -> Fit {
        match (op, self.record(now)) {
            (Op::Record(RecordOp::Write(_)), _) => Fit::NOW,
            (Op::Record(_), Some(record)) if record.is_pending => {
                Fit::RetryIn(record.expires.since(now))
            }
            (Op::Record(RecordOp::Settle), Some(Record { settled: None, .. })) => Fit::NOW,
            (
                Op::Record(RecordOp::Withdraw(at)),
                Some(&Record { date, replays: 0, settled: None, .. }),
            ) if at == date => Fit::NOW,
            (Op::Record(RecordOp::Settle | RecordOp::Withdraw(_)), None)
            | (Op::Record(_), Some(_)) => Fit::Blocked,
            _ => Fit::NOW,
        }
    }

    fn change_record(
        &mut self,
        charge: &Charge,
        life: Micros,
        payload: &[u8],
        goes_ahead: bool,
        now: Timestamp,
    ) {
        use RecordOp::{Claim, Recall, Reserve, Settle, Withdraw, Write};
        let record = match &mut self.0 {
            State::Record(record) if now < record.expires => record,
            _ => {
                let (fingerprint, is_pending) = match charge.op {
                    Op::Record(Claim(fingerprint)) if goes_ahead => (fingerprint, false),
                    Op::Record(Reserve(fingerprint)) if goes_ahead => (fingerprint, true),
                    Op::Record(Write(fingerprint)) => (fingerprint, false),
                    _ => return,
                };
                return *self = Self::recorded(Record {
                    fingerprint,
                    date: now,
                    expires: now + if is_pending { PENDING_LIFE } else { life },
                    is_pending,
                    replays: 0,
                    settled: None,
                    payload: payload.to_vec(),
                });
            }
        };
        match charge.op {
            Op::Record(Claim(fingerprint) | Reserve(fingerprint) | Recall(fingerprint))
                if fingerprint == record.fingerprint && !record.is_pending =>
            {
                record.replays = record.replays.saturating_add(1);
            }
            Op::Record(Write(fingerprint)) if fingerprint == record.fingerprint => {
                if std::mem::take(&mut record.is_pending) {
                    record.expires = now + life;
                }
                record.payload = payload.to_vec();
            }
            Op::Record(Settle) if goes_ahead => {
                record.settled = Some(charge.tokens.min(TOKENS_MAX))
            }
            Op::Record(Withdraw(_)) if goes_ahead => *self = Self::default(),
            Op::Undo { at } if at == record.date => *self = Self::default(),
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
