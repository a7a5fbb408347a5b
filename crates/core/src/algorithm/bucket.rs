//! The token bucket, as the generic cell rate algorithm.
//!
//! A bucket remembers only `full_at`, when it will be full again. With τ the time one token takes to
//! refill, n tokens fit if `max(full_at, now) + n·τ − now ≤ burst·τ`. All of it is counted in
//! [ticks](Rate), so the result is exact.

use serde::{Deserialize, Serialize};

use super::{Algorithm, Usage};
use crate::{Fit, Level, Micros, Op, Rate, TOKENS_MAX, Timestamp, TokenBucket, Verdict};

/// The tokens that a token or leaky bucket has yet to earn back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Debt {
    /// Ticks of `rate` since the epoch.
    pub(super) full_at: u128,
    /// The rate of the last check, at which the debt drains until the next.
    pub(super) rate: Rate,
}

/// A debt in the usage file, whose third field is no longer used.
type Stored = (u128, Rate, u64);

impl From<Stored> for Debt {
    fn from((full_at, rate, _): Stored) -> Self {
        Self { full_at, rate }
    }
}

impl From<Debt> for Stored {
    fn from(debt: Debt) -> Self {
        (debt.full_at, debt.rate, 0)
    }
}

impl Debt {
    #[inline]
    pub(super) fn none(rate: Rate) -> Self {
        Self { full_at: 0, rate }
    }

    #[inline]
    pub(super) fn ticks(&self, now: Timestamp) -> u128 {
        self.full_at.saturating_sub(self.rate.ticks_in(now.0))
    }

    pub(super) fn used(&self, now: Timestamp) -> u64 {
        self.rate.tokens_up(self.ticks(now))
    }

    #[inline]
    fn set(&mut self, ticks: u128, rate: Rate, now: Timestamp) {
        self.rate = rate;
        self.full_at = rate.ticks_in(now.0) + ticks;
    }

    #[inline]
    pub(super) fn add(&mut self, tokens: u64, now: Timestamp) {
        let rate = self.rate;
        let ticks = self.ticks(now) + rate.ticks_for(tokens);
        self.set(ticks.min(rate.ticks_for(TOKENS_MAX)), rate, now);
    }

    pub(super) fn subtract(&mut self, ticks: u128, now: Timestamp) {
        self.full_at -= ticks.min(self.ticks(now));
    }

    /// Owes at least `tokens` at the time `at`.
    pub(super) fn raise_to(&mut self, tokens: u64, at: Timestamp) {
        self.full_at = self.full_at.max(self.rate.ticks_in(at.0) + self.rate.ticks_for(tokens));
    }

    pub(super) fn shift_back(&mut self, step: Micros) {
        self.full_at = self.full_at.saturating_sub(self.rate.ticks_in(step.0));
    }

    /// Moves to another rate, owing the same tokens.
    #[inline(always)]
    pub(super) fn keep_tokens(&mut self, rate: Rate, now: Timestamp) {
        if self.rate != rate {
            self.set(convert(self.ticks(now), self.rate, rate), rate, now);
        }
    }

    /// Moves to another rate, owing the same time, rounded up to a microsecond.
    #[inline]
    pub(super) fn keep_time(&mut self, rate: Rate, now: Timestamp) {
        if self.rate != rate {
            self.set(rate.ticks_in(self.rate.time_up(self.ticks(now)).0), rate, now);
        }
    }
}

/// Rounding up changes no decision: all later amounts are whole ticks of the new rate too.
#[cold]
fn convert(ticks: u128, from: Rate, to: Rate) -> u128 {
    let (from_token, to_token) = (from.ticks_for(1), to.ticks_for(1));
    (ticks / from_token).min(TOKENS_MAX.into()) * to_token
        + (ticks % from_token * to_token).div_ceil(from_token)
}

