//! What one bucket remembers, whichever algorithm it counts by.

use serde::{Deserialize, Serialize};

use super::bucket::{Debt, Throttle};
use super::concurrency::Holds;
use super::fixed::{Count, CountV1};
use super::loans::{Lending, Lent};
use super::records::Tallied;
use super::sliding::Log;
use super::warm_up::Warmth;
use super::{Algorithm, Judgement};
use crate::record::Record;
use crate::{Charge, Fit, Micros, Op, Quota, TOKENS_MAX, Timestamp, Verdict};

/// What one bucket remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage(pub(super) State);

/// The usage file holds this type by the variants' positions, so new ones go last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum State {
    #[default]
    Unused,
    Debt(Debt),
    /// Only ever read from a file of version 1, and turned into a `Count` by [`Usage::checked`].
    CountV1(CountV1),
    Log(Log),
    Holds(Holds),
    Warmth(Warmth),
    Count(Count),
    Lent(Box<Lent>),
    Record(Box<Record>),
    Tallied(Box<Tallied>),
}

/// Runs `$body` with the charge's algorithm, and the usage as that algorithm's kind of state.
macro_rules! with_algorithm {
    ($usage:ident, $charge:ident, $now:ident, |$algorithm:ident, $state:ident| $body:expr, else |$fit:ident| $plain:expr) => {{
        macro_rules! run {
            ($value:expr, $kind:ident) => {{
                let $algorithm = $value;
                if !matches!($usage.0, State::$kind(_)) {
                    $usage.0 = State::$kind($algorithm.carry($usage, $now));
                }
                let State::$kind($state) = &mut $usage.0 else {
                    unreachable!("it was set just above")
                };
                $body
            }};
        }
        match &$charge.quota {
            Quota::TokenBucket(quota) if $usage.is_lending($charge.op, $now) => {
                let $algorithm = &Lending(quota);
                let $state = $usage.lent(quota, $now);
                $body
            }
            Quota::TokenBucket(quota) => run!(quota, Debt),
            Quota::Throttle(quota) => run!(&Throttle(*quota), Debt),
            Quota::LeakyBucket(quota) => run!(quota, Debt),
            Quota::FixedWindow(quota) => run!(quota, Count),
            Quota::SlidingWindow(quota) => run!(quota, Log),
            Quota::Concurrency(quota) => run!(quota, Holds),
            Quota::WarmUp(quota) => run!(quota, Warmth),
            Quota::Unlimited | Quota::Blocked | Quota::Record(_) | Quota::Tally(_) => {
                let $fit = match $charge.quota {
                    Quota::Blocked => Fit::Blocked,
                    Quota::Record(_) => $usage.fit_record($charge, $now),
                    _ => Fit::NOW,
                };
                $plain
            }
        }
    }};
}

fn adds_up(total: u64, parts: impl Iterator<Item = u64>) -> bool {
    total <= TOKENS_MAX && parts.map(u128::from).sum::<u128>() == total.into()
}

impl Usage {
    /// Whether the charge fits. It uses nothing, but moves the bucket to the charge's rate or period.
    #[inline]
    pub fn assess(&mut self, charge: &Charge, now: Timestamp) -> Fit {
        let Charge { tokens, op, .. } = *charge;
        with_algorithm!(self, charge, now, |quota, state| quota.assess(state, tokens, op, now), else |fit| fit)
    }

    /// Carries out a charge that was [assessed](Self::assess) at this same `now`. A record or a total
    /// needs [`apply_with`](Self::apply_with).
    #[inline]
    pub fn apply(&mut self, charge: &Charge, judgement: Judgement, now: Timestamp) -> Verdict {
        self.settle(charge, Some(judgement), now)
    }

    /// Assesses and carries out the only charge of a request.
    pub fn apply_alone(&mut self, charge: &Charge, now: Timestamp) -> Verdict {
        self.settle(charge, None, now)
    }

    /// Applies a charge, which is first assessed if it has no `judgement` for being alone in its request.
    pub(crate) fn settle(
        &mut self,
        charge: &Charge,
        judgement: Option<Judgement>,
        now: Timestamp,
    ) -> Verdict {
        let Charge { tokens, op, .. } = *charge;
        with_algorithm!(
            self, charge, now,
            |quota, state| {
                if judgement.is_some() {
                    quota.advance(state, now);
                }
                let alone = || Judgement { fit: quota.assess(state, tokens, op, now), admitted: true };
                let judgement = judgement.unwrap_or_else(alone);
                quota.apply(state, tokens, op, judgement, now)
            },
            else |fit| Verdict::of(fit)
        )
    }

    #[inline]
    fn is_lending(&self, op: Op, now: Timestamp) -> bool {
        matches!(op, Op::Lease(_))
            || matches!(&self.0, State::Lent(lent) if lent.loans.iter().any(|loan| loan.ends > now))
    }

