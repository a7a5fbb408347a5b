//! The fixed window: a count that starts again when its window ends.

use serde::{Deserialize, Serialize};

use super::{Algorithm, CLOCK_STEP_MIN};
use crate::{
    Fit, FixedWindow, Grant, Level, Micros, Op, Span, TOKENS_MAX, Timestamp, Verdict, Window,
};

/// A refund without a date is taken to be for a charge of at most this long ago.
const REFUND_AGE_MAX: Micros = Micros::from_secs(60);

/// The tokens used in the window that the bucket was last asked in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Count {
    pub(super) window: Window,
    pub(super) tokens: u64,
    /// Whether the window before was used too, so that an early refund may be for that one.
    pub(super) follows_use: bool,
}

/// A count as version 1 of the usage file has it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CountV1(Window, u64);

impl From<CountV1> for Count {
    fn from(CountV1(window, tokens): CountV1) -> Self {
        Self { window, tokens, follows_use: false }
    }
}

impl Count {
    #[inline]
    pub(super) fn used(&self, now: Timestamp) -> u64 {
        if now < self.window.end { self.tokens } else { 0 }
    }

    /// How long a refund may still be for a charge on the other side of the window's edge.
    fn doubt(&self) -> Micros {
        self.window.end.since(self.window.start).min(REFUND_AGE_MAX)
    }

    /// When the count stops mattering, even to a late refund.
    #[inline]
    pub(super) fn forgotten_at(&self) -> Timestamp {
        match (self.tokens, self.follows_use) {
            (0, false) => Timestamp::EPOCH,
            (0, true) => self.window.start + self.doubt(),
            _ => self.window.end + self.doubt(),
        }
    }

    fn holds(&self, at: Timestamp) -> bool {
        (self.window.start..self.window.end).contains(&at)
    }
}

impl FixedWindow {
    /// How far a window's length may be from the usual: daylight saving and short months move a
    /// calendar window's by under a tenth.
    #[inline]
    pub fn slack(&self) -> Micros {
        Micros(if matches!(self.span, Span::Every(_)) { 0 } else { self.span.length().0 / 10 })
    }

    /// Whether a window that has not ended is still the one to count in, which spares the calendar.
    #[inline]
    fn keeps(&self, window: Window, now: Timestamp) -> bool {
        let (length, usual) = (window.end.since(window.start).0, self.span.length().0);
        length.abs_diff(usual) <= self.slack().0 && window.start.since(now) < CLOCK_STEP_MIN
    }
}

impl Algorithm for FixedWindow {
    type State = Count;

    #[inline]
    fn unused(&self, now: Timestamp) -> Count {
        Count { window: self.span.window_at(now), tokens: 0, follows_use: false }
    }

    /// A count under another period, or of a clock that has been set back, moves to the current window.
    #[inline]
    fn advance(&self, count: &mut Count, now: Timestamp) {
        if now >= count.window.end {
            *count = Count { follows_use: now < count.forgotten_at(), ..self.unused(now) };
        } else if !self.keeps(count.window, now) {
            count.window = self.span.window_at(now);
        }
    }

    #[inline]
    fn fit(&self, count: &Count, tokens: u64, now: Timestamp) -> Fit {
        match self.limit.checked_sub(tokens) {
            None => Fit::TooLarge,
            Some(room) if count.used(now) <= room => Fit::NOW,
            Some(_) => Fit::RetryIn(count.window.end.since(now)),
        }
    }

    #[inline]
    fn take(&self, count: &mut Count, tokens: u64, _op: Op, now: Timestamp) -> Timestamp {
        count.tokens = (count.tokens + tokens).min(TOKENS_MAX);
        now.max(count.window.start)
    }

    fn backdate(&self, count: &mut Count, tokens: u64, age: Micros, now: Timestamp) {
        if now - age >= self.span.window_at(now).start {
            self.take(count, tokens, Op::Force, now);
        }
    }

    fn adjust(
        &self,
        count: &mut Count,
        tokens: u64,
        op: Op,
        now: Timestamp,
        verdict: &mut Verdict,
    ) {
        match op {
            Op::Undo { at } if !count.holds(at) => {}
            Op::Refund if count.follows_use && now < count.window.start + count.doubt() => {}
            Op::Refund | Op::Undo { .. } => count.tokens = count.tokens.saturating_sub(tokens),
            Op::Lease(renewal) => {
                let (kept, is_ours) = (u64::from(renewal.kept), count.holds(renewal.date));
                let unspent = kept + u64::from(renewal.returned);
                let carries = is_ours && count.tokens >= unspent;
                if is_ours {
                    count.tokens = count.tokens.saturating_sub(unspent);
                }
                let kept = if carries { kept } else { 0 };
                let tokens = tokens.min(self.limit.saturating_sub(count.tokens + kept));
                if tokens > 0 || carries {
                    verdict.at = self.take(count, tokens + kept, op, now);
                    let ttl = renewal.ttl().min(count.window.end.since(now));
                    verdict.grant = Grant { tokens, ttl, carries };
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn level(&self, count: &Count, now: Timestamp) -> Level {
        let used = count.used(now);
        let reset = if used == 0 { Micros::ZERO } else { count.window.end.since(now) };
        Level { remaining: self.limit.saturating_sub(used), reset }
    }
}
