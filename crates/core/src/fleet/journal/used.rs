//! What one bucket has been charged without the store.

use serde::{Deserialize, Serialize};

use crate::algorithm::Usage;
use crate::{Charge, Op, Quota, SlidingWindow, TOKENS_MAX, Timestamp, TokenBucket};

/// A sliding window's admissions are dated in this many parts of its period,
const SLICES: u64 = 20;
/// but for so many that keep their own date, by which they can be handed back.
const DATES_MAX: usize = 256;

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
}

impl Used {
    pub(super) fn new(drains_from: Timestamp) -> Self {
        Self { dated: Vec::new(), ends_apart: false, debt: Usage::default(), drains_from }
    }

    /// Adds what one of so many `nodes` used at the time `at`. Says when a debt will have drained.
    pub(super) fn add(
        &mut self,
        Charge { quota, tokens, .. }: Charge,
        has_id: bool,
        nodes: u64,
        at: Timestamp,
    ) -> Option<Timestamp> {
        let is_apart = has_id && self.dated.len() < DATES_MAX;
        let follows_apart = std::mem::replace(&mut self.ends_apart, is_apart);
        let same_part = |last: Timestamp| match quota {
            Quota::FixedWindow(window) => window.span.window_at(last) == window.span.window_at(at),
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
                self.drains_from = self.drains_from.max(at);
                let force = Charge::new(part, tokens, Op::Force);
                return Some(
                    self.drains_from + self.debt.apply_alone(&force, self.drains_from).level.reset,
                );
            }
        }
        None
    }

    /// The tokens that are owed at `now`, each lot with when it was used.
    pub(super) fn owed(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, u64)> {
        let debt = || (now, self.debt.used(now.max(self.drains_from)));
        self.dated.iter().copied().chain(self.dated.is_empty().then(debt))
    }

    /// Drops a debt that was read from a file and is not sound.
    pub(super) fn check(&mut self) {
        self.debt = std::mem::take(&mut self.debt).checked().unwrap_or_default();
    }
}