    fn lent(&mut self, bucket: &crate::TokenBucket, now: Timestamp) -> &mut Lent {
        if !matches!(self.0, State::Lent(_)) {
            self.0 = State::Lent(Lent { debt: bucket.carry(self, now), loans: Vec::new() }.into());
        }
        let State::Lent(lent) = &mut self.0 else { unreachable!("it was set just above") };
        lent
    }

    /// The debt of a token or leaky bucket, with what its loans have added by `time`.
    pub(super) fn debt(&self, time: Timestamp) -> Option<Debt> {
        match &self.0 {
            State::Debt(debt) => Some(*debt),
            State::Lent(lent) => Some(lent.debt_at(time)),
            _ => None,
        }
    }

    /// Whether this is a debt that drains at the rate of `quota`.
    pub fn drains_as(&self, quota: &Quota) -> bool {
        let is_bucket = matches!(quota, Quota::TokenBucket(_) | Quota::LeakyBucket(_));
        is_bucket && self.debt(Timestamp::EPOCH).map(|debt| debt.rate) == quota.rate()
    }

    /// Makes a token bucket's debt drain no faster than what is left of `earlier`, for a bucket that
    /// keys of several tiers share.
    pub fn drain_no_faster_than(&mut self, earlier: &Self, now: Timestamp) {
        if let (State::Debt(debt), State::Debt(earlier)) = (&mut self.0, &earlier.0)
            && earlier.ticks(now) > 0
            && debt.rate.is_faster_than(earlier.rate)
        {
            debt.keep_tokens(earlier.rate, now);
        }
    }

    /// Follows a clock that was set back by `step`, so that no time has passed for the bucket. A fixed
    /// window keeps its dates: it moves to the current window when it is next asked.
    pub fn shift_back(&mut self, step: Micros) {
        match &mut self.0 {
            State::Unused | State::Count(_) | State::CountV1(_) | State::Tallied(_) => {}
            State::Record(record) => record.expires = record.expires - step,
            State::Debt(debt) => debt.shift_back(step),
            State::Log(log) => {
                log.latest = log.latest - step;
                log.entries.iter_mut().for_each(|entry| entry.leaves = entry.leaves - step);
            }
            State::Holds(holds) => holds.open.iter_mut().for_each(|it| it.ends = it.ends - step),
            State::Warmth(warmth) => warmth.at = warmth.at - step,
            State::Lent(lent) => {
                lent.debt.shift_back(step);
                lent.loans.iter_mut().for_each(|loan| loan.ends = loan.ends - step);
            }
        }
    }

    /// The whole tokens in use, rounded up.
    pub fn used(&self, now: Timestamp) -> u64 {
        match &self.0 {
            State::Unused | State::Warmth(_) | State::CountV1(_) | State::Record(_) => 0,
            State::Tallied(tallied) => {
                if now < tallied.until {
                    tallied.total.used
                } else {
                    0
                }
            }
            State::Debt(debt) => debt.used(now),
            State::Lent(lent) => lent.debt_at(now).used(now),
            State::Count(count) => count.used(now),
            State::Log(log) => log.used(now),
            State::Holds(holds) => holds.used(now),
        }
    }

    /// Usage that was read from a file, if it keeps the invariants that the algorithms rely on.
    pub fn checked(self) -> Option<Self> {
        let is_debt = |debt: &Debt| {
            debt.rate.ticks_in(1) > 0 && debt.rate.ticks_for(1) > 0 && debt.full_at >> 120 == 0
        };
        let is_valid = match &self.0 {
            State::Unused | State::Warmth(_) | State::Record(_) => true,
            State::Tallied(tallied) => tallied.total.used <= TOKENS_MAX,
            State::CountV1(count) => return Self(State::Count((*count).into())).checked(),
            State::Debt(debt) => is_debt(debt),
            State::Lent(lent) => is_debt(&lent.debt) && lent.on_loan() <= TOKENS_MAX.into(),
            State::Count(count) => count.tokens <= TOKENS_MAX,
            State::Log(log) => adds_up(log.total, log.entries.iter().map(|entry| entry.tokens)),
            State::Holds(holds) => adds_up(holds.total, holds.open.iter().map(|hold| hold.tokens)),
        };
        is_valid.then_some(self)
    }

    /// Whether this is a concurrency bucket's, which describes calls in flight rather than past use.
    pub fn is_holds(&self) -> bool {
        matches!(self.0, State::Holds(_))
    }

    /// Whether the bucket has fully refilled by `time`, so that a store may forget it.
    #[inline]
    pub fn is_recovered_by(&self, time: Timestamp) -> bool {
        match &self.0 {
            State::Unused | State::CountV1(_) => true,
            State::Debt(_) | State::Lent(_) => self.debt(time).is_none_or(|it| it.ticks(time) == 0),
            State::Count(count) => count.forgotten_at() <= time,
            State::Log(log) => log.empty_at() <= time,
            State::Holds(holds) => holds.empty_at() <= time,
            State::Warmth(warmth) => warmth.cold_at() <= time,
            State::Record(record) => record.expires <= time,
            State::Tallied(tallied) => tallied.until <= time,
        }
    }
}