impl TokenBucket {
    /// Assesses and applies a `Take` from a debt at this bucket's rate, in a third of the instructions,
    /// where all but the date fits 64 bits. It changes nothing otherwise.
    #[inline(always)]
    pub(super) fn take_narrow(
        &self,
        debt: &mut Debt,
        tokens: u64,
        now: Timestamp,
    ) -> Option<Verdict> {
        let (per_micro, per_token) = (self.rate.tokens(), self.rate.period().0);
        let (now_ticks, size) = (self.rate.ticks_in(now.0), self.burst.checked_mul(per_token)?);
        let mut owed = match debt.full_at.checked_sub(now_ticks) {
            Some(owed) => u64::try_from(owed).ok()?,
            None => 0,
        };
        if owed > size || tokens > self.burst {
            return None;
        }
        // Neither divisor is ever zero. A division that cannot panic is dropped if nobody reads it.
        let time = |ticks: u64| Micros(ticks.div_ceil(per_micro.max(1))).min(Micros::MAX);
        let cost = tokens * per_token;
        let fit = if cost <= size - owed {
            owed += cost;
            debt.full_at = now_ticks + u128::from(owed);
            Fit::NOW
        } else {
            Fit::RetryIn(time(cost - (size - owed)))
        };
        let level = Level { remaining: (size - owed) / per_token.max(1), reset: time(owed) };
        Some(Verdict { level, at: now, ..Verdict::of(fit) })
    }
}

impl Algorithm for TokenBucket {
    type State = Debt;

    const LENDS_AHEAD: bool = true;

    #[inline]
    fn unused(&self, _now: Timestamp) -> Debt {
        Debt::none(self.rate)
    }

    fn carry(&self, usage: &Usage, now: Timestamp) -> Debt {
        usage.debt(now).unwrap_or_else(|| self.charged(usage.used(now), now))
    }

    #[inline(always)]
    fn advance(&self, debt: &mut Debt, now: Timestamp) {
        debt.keep_tokens(self.rate, now);
    }

    #[inline(always)]
    fn fit(&self, debt: &Debt, tokens: u64, now: Timestamp) -> Fit {
        let Some(room) = self.burst.checked_sub(tokens) else { return Fit::TooLarge };
        match debt.ticks(now).saturating_sub(debt.rate.ticks_for(room)) {
            0 => Fit::NOW,
            excess => Fit::RetryIn(debt.rate.time_up(excess)),
        }
    }

    #[inline(always)]
    fn take(&self, debt: &mut Debt, tokens: u64, op: Op, now: Timestamp) -> Timestamp {
        if matches!(op, Op::Take) {
            // Tokens that fit cannot reach the cap that `add` looks out for.
            debt.full_at =
                debt.full_at.max(self.rate.ticks_in(now.0)) + self.rate.ticks_for(tokens);
        } else {
            debt.add(tokens, now);
        }
        now
    }

    fn adjust(&self, debt: &mut Debt, tokens: u64, op: Op, now: Timestamp, _: &mut Verdict) {
        let ticks = debt.rate.ticks_for(tokens);
        match op {
            Op::Refund => debt.subtract(ticks, now),
            // What has refilled meanwhile may be these very tokens.
            Op::Undo { at } => {
                debt.subtract(ticks.saturating_sub(debt.rate.ticks_in(now.since(at).0)), now);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn level(&self, debt: &Debt, now: Timestamp) -> Level {
        let ticks = debt.ticks(now);
        Level {
            remaining: self.burst.saturating_sub(debt.rate.tokens_up(ticks)),
            reset: debt.rate.time_up(ticks),
        }
    }
}

/// A token bucket that keeps its time, not its tokens, when its rate changes.
pub(super) struct Throttle(pub(super) TokenBucket);

impl Algorithm for Throttle {
    type State = Debt;

    #[inline]
    fn unused(&self, now: Timestamp) -> Debt {
        self.0.unused(now)
    }

    fn carry(&self, usage: &Usage, now: Timestamp) -> Debt {
        self.0.carry(usage, now)
    }

    #[inline]
    fn advance(&self, debt: &mut Debt, now: Timestamp) {
        debt.keep_time(self.0.rate, now);
    }

    #[inline]
    fn fit(&self, debt: &Debt, tokens: u64, now: Timestamp) -> Fit {
        self.0.fit(debt, tokens, now)
    }

    #[inline]
    fn take(&self, debt: &mut Debt, tokens: u64, op: Op, now: Timestamp) -> Timestamp {
        self.0.take(debt, tokens, op, now)
    }

    fn adjust(&self, debt: &mut Debt, tokens: u64, op: Op, now: Timestamp, verdict: &mut Verdict) {
        self.0.adjust(debt, tokens, op, now, verdict);
    }

    #[inline]
    fn level(&self, debt: &Debt, now: Timestamp) -> Level {
        self.0.level(debt, now)
    }
}
