//! A charge in the script's terms: a shape with its numbers, a test, and an op.
//!
//! The test is the same for every algorithm: the wait until the bucket is down to `room` must be within
//! `patience`. The op is `add`, `subtract`, `lease` or `reset`, or one of a record's, and is left out where the charge's
//! means nothing to its algorithm.

use rmp::encode::{self, ByteBuf};
use sluicegate_core::algorithm::{AHEAD_MAX, LOAN_GRID};
use sluicegate_core::record::{Claimant, PENDING_LIFE, Payload, RecordOp};
use sluicegate_core::{Charge, Micros, Mode, Op, Quota, Rate, Span, TOKENS_MAX, Timestamp};

use super::stored::{COUNT, DEBT, HOLDS, LOG, RECORD, TOTALS, WARMTH};
use super::{Bucket, Line};

/// What any number of lines do to their buckets.
#[derive(PartialEq)]
pub(super) struct Step {
    pub(super) charge: Charge,
    pub(super) payload: Option<Payload>,
    field: Option<Bucket>,
    /// Whether it ends its request.
    pub(super) is_last: bool,
    /// Whether a full Redis refuses it for a bucket that does not exist.
    pub(super) needs_memory: bool,
}

impl Step {
    pub(super) fn new(line: Line, is_last: bool) -> Self {
        let Line { mut charge, payload, field, is_unbounded, .. } = line;
        // A stamp's position goes with its line, so that a batch's stamps share a step.
        if charge.op.is_on_stamp() {
            charge.tokens = 0;
        }
        let adds = matches!(
            charge.op,
            Op::Force | Op::Backdate { .. } | Op::Lease(_) | Op::Record(RecordOp::Write(_))
        );
        // A total is new no more often than the bucket that it is kept beside.
        let needs_memory = is_unbounded && field.is_none() && (adds || charge.op.takes());
        Self { charge, payload, field, is_last, needs_memory }
    }

    /// Whether it is an enforced take from a token bucket whose ticks are exact in a double, or a stamp.
    pub(super) fn is_plain(&self) -> bool {
        if let (Op::Record(RecordOp::Stamp(_)), Mode::Enforce) = (self.charge.op, self.charge.mode)
        {
            return matches!(self.charge.quota, Quota::Record(_));
        }
        let Charge { quota: Quota::TokenBucket(bucket), tokens, op: Op::Take, mode: Mode::Enforce } =
            self.charge
        else {
            return false;
        };
        tokens <= bucket.burst && bucket.burst.saturating_mul(bucket.rate.period().0) < TOKENS_MAX
    }

    /// Writes it as a map, for a server whose clock shows about `now`.
    pub(super) fn write(&self, out: &mut ByteBuf, now: Timestamp) {
        let mut fields = Fields { bytes: ByteBuf::with_capacity(192), count: 0 };
        fields.flag("is_last", self.is_last).flag("needs_memory", self.needs_memory);
        fields.shape(&self.charge, now);
        fields.test(&self.charge);
        fields.op(&self.charge, now);
        if let Some(payload) = &self.payload {
            fields.text("payload", payload);
        }
        if let Some(field) = &self.field {
            fields.text("field", &field.digest);
        }
        _ = encode::write_map_len(out, fields.count);
        out.as_mut_vec().extend(fields.bytes.as_slice());
    }
}

/// The entries of a map. Writing to memory cannot fail.
struct Fields {
    bytes: ByteBuf,
    count: u32,
}

impl Fields {
    fn name(&mut self, name: &str) -> &mut ByteBuf {
        self.count += 1;
        _ = encode::write_str(&mut self.bytes, name);
        &mut self.bytes
    }

    fn double(&mut self, name: &str, value: f64) -> &mut Self {
        _ = encode::write_f64(self.name(name), value);
        self
    }

    fn number(&mut self, name: &str, value: u64) -> &mut Self {
        self.double(name, value as f64)
    }

    fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        if is_set {
            _ = encode::write_bool(self.name(name), true);
        }
        self
    }

    /// Redis's MessagePack has no type for bytes but text.
    fn text(&mut self, name: &str, text: &[u8]) -> &mut Self {
        _ = encode::write_str_len(self.name(name), text.len() as u32);
        self.bytes.as_mut_vec().extend(text);
        self
    }

    fn kind(&mut self, kind: u8, period: Micros) -> &mut Self {
        self.number("kind", kind.into()).number("period", period.0)
    }

    fn debt(&mut self, rate: Rate) -> &mut Self {
        self.kind(DEBT, rate.period()).number("rate", rate.tokens())
    }

    fn shape(&mut self, charge: &Charge, now: Timestamp) -> &mut Self {
        match charge.quota {
            Quota::TokenBucket(q) => self.debt(q.rate).flag("lends", true),
            Quota::Throttle(q) => self.debt(q.rate),
            Quota::LeakyBucket(q) => self.debt(q.rate).flag("queues", true),
            Quota::FixedWindow(q) => {
                self.kind(COUNT, q.span.length()).number("slack", q.slack().0);
                if matches!(q.span, Span::Every(_)) {
                    return self;
                }
                let window = q.span.window_at(now);
                self.number("start", window.start.0).number("ends", window.end.0)
            }
            Quota::SlidingWindow(q) => {
                self.kind(LOG, q.period).number("size", q.limit).number("width", q.width().0);
                self.number("sub_windows", q.sub_windows.into())
            }
            Quota::Concurrency(q) => self.kind(HOLDS, q.hold),
            Quota::WarmUp(q) => {
                self.kind(WARMTH, q.period).number("saves", q.saves.0);
                self.double("token_time", q.warm_token_time()).double("cold", q.cold_pace())
            }
            Quota::Record(_) if matches!(charge.op, Op::Record(RecordOp::Reserve(_))) => {
                self.kind(RECORD, PENDING_LIFE).flag("is_pending", true)
            }
            Quota::Record(life) => self.kind(RECORD, life),
            Quota::Tally(q) => {
                self.number("kind", TOTALS.into()).number("expires", q.until.0);
                q.limit.into_iter().fold(self, |fields, limit| fields.number("limit", limit))
            }
            Quota::Unlimited | Quota::Blocked => unreachable!("a backend gets quotas that count"),
        }
    }

    fn test(&mut self, charge: &Charge) {
        let Charge { quota, tokens, op, .. } = *charge;
        // The verdict on forced tokens says whether they fit, and of holds only the script can tell.
        if !op.is_admission() && !matches!((quota, op), (Quota::Concurrency(_), Op::Force)) {
            return;
        }
        let size = quota.limit().unwrap_or_default();
        let (room, patience) = match (quota, op) {
            (Quota::Tally(_), _) => {
                self.number("patience", 0);
                return;
            }
            (Quota::Record(_), _) => (Some(0), Micros::ZERO),
            _ if tokens > TOKENS_MAX => (None, Micros::ZERO),
            (Quota::LeakyBucket(q), _) => (Some(0), q.max_wait),
            (Quota::WarmUp(q), _) => (Some(0), q.max_wait),
            (Quota::TokenBucket(_) | Quota::SlidingWindow(_), Op::Borrow { max_wait }) => {
                (size.checked_sub(tokens), max_wait.min(AHEAD_MAX))
            }
            _ => (size.checked_sub(tokens), Micros::ZERO),
        };
        self.double("room", room.map_or(-1.0, |room| room as f64)).number("patience", patience.0);
        self.flag("can_deny", charge.can_deny());
        if let (Quota::LeakyBucket(_), Op::Queue { after }) = (quota, op) {
            self.number("after", after.0);
        }
    }

    fn op(&mut self, charge: &Charge, now: Timestamp) {
        let Charge { quota, tokens, op, .. } = *charge;
        let is_window = matches!(quota, Quota::FixedWindow(_) | Quota::SlidingWindow(_));
        let name: &[u8] = match (quota, op) {
            (Quota::Record(_), Op::Record(op)) => return self.record_op(op, tokens),
            (Quota::Record(_), Op::Undo { at }) => {
                self.number("date", at.0);
                b"subtract"
            }
            (Quota::Record(_), _) | (_, Op::Record(_) | Op::List) => return,
            (
                Quota::Tally(_),
                Op::Reset
                | Op::Clear
                | Op::Lease(_)
                | Op::Queue { .. }
                | Op::Hold(_)
                | Op::Borrow { .. },
            ) => return,
            (_, Op::Reset | Op::Clear) => b"reset",
            (Quota::Concurrency(_), Op::Hold(id)) => {
                self.text("id", &id.0);
                b"add"
            }
            (Quota::Concurrency(_), Op::Release { id, at }) => {
                self.text("id", &id.0).number("date", at.0);
                b"subtract"
            }
            (Quota::Concurrency(_), _) | (_, Op::Peek | Op::Release { .. }) => return,
            (_, Op::Take | Op::Queue { .. } | Op::Hold(_) | Op::Borrow { .. } | Op::Force) => {
                b"add"
            }
            (_, Op::Backdate { age }) => {
                self.number("age", if is_window { age.0.min(now.0) } else { 0 });
                b"add"
            }
            (_, Op::Refund) => b"subtract",
            (_, Op::Undo { at } | Op::Return { at }) => {
                self.number("date", at.0);
                b"subtract"
            }
            (Quota::SlidingWindow(_), Op::Redate { from, to }) if to < from => {
                self.number("date", from.0).number("to", to.0);
                b"subtract"
            }
            (_, Op::Redate { .. }) => return,
            (Quota::Throttle(_) | Quota::LeakyBucket(_), Op::Lease(_)) => return,
            (Quota::WarmUp(q), Op::Lease(_)) if q.max_wait > Micros::ZERO => return,
            (_, Op::Lease(renewal)) => {
                self.number("date", renewal.date.0).number("ttl", renewal.ttl().0);
                self.number("lent", renewal.lent()).number("kept", renewal.kept.into());
                self.number("returned", renewal.returned.into()).number("grid", LOAN_GRID.0);
                if !matches!(quota, Quota::SlidingWindow(_)) {
                    self.number("size", quota.limit().unwrap_or_default());
                }
                b"lease"
            }
        };
        self.text("op", name).number("tokens", tokens.min(TOKENS_MAX));
        self.flag("if_admitted", op.takes() || op.follows_admission());
        if op.follows_admission() {
            self.number("patience", 0);
        }
    }

    fn record_op(&mut self, op: RecordOp, tokens: u64) {
        let of_batch = |nonce| Claimant { nonce, ..Claimant::default() };
        let (name, Claimant { fingerprint, nonce }) = match op {
            RecordOp::Claim(it) | RecordOp::Reserve(it) => ("claim", it),
            RecordOp::Recall(it) => ("recall", it),
            RecordOp::Write(it) => ("write", it),
            RecordOp::Withdraw(it) => ("withdraw", it),
            RecordOp::Settle => ("settle", Claimant::default()),
            RecordOp::Stamp(batch) => ("stamp", of_batch(batch)),
            RecordOp::Unstamp(batch) => ("unstamp", of_batch(batch)),
        };
        self.text("op", name.as_bytes())
            .text("fingerprint", &fingerprint)
            .number("nonce", nonce.into());
        self.number("tokens", tokens.min(TOKENS_MAX));
    }
}
