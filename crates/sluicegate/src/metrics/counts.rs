//! What became of requests, in numbers.

use serde::Serialize;

use crate::{Micros, Reason};

/// What one rule made of the requests that it matched: totals, or as `Counts<f64>` so many a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Counts<T = u64> {
    /// Requests that fitted the rule and were admitted.
    pub allowed: T,
    /// Requests that did not fit the rule.
    pub denied: T,
    /// Requests that did not fit the rule while it was in shadow mode.
    pub shadow_denied: T,
    /// Requests that fitted the rule, but were denied by another.
    pub denied_elsewhere: T,
    /// Requests that its concurrency limit or breaker could not be applied to, since their caller
    /// cannot end a ticket. They are also among the four above.
    pub passed_over: T,
    /// The tokens that all those requests asked for.
    pub tokens_demanded: T,
    /// The tokens that were charged.
    pub tokens_issued: T,
}

/// [`Counts`] as nodes send them to each other.
pub(super) type Packed<T = u64> = [T; 7];

impl<T: Copy> Counts<T> {
    pub(super) fn pack(&self) -> Packed<T> {
        [
            self.allowed,
            self.denied,
            self.shadow_denied,
            self.denied_elsewhere,
            self.passed_over,
            self.tokens_demanded,
            self.tokens_issued,
        ]
    }

    pub(super) fn unpack(packed: Packed<T>) -> Self {
        Self {
            allowed: packed[0],
            denied: packed[1],
            shadow_denied: packed[2],
            denied_elsewhere: packed[3],
            passed_over: packed[4],
            tokens_demanded: packed[5],
            tokens_issued: packed[6],
        }
    }

    pub(super) fn map(&self, change: impl Fn(T) -> T) -> Self {
        Self::unpack(self.pack().map(change))
    }

    pub(super) fn zip(&self, other: &Self, combine: impl Fn(T, T) -> T) -> Self {
        let (ours, theirs) = (self.pack(), other.pack());
        Self::unpack(std::array::from_fn(|field| combine(ours[field], theirs[field])))
    }
}

/// Totals wrap, since a client may ask for 2^53 tokens as often as it likes.
impl Counts {
    pub(super) fn plus(&self, other: &Self) -> Self {
        self.zip(other, u64::wrapping_add)
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        self.zip(earlier, u64::wrapping_sub)
    }

    pub(super) fn per_second(&self, span: Micros) -> Counts<f64> {
        Counts::unpack(self.pack().map(|count| per_second(count, span)))
    }
}

impl Counts<f64> {
    /// All the requests that the rule matched.
    pub fn requests(&self) -> f64 {
        self.allowed + self.denied + self.shadow_denied + self.denied_elsewhere
    }
}

/// A node's last second may be cut very short, which must not make a spike of a few requests.
pub(super) fn per_second(count: u64, span: Micros) -> f64 {
    count as f64 / span.max(Micros::from_millis(800)).as_secs_f64()
}

/// Whole requests by their decision, however many rules matched them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decisions(pub(super) [u64; Self::KINDS]);

impl Decisions {
    pub(super) const KINDS: usize = 1 + Reason::ALL.len();

    #[inline(always)]
    pub(super) fn kind(reason: Option<Reason>) -> usize {
        reason.map_or(0, |reason| 1 + reason as usize)
    }

    /// The requests admitted.
    pub fn allowed(&self) -> u64 {
        self.0[Self::kind(None)]
    }

    /// The requests denied.
    pub fn denied(&self) -> u64 {
        self.denials().fold(0, |sum, (_, count)| sum.wrapping_add(count))
    }

    /// The requests denied for each reason.
    pub fn denials(&self) -> impl Iterator<Item = (Reason, u64)> {
        Reason::ALL.into_iter().map(|reason| (reason, self.0[Self::kind(Some(reason))]))
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind].wrapping_add(other.0[kind])))
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind].saturating_sub(earlier.0[kind])))
    }
}
