//! Warm-up: a pace that demand raises and idleness lowers.
//!
//! Each token books τ of time at the current pace and adds 2τ of warmth, while warmth also drains
//! with the clock. So demand at the full pace gains a second a second and is warm after `period`;
//! demand under half the pace cools; and steady demand in between settles at a pace of twice itself.
//! The pace rises with warmth in [`STEPS`] even steps.
//!
//! This bucket only paces. The rule's own bucket still bounds it exactly, so doubles do here, and the
//! Redis script books the same [times](WarmUp::token_times) operation for operation.

use serde::{Deserialize, Serialize};

use super::Algorithm;
use crate::{Fit, Grant, Level, Micros, Op, TOKENS_MAX, Timestamp, Verdict, WarmUp};

const STEPS: u32 = 30;
/// The time that a bucket may save up before it is warm: enough that light traffic passes although
/// it comes in clumps, and too little to be a burst.
const COLD_SAVES: Micros = Micros(62_500);

/// How warm a bucket is. Durations are microseconds as of `at`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Warmth {
    pub(super) at: Timestamp,
    /// Time booked ahead; below zero, time saved up.
    pub(super) booked: f64,
    pub(super) warmth: f64,
}

impl Warmth {
    pub(super) fn cold_at(&self) -> Timestamp {
        self.at + whole(self.warmth.max(self.booked + COLD_SAVES.0 as f64))
    }
}

fn whole(micros: f64) -> Micros {
    // `ceil` is a call on processors before SSE 4.1, and most buckets have nothing booked.
    if micros > 0.0 { Micros(micros.ceil() as u64).min(Micros::MAX) } else { Micros::ZERO }
}

impl WarmUp {
    /// The microseconds that one token books at each step of warmth, from cold to warm.
    pub fn token_times(&self) -> impl ExactSizeIterator<Item = f64> {
        (0..STEPS + 1).map(|step| self.token_time_at(step))
    }

    /// The pace of a cold bucket, as a share of a warm one's.
    pub(crate) fn cold_pace(&self) -> f64 {
        1000.0 / f64::from(self.cold_factor_permille)
    }

    fn token_time_at(&self, step: u32) -> f64 {
        let warm = self.rate.period().0 as f64 / self.rate.tokens() as f64;
        let cold = self.cold_pace();
        warm / (cold + (1.0 - cold) * (f64::from(step) / f64::from(STEPS)))
    }

    fn is_warm(&self, state: &Warmth) -> bool {
        state.warmth >= self.period.0 as f64
    }

    /// The microseconds that one token books.
    fn token_time(&self, state: &Warmth) -> f64 {
        let step = state.warmth * f64::from(STEPS) / self.period.0 as f64;
        self.token_time_at((step as u32).min(STEPS))
    }

    /// Books the time of so many tokens, or gives it back if they are negative.
    fn book(&self, state: &mut Warmth, tokens: f64) {
        let token_time = self.token_time(state);
        let time = tokens * token_time;
        // Warmth beyond the period keeps a warm bucket warm between two requests.
        let period = self.period.0 as f64;
        let most = period + (period / f64::from(STEPS)).max(2.0 * token_time);
        state.booked = (state.booked + time).min(TOKENS_MAX as f64);
        state.warmth = (state.warmth + 2.0 * time).clamp(0.0, most);
    }

    /// How far the state is ahead of a clock that stepped back.
    fn booked(state: &Warmth, now: Timestamp) -> f64 {
        state.booked + state.at.since(now).0 as f64
    }
}

impl Algorithm for WarmUp {
    type State = Warmth;

    fn unused(&self, now: Timestamp) -> Warmth {
        Warmth { at: now, booked: -(self.saves.min(COLD_SAVES).0 as f64), warmth: 0.0 }
    }

    fn advance(&self, state: &mut Warmth, now: Timestamp) {
        let elapsed = now.since(state.at).0 as f64;
        state.at = state.at.max(now);
        state.warmth = (state.warmth - elapsed).max(0.0);
        let saves = if self.is_warm(state) { self.saves } else { self.saves.min(COLD_SAVES) };
        state.booked = (state.booked - elapsed).max(-(saves.0 as f64));
    }

    fn fit(&self, state: &Warmth, _tokens: u64, now: Timestamp) -> Fit {
        let (booked, max_wait) = (Self::booked(state, now), self.max_wait.0 as f64);
        if booked <= max_wait {
            Fit::After(whole(booked))
        } else {
            Fit::RetryIn(whole(booked - max_wait))
        }
    }

    fn take(&self, state: &mut Warmth, tokens: u64, _op: Op, now: Timestamp) -> Timestamp {
        self.book(state, tokens as f64);
        now
    }

    fn adjust(
        &self,
        state: &mut Warmth,
        tokens: u64,
        op: Op,
        now: Timestamp,
        verdict: &mut Verdict,
    ) {
        match op {
            Op::Refund | Op::Undo { .. } => {
                self.book(state, -(tokens as f64));
                self.advance(state, now);
            }
            Op::Lease(renewal) if self.is_warm(state) && self.max_wait == Micros::ZERO => {
                let ttl = renewal.ttl();
                self.adjust(state, renewal.returned.into(), Op::Refund, now, verdict);
                let room = ((ttl.0 as f64 - state.booked) / self.token_time(state)).floor();
                verdict.grant = Grant { tokens: tokens.min(room as u64), ttl, carries: true };
                self.take(state, verdict.grant.tokens, op, now);
            }
            _ => {}
        }
    }

    fn level(&self, state: &Warmth, now: Timestamp) -> Level {
        let booked = Self::booked(state, now);
        let remaining = ((self.max_wait.0 as f64 - booked) / self.token_time(state)).floor() + 1.0;
        Level { remaining: (remaining as u64).min(TOKENS_MAX), reset: whole(booked) }
    }
}
