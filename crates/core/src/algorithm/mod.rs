//! The algorithms: what each bucket remembers, and how a charge changes it.
//!
//! A store decides a request in two steps. It asks each bucket to [`assess`](Usage::assess) its
//! charge; the request is admitted unless some charge [denies](crate::Charge::denies) it; then each
//! bucket [applies](Usage::apply) its charge. Nothing runs between requests: a bucket works out what
//! has refilled when it is next asked, and a clock that steps back earns nothing.

mod bucket;
mod concurrency;
mod fixed;
mod leaky;
mod loans;
mod packed;
mod parts;
mod records;
mod sliding;
mod usage;
mod warm_up;

pub use self::loans::LOAN_GRID;
pub use self::packed::Packed;
pub use self::usage::Usage;
use crate::{Fit, Grant, Level, Micros, Op, TOKENS_MAX, Timestamp, Verdict};

/// A lease or a borrowed token is dated at most this far ahead of the clock.
pub const AHEAD_MAX: Micros = Micros::SECOND;
/// A clock that is wrong for less than this, or by less, has not been set.
pub const CLOCK_STEP_MIN: Micros = Micros::from_secs(10);

/// What became of a charge and of its request.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    /// How the charge was assessed.
    pub fit: Fit,
    /// Whether the whole request is admitted.
    pub admitted: bool,
}

/// A quota's arithmetic over its own kind of state.
trait Algorithm {
    type State;
    /// Whether tokens can be taken at a date ahead of the clock.
    const LENDS_AHEAD: bool = false;

    /// The state of an unused bucket.
    fn unused(&self, now: Timestamp) -> Self::State;

    /// Takes over the usage that another algorithm left.
    fn carry(&self, usage: &Usage, now: Timestamp) -> Self::State {
        self.charged(usage.used(now), now)
    }

    /// The state of a bucket whose tokens were all used just now.
    fn charged(&self, tokens: u64, now: Timestamp) -> Self::State {
        let mut state = self.unused(now);
        if tokens > 0 {
            self.take(&mut state, tokens.min(TOKENS_MAX), Op::Force, now);
        }
        state
    }

    /// Brings the state up to `now`, and to this quota's rate or period.
    fn advance(&self, state: &mut Self::State, now: Timestamp);

    fn fit(&self, state: &Self::State, tokens: u64, now: Timestamp) -> Fit;

    /// As `fit`, for a request that another queue holds back for `after`.
    fn fit_after(&self, state: &Self::State, tokens: u64, _after: Micros, now: Timestamp) -> Fit {
        self.fit(state, tokens, now)
    }

    /// Uses the tokens whether or not they fit, and returns the charge's date.
    fn take(&self, state: &mut Self::State, tokens: u64, op: Op, now: Timestamp) -> Timestamp;

    /// Uses tokens as of `age` ago, as far as they would still count.
    fn backdate(&self, state: &mut Self::State, tokens: u64, _age: Micros, now: Timestamp) {
        self.take(state, tokens, Op::Force, now);
    }

    /// Carries out an operation that gives tokens back or lends them. One that means nothing to the
    /// algorithm changes nothing.
    fn adjust(
        &self,
        state: &mut Self::State,
        tokens: u64,
        op: Op,
        now: Timestamp,
        verdict: &mut Verdict,
    );

    fn level(&self, state: &Self::State, now: Timestamp) -> Level;

    #[inline(always)]
    fn assess(&self, state: &mut Self::State, tokens: u64, op: Op, now: Timestamp) -> Fit {
        self.advance(state, now);
        match op {
            _ if !op.is_admission() && op != Op::Force => Fit::NOW,
            _ if tokens > TOKENS_MAX => Fit::TooLarge,
            Op::Queue { after } => self.fit_after(state, tokens, after, now),
            Op::Borrow { max_wait } if Self::LENDS_AHEAD => match self.fit(state, tokens, now) {
                Fit::RetryIn(wait) if wait <= max_wait.min(AHEAD_MAX) => Fit::After(wait),
                fit => fit,
            },
            _ => self.fit(state, tokens, now),
        }
    }

    /// Carries out a charge on a state that has been [advanced](Self::advance) to `now`.
    #[inline(always)]
    fn apply(
        &self,
        state: &mut Self::State,
        tokens: u64,
        op: Op,
        Judgement { fit, admitted }: Judgement,
        now: Timestamp,
    ) -> Verdict {
        let mut verdict =
            Verdict { fit, level: Level::default(), at: now, grant: Grant::default() };
        let tokens = tokens.min(TOKENS_MAX);
        match op {
            Op::Take | Op::Queue { .. } | Op::Hold(_) | Op::Borrow { .. } => {
                if admitted && let Fit::After(wait) = fit {
                    let at = if Self::LENDS_AHEAD { now + wait } else { now };
                    verdict.at = self.take(state, tokens, op, at);
                }
            }
            Op::Backdate { age } if admitted => self.backdate(state, tokens, age, now),
            Op::Return { at } if admitted => {
                self.adjust(state, tokens, Op::Undo { at }, now, &mut verdict);
            }
            Op::Clear if admitted => *state = self.unused(now),
            Op::Peek | Op::Backdate { .. } | Op::Return { .. } | Op::Clear => {}
            Op::Force => verdict.at = self.take(state, tokens, op, now),
            Op::Reset => *state = self.unused(now),
            Op::Lease(_) => {
                self.adjust(state, tokens, op, now, &mut verdict);
                verdict.fit = self.fit(state, 1, now);
            }
            _ => self.adjust(state, tokens, op, now, &mut verdict),
        }
        verdict.level = self.level(state, now);
        verdict
    }
}
