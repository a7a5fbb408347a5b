//! What one bucket has been charged without the store.

use serde::{Deserialize, Serialize};

use crate::algorithm::{CLOCK_STEP_MIN, Usage};
use crate::{
    Charge, Micros, Now, Op, Quota, SlidingWindow, TOKENS_MAX, Timestamp, TokenBucket, Window,
};

/// A sliding window's admissions are dated in this many parts of its period,
const SLICES: u64 = 20;
/// but for so many that keep their own date, by which they can be handed back.
const DATES_MAX: usize = 256;

/// A time of the steady clock on the wall clock, as the two stand `now`.
pub(super) fn on_wall_clock(time: Timestamp, now: Now) -> Timestamp {
    Timestamp(time.0.wrapping_add(now.wall.0).wrapping_sub(now.steady.0))
}

/// The date, on the steady clock, for tokens that are used `at` this moment. In a fixed window it keeps
/// clear of both ends, so that neither a late call nor a clock that is a little off puts them in another.
pub(super) fn date_for(quota: &Quota, at: Now) -> Timestamp {
    let Quota::FixedWindow(window) = quota else { return at.steady };
    let margin = CLOCK_STEP_MIN.min(Micros(window.span.length().0 / 2));
    let Window { start, end } = window.span.window_at(at.wall);
    at.steady + (start + margin).since(at.wall) - at.wall.since(end - margin)
}

/// Times are on the steady clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Used {
    /// For a window: so many tokens, the latest of them at this time, and the oldest first.
    dated: Vec<(Timestamp, u64)>,
    /// Whether the last of those keeps its own date.
    ends_apart: bool,
    /// For any other bucket: its debt, which drains at this node's part of the rate,
    debt: Usage,
    /// from its latest charge on, or from when the debts before it are gone.
    drains_from: Timestamp,
    /// That moment on the debt's own clock, which starts at zero and so outlasts a restart.
    debt_time: Timestamp,
}

impl Used {
    pub(super) fn new(drains_from: Timestamp) -> Self {
        let (debt, debt_time) = Default::default();
        Self { dated: Vec::new(), ends_apart: false, debt, drains_from, debt_time }
    }

    /// Adds what one of so many `nodes` used `at` this moment. Says when a debt will have drained.
    pub(super) fn add(
        &mut self,
        Charge { quota, tokens, .. }: Charge,
        has_id: bool,
        nodes: u64,
        moment: Now,
    ) -> Option<Timestamp> {
        let at = date_for(&quota, moment);
        let is_apart = has_id && self.dated.len() < DATES_MAX;
        let follows_apart = std::mem::replace(&mut self.ends_apart, is_apart);
        let same_part = |last: Timestamp| match quota {
            // The wall clock has been set if the two differ, and either may be the one that is right.
            Quota::FixedWindow(window) => {
                let is_same = |a, b| window.span.window_at(a) == window.span.window_at(b);
                is_same(last, at) && is_same(on_wall_clock(last, moment), moment.wall)
            }
            Quota::SlidingWindow(SlidingWindow { period, .. }) => {
                let width = (period.0 / SLICES).max(1);
                last.0 / width == at.0 / width && !(is_apart || follows_apart)
            }
            quota => matches!(quota, Quota::Tally(_)),
        };
        match (quota, self.dated.last_mut()) {
            (_, Some((last, sum))) if same_part(*last) => {
                (*last, *sum) = (at.max(*last), sum.saturating_add(tokens).min(TOKENS_MAX));
            }
            (Quota::FixedWindow(_) | Quota::SlidingWindow(_) | Quota::Tally(_), _) => {
                let period = quota.period().unwrap_or_default();
                // A calendar month can be a little longer than its period.
                self.dated.retain(|&(date, _)| at.since(date).0 < period.0 + period.0 / 10);
                self.dated.push((at, tokens));
            }
            (quota, _) => {
                let rate = quota.scaled(1, nodes).rate()?;
                let part = Quota::TokenBucket(TokenBucket { rate, burst: 1 });
                // A late answer reports an earlier time. Under another rate, the debt would grow by the gap.
                self.debt_time = self.debt_time + at.since(self.drains_from);
                self.drains_from = self.drains_from.max(at);
                let force = Charge::new(part, tokens, Op::Force);
                return Some(
                    self.drains_from + self.debt.apply_alone(&force, self.debt_time).level.reset,
                );
            }
        }
        None
    }

    /// The tokens that are owed at `now`, each lot with when it was used.
    pub(super) fn owed(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, u64)> {
        let debt = || (now, self.debt.used(self.debt_time + now.since(self.drains_from)));
        self.dated.iter().copied().chain(self.dated.is_empty().then(debt))
    }

    /// Its times, which are to be moved together.
    pub(super) fn times(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        self.dated.iter_mut().map(|(date, _)| date).chain([&mut self.drains_from])
    }

    /// Drops a debt that was read from a file and is not sound.
    pub(super) fn check(&mut self) {
        self.debt = std::mem::take(&mut self.debt).checked().unwrap_or_default();
    }
}
