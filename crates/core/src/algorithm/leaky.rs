//! The leaky bucket: a queue that is never stored.
//!
//! The debt is the work already booked, so a request's wait is the time that it takes to drain. Turns
//! are instants that callers were told, so they stand when the rate changes.

use super::bucket::Debt;
use super::{Algorithm, Usage};
use crate::{Fit, LeakyBucket, Level, Micros, Op, TOKENS_MAX, Timestamp, Verdict};

impl Algorithm for LeakyBucket {
    type State = Debt;

    #[inline]
    fn unused(&self, _now: Timestamp) -> Debt {
        Debt::none(self.rate)
    }

    fn carry(&self, usage: &Usage, now: Timestamp) -> Debt {
        usage.debt(now).unwrap_or_else(|| self.charged(usage.used(now), now))
    }

    #[inline]
    fn advance(&self, debt: &mut Debt, now: Timestamp) {
        debt.keep_time(self.rate, now);
    }

    #[inline]
    fn fit(&self, debt: &Debt, _tokens: u64, now: Timestamp) -> Fit {
        let queued = debt.ticks(now);
        match queued.saturating_sub(self.rate.ticks_in(self.max_wait.0)) {
            0 => Fit::After(self.rate.time_up(queued)),
            excess => Fit::RetryIn(self.rate.time_up(excess)),
        }
    }

    fn fit_after(&self, debt: &Debt, tokens: u64, after: Micros, now: Timestamp) -> Fit {
        let held_back = match after.0.saturating_sub(self.max_wait.0) {
            0 => Fit::After(after),
            excess => Fit::RetryIn(Micros(excess)),
        };
        self.fit(debt, tokens, now).max(held_back)
    }

    #[inline]
    fn take(&self, debt: &mut Debt, tokens: u64, op: Op, now: Timestamp) -> Timestamp {
        let wait = self.rate.time_up(debt.ticks(now));
        match op {
            Op::Queue { after } if after > wait => {
                debt.add(tokens, now + after);
                now + after
            }
            _ => {
                debt.add(tokens, now);
                now + wait
            }
        }
    }

    fn adjust(&self, debt: &mut Debt, tokens: u64, op: Op, now: Timestamp, _verdict: &mut Verdict) {
        let ticks = self.rate.ticks_for(tokens);
        // Once somebody has booked behind a turn, freeing it would seat two requests at one time.
        let is_last =
            |turn: Timestamp| debt.full_at.saturating_sub(ticks) <= self.rate.ticks_in(turn.0);
        match op {
            Op::Refund => debt.subtract(ticks, now),
            Op::Undo { at } if is_last(at) => debt.subtract(ticks, now),
            _ => {}
        }
    }

    #[inline]
    fn level(&self, debt: &Debt, now: Timestamp) -> Level {
        let queued = debt.ticks(now);
        let room = self.rate.ticks_in(self.max_wait.0).checked_sub(queued);
        let remaining = room.map_or(0, |room| self.rate.tokens_down(room).min(TOKENS_MAX - 1) + 1);
        Level { remaining, reset: self.rate.time_up(queued) }
    }
}
