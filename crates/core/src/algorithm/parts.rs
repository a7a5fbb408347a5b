//! Usage from its parts, for a store that keeps it in a form of its own. Each gives `None` for parts
//! that break what the algorithms rely on.

use super::Usage;
use super::bucket::Debt;
use super::fixed::Count;
use super::loans::{Lent, Loan};
use super::sliding::{Entry, Log};
use super::usage::State;
use super::warm_up::Warmth;
use crate::{Rate, Timestamp, Window};

impl Usage {
    /// A token or leaky bucket that at `date` owed `whole + part / rate.period()` tokens, and had
    /// `loans` out: when each ends and its tokens, in that order.
    pub fn owing(
        rate: Rate,
        date: Timestamp,
        (whole, part): (u64, u64),
        loans: impl IntoIterator<Item = (Timestamp, u64)>,
    ) -> Option<Self> {
        let full_at = rate.ticks_in(date.0) + rate.ticks_for(whole) + u128::from(part);
        let debt = Debt { full_at, rate };
        let loans: Vec<_> = loans.into_iter().map(|(ends, tokens)| Loan { ends, tokens }).collect();
        let state = match loans[..] {
            [] => State::Debt(debt),
            _ => State::Lent(Lent { debt, loans }.into()),
        };
        Self(state).checked()
    }

    /// A fixed window with its tokens, and whether the one before it was used too.
    pub fn counted(window: Window, tokens: u64, follows_use: bool) -> Option<Self> {
        Self(State::Count(Count { window, tokens, follows_use })).checked()
    }

    /// A sliding window as of `date`: when tokens leave it and how many, in that order.
    pub fn logged(
        date: Timestamp,
        entries: impl IntoIterator<Item = (Timestamp, u64)>,
    ) -> Option<Self> {
        let entries =
            entries.into_iter().map(|(leaves, tokens)| Entry { leaves, tokens }).collect();
        let mut log = Log { entries, total: 0, latest: date };
        log.total = log.entries.iter().try_fold(0, |sum: u64, it| sum.checked_add(it.tokens))?;
        Self(State::Log(log)).checked()
    }

    /// A warm-up bucket's microseconds booked ahead and of warmth, as of `date`.
    pub fn warmed(date: Timestamp, booked: f64, warmth: f64) -> Self {
        Self(State::Warmth(Warmth { at: date, booked, warmth }))
    }
}
