//! The arguments and reply of `settle.lua`, whose head describes them.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use redis::Cmd;
use sluicegate_core::{
    Charge, Fit, Grant, HoldId, Level, Micros, Op, Quota, Rate, Span, TOKENS_MAX, Timestamp,
    Verdict,
};

use super::keys::{Bucket, Keys};
use super::link::Script;
use crate::backend::CALL_TIMEOUT;

pub(super) static SETTLE: Script = Script::new(include_str!("settle.lua"));

const GATES: u8 = 1;
const ENDS_REQUEST: u8 = 2;
const VERDICT_BYTES: usize = 1 + 6 * 8;

/// The arguments of one script call.
#[derive(Default)]
pub(super) struct Arguments {
    buckets: Vec<Bucket>,
    positions: HashMap<Bucket, u32>,
    quotas: Vec<Quota>,
    lines: Vec<u8>,
    count: usize,
}

impl Arguments {
    /// Adds lines to settle all or nothing.
    pub(super) fn push(&mut self, request: impl ExactSizeIterator<Item = (Bucket, Charge)>) {
        let end = self.count + request.len();
        for (bucket, charge) in request {
            self.count += 1;
            let key = match self.positions.entry(bucket) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    self.buckets.push(bucket);
                    *new.insert(self.buckets.len() as u32)
                }
            };
            let quota = self.quotas.iter().position(|quota| *quota == charge.quota);
            let quota = quota.unwrap_or_else(|| {
                self.quotas.push(charge.quota);
                self.quotas.len() - 1
            });
            let (op, times, id) = op_fields(charge.op);
            let flags = if charge.can_deny() { GATES } else { 0 }
                | if self.count == end { ENDS_REQUEST } else { 0 };
            // One more than the most would round down to it.
            let tokens = if charge.tokens > TOKENS_MAX { u64::MAX } else { charge.tokens };
            self.lines.extend(key.to_le_bytes());
            self.lines.extend((quota as u32 + 3).to_le_bytes());
            self.lines.extend([op, flags]);
            put_doubles(&mut self.lines, [tokens, times[0], times[1]]);
            self.lines.extend(id.0);
        }
    }

    pub(super) fn lines(&self) -> usize {
        self.count
    }

    /// Appends the key count, keys and arguments, for a server whose clock shows about `now`.
    pub(super) fn write(&self, command: &mut Cmd, keys: &Keys, now: Timestamp) {
        command.arg(self.buckets.len());
        let mut name = String::new();
        for &bucket in &self.buckets {
            keys.name(bucket, &mut name);
            command.arg(&name);
        }
        command.arg((now + CALL_TIMEOUT.into()).0).arg(&self.lines[..]);
        let mut bytes = Vec::new();
        for quota in &self.quotas {
            let (algorithm, numbers) = quota_fields(quota, now);
            bytes.clear();
            bytes.push(algorithm);
            put_doubles(&mut bytes, numbers);
            command.arg(&bytes[..]);
        }
    }

    /// The server's time and, unless the call was out of date and did nothing, a verdict for each line.
    pub(super) fn read(&self, reply: &[u8]) -> Option<(Timestamp, Option<Vec<Verdict>>)> {
        let (now, verdicts) = reply.split_first_chunk()?;
        let verdicts = match verdicts.as_chunks() {
            ([], []) => None,
            (verdicts, []) if verdicts.len() == self.count => {
                Some(verdicts.iter().map(verdict).collect())
            }
            _ => return None,
        };
        Some((Timestamp(number(now)), verdicts))
    }
}

fn put_doubles<const N: usize>(bytes: &mut Vec<u8>, numbers: [u64; N]) {
    bytes.extend(numbers.map(|number| (number as f64).to_le_bytes()).as_flattened());
}

fn number(double: &[u8; 8]) -> u64 {
    f64::from_le_bytes(*double) as u64
}

fn op_fields(op: Op) -> (u8, [u64; 2], HoldId) {
    let timed = |code, time| (code, [time, 0], HoldId([0; 16]));
    match op {
        Op::Take | Op::Queue { .. } => timed(1, 0),
        Op::Hold(id) => (2, [0, 0], id),
        Op::Borrow { max_wait } => timed(3, max_wait.0),
        Op::Peek => timed(4, 0),
        Op::Force | Op::Backdate { .. } => timed(5, 0),
        Op::Lease(renewal) => timed(6, renewal.ttl().0),
        Op::Refund => timed(7, 0),
        Op::Undo { at } => timed(8, at.0),
        // The script writes this date as a signed integer.
        Op::Release { id, at } => (9, [at.0.min(TOKENS_MAX), 0], id),
        Op::Redate { from, to } => (10, [from.0, to.0], HoldId([0; 16])),
        Op::Reset => timed(11, 0),
    }
}

fn quota_fields(quota: &Quota, now: Timestamp) -> (u8, [u64; 6]) {
    let paced = |rate: Rate, size| [rate.tokens(), rate.period().0, size, 0, 0, 0];
    match *quota {
        Quota::TokenBucket(q) => (1, paced(q.rate, q.burst)),
        Quota::Throttle(q) => (2, paced(q.rate, q.burst)),
        Quota::LeakyBucket(q) => (3, paced(q.rate, q.max_wait.0)),
        Quota::FixedWindow(q) => {
            let calendar = (!matches!(q.span, Span::Every(_))).then(|| q.span.window_at(now));
            let (start, end) = calendar.map_or((0, 0), |window| (window.start.0, window.end.0));
            (4, [q.limit, q.span.length().0, start, end, 0, 0])
        }
        Quota::SlidingWindow(q) => (5, [q.limit, q.period.0, q.sub_windows.into(), 0, 0, 0]),
        Quota::Concurrency(q) => (6, [q.limit, q.hold.0, 0, 0, 0, 0]),
        Quota::WarmUp(q) => {
            let (rate, cold) = (q.rate, q.cold_factor_permille.into());
            (7, [rate.tokens(), rate.period().0, q.period.0, cold, q.saves.0, q.max_wait.0])
        }
        Quota::Unlimited | Quota::Blocked => unreachable!("a backend gets only quotas that count"),
    }
}

fn verdict([fit, doubles @ ..]: &[u8; VERDICT_BYTES]) -> Verdict {
    let [wait, remaining, reset, at, lent, ttl] =
        std::array::from_fn(|index| number(&doubles.as_chunks().0[index]));
    Verdict {
        fit: match fit {
            0 => Fit::After(Micros(wait)),
            1 => Fit::RetryIn(Micros(wait)),
            2 => Fit::TooLarge,
            _ => Fit::Blocked,
        },
        level: Level { remaining, reset: Micros(reset) },
        at: Timestamp(at),
        grant: Grant { tokens: lent, ttl: Micros(ttl), carries: false },
    }
}
