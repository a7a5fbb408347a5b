//! A charge to a bucket in the script's terms: a shape with its numbers, a test, and an op.
//!
//! | Shape | Algorithms |
//! |---|---|
//! | A debt | Token bucket, throttle, leaky bucket; warm-up, as a debt of time at prices that Rust supplies |
//! | A dated log | Sliding window; fixed window and a key's total, whose tokens all leave at the window's end |
//! | A set of holds | Concurrency |
//!
//! The test is the same for every algorithm: the wait until the bucket is down to `room` must be within
//! `patience`. The op is `add`, `subtract`, `lease` or `reset`, and is left out where the charge's means
//! nothing to its algorithm.

use rmp::encode::{self, ByteBuf};
use sluicegate_core::algorithm::{AHEAD_MAX, LOAN_GRID};
use sluicegate_core::record::to_payload;
use sluicegate_core::{
    Charge, FixedWindow, Micros, Mode, Op, Quota, Rate, Span, TOKENS_MAX, Timestamp, Window,
};

use super::fields::{Fields, write_array, write_map};
use super::stored::{COUNT, DEBT, HOLDS, LOG, WARMTH};
use super::{Line, Need};

/// What any number of lines do to their buckets.
#[derive(PartialEq)]
pub(super) struct Step<'a> {
    charge: &'a Charge,
    /// The label of a total.
    label: &'a [u8],
    need: Need,
}

impl<'a> Step<'a> {
    pub(super) fn new(line: &'a Line) -> Self {
        let label = line.payload.as_deref().filter(|_| line.hash.is_some()).unwrap_or_default();
        Self { charge: &line.charge, label, need: line.need() }
    }

    /// Its rate, if it is an enforced take from a token bucket whose ticks are exact in a double.
    pub(super) fn plain_rate(&self) -> Option<Rate> {
        let Charge { quota: Quota::TokenBucket(bucket), tokens, op: Op::Take, mode: Mode::Enforce } =
            *self.charge
        else {
            return None;
        };
        let is_exact = bucket.burst.saturating_mul(bucket.rate.period().0) < TOKENS_MAX;
        (is_exact && tokens <= bucket.burst).then_some(bucket.rate)
    }

    /// Its window at `now`, if that is one that the script cannot work out.
    pub(super) fn calendar_window(&self, now: Timestamp) -> Option<Window> {
        let Quota::FixedWindow(FixedWindow { span, .. }) = self.charge.quota else { return None };
        (!matches!(span, Span::Every(_))).then(|| span.window_at(now))
    }

    /// Writes it as a map, for a server whose clock shows about `now`.
    pub(super) fn write(&self, out: &mut ByteBuf, now: Timestamp) {
        write_map(out, |fields| {
            fields.number("need", self.need as u64);
            self.write_shape(fields, now);
            fields.test(self.charge);
            fields.op(self.charge, now);
        });
    }

    fn write_shape(&self, fields: &mut Fields<'_>, now: Timestamp) {
        match self.charge.quota {
            Quota::TokenBucket(q) => fields.debt(q.rate).flag("lends", true),
            Quota::Throttle(q) => fields.debt(q.rate),
            Quota::LeakyBucket(q) => fields.debt(q.rate).flag("queues", true),
            Quota::WarmUp(q) => {
                let prices = q.token_times();
                write_array(fields.name("prices"), prices, |out, it| {
                    _ = encode::write_f64(out, it)
                });
                fields.shape("debt", WARMTH, Micros(1)).number("rate", 1);
                fields.number("warm_up", q.period.0).number("saves", q.saves.0)
            }
            Quota::SlidingWindow(q) => {
                fields.shape("log", LOG, q.period).number("size", q.limit);
                fields.number("exact_size", q.sub_windows.into()).number("width", q.width().0)
            }
            Quota::FixedWindow(q) => fields
                .count(q.span.length(), q.slack(), self.calendar_window(now))
                .number("size", q.limit),
            Quota::Tally(q) => {
                let window = Window { start: Timestamp::EPOCH, end: q.until };
                fields
                    .count(q.until.since(window.start), Micros::ZERO, Some(window))
                    .number("size", 0);
                fields.text("label", &to_payload(&(q.limit, self.label)))
            }
            Quota::Concurrency(q) => fields.shape("holds", HOLDS, q.hold),
            Quota::Record(_) | Quota::Unlimited | Quota::Blocked => {
                unreachable!("a backend gets quotas that count, and a record has no step")
            }
        };
    }
}

impl Fields<'_> {
    fn shape(&mut self, shape: &str, kind: u8, period: Micros) -> &mut Self {
        self.text("shape", shape.as_bytes()).number("kind", kind.into()).number("period", period.0)
    }

    fn debt(&mut self, rate: Rate) -> &mut Self {
        self.shape("debt", DEBT, rate.period()).number("rate", rate.tokens())
    }

    fn count(&mut self, length: Micros, slack: Micros, window: Option<Window>) -> &mut Self {
        if let Some(window) = window {
            self.number("start", window.start.0).number("ends", window.end.0);
        }
        self.shape("log", COUNT, length).number("slack", slack.0);
        self.number("exact_size", 0).number("width", 1)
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
            (_, Op::Record(_) | Op::List) => return,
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
            (_, Op::Refund) | (Quota::Tally(_), Op::Undo { .. } | Op::Return { .. }) => b"subtract",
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
                if !is_window {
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
}
