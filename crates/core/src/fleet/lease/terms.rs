//! Which quotas are worth leasing, and on what terms.

use std::mem::discriminant;

use crate::{Micros, Quota};

/// The longest time between two renewals of a lease.
pub(in crate::fleet) const HORIZON_MAX: Micros = Micros::from_millis(250);
/// A shorter lease would be spent on its own round trip.
const HORIZON_MIN: Micros = Micros::from_millis(20);
/// A quota that refills fewer tokens between two renewals is too small to share out: each one counts.
const REFILL_MIN: u64 = 16;
/// A cost above this fraction of that refill goes to the store, since scraps of leases would not pay it.
const COST_DIVISOR: u64 = 32;
/// A token bucket that is lowered to no less than this part keeps its leases.
const STEP_MIN: f64 = 0.9;

/// How much a bucket can spare, which sets the size of its leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    /// Leases are brief and unpadded, so that no token lies idle.
    Scarce,
    /// A sliding window that has room, but would be crowded by large leases.
    Enough,
    Ample,
}

/// How a quota is leased.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    /// The time between two renewals, whose demand a lease is to cover, while the supply is enough,
    pub(super) horizon: Micros,
    /// while it is scarce,
    pub(super) scarce_horizon: Micros,
    /// and while it is ample.
    pub(super) ample_horizon: Micros,
    /// The least time to wait after a renewal that fell short.
    pub(super) pause: Micros,
    /// The life of a loan, which outlasts the horizon so that what is left of it can go back.
    pub(super) ttl: Micros,
    /// The most to hold.
    pub(super) tokens_max: u64,
    /// What a bucket must have left for its supply to be enough, and to be ample.
    pub(super) enough: u64,
    pub(super) ample: u64,
    /// The largest cost that a lease pays.
    pub(super) cost_max: u64,
}

impl Terms {
    /// `None` for a quota that is never leased.
    pub(super) fn of(quota: &Quota) -> Option<Self> {
        let (size, period) = match quota {
            Quota::TokenBucket(_) | Quota::SlidingWindow(_) | Quota::FixedWindow(_) => {
                (quota.limit()?, quota.period()?)
            }
            Quota::WarmUp(pace) if pace.max_wait == Micros::ZERO => {
                (pace.rate.tokens_in(pace.saves), pace.saves)
            }
            _ => return None,
        };
        let longest = HORIZON_MAX.min(Micros(period.0 / 4));
        let refill = quota.rate()?.tokens_in(longest);
        let part = |parts: u64| longest.min(Micros(period.0 / parts)).max(HORIZON_MIN);
        let (horizon, scarce_horizon, enough, ample) = match quota {
            // Tokens take up room in it from their grant, so large leases would crowd out use. A full one loses
            // about half the scarce horizon in each period: a longer one would admit under 97% at times.
            Quota::SlidingWindow(_) => (part(6), part(21), size / 64, size / 4),
            // What is left when a window ends is lost.
            Quota::FixedWindow(_) => (longest, part(16), size / 16, size / 16),
            _ => (longest, longest, size / 8, size / 8),
        };
        let terms = Self {
            horizon,
            scarce_horizon,
            ample_horizon: longest,
            // Room in a sliding window is lost for as long as nobody takes it.
            pause: Micros(
                scarce_horizon.0 / if matches!(quota, Quota::SlidingWindow(_)) { 16 } else { 4 },
            ),
            ttl: Micros(longest.0 * 8 / 5),
            tokens_max: (size / 4).min((u32::MAX / 4).into()),
            enough,
            ample,
            cost_max: (refill / COST_DIVISOR).max(1),
        };
        (longest >= HORIZON_MIN && refill >= REFILL_MIN).then_some(terms)
    }

    pub(super) fn supply(&self, remaining: u64) -> Supply {
        match remaining {
            _ if remaining >= self.ample => Supply::Ample,
            _ if remaining >= self.enough => Supply::Enough,
            _ => Supply::Scarce,
        }
    }
}

/// Whether tokens that were lent under `old` may be spent under `new`: it is no stricter, or it is the
/// next small step of an adaptive limit, which a lease then trails by no more than its life.
pub(super) fn keeps_leases(new: &Quota, old: &Quota) -> bool {
    let speed = |quota: &Quota| quota.rate().map(|rate| rate.per_second());
    let is_alike = match (new, old) {
        (Quota::TokenBucket(new), Quota::TokenBucket(old)) => {
            return new.burst as f64 >= old.burst as f64 * STEP_MIN
                && new.rate.per_second() >= old.rate.per_second() * STEP_MIN;
        }
        (Quota::FixedWindow(new), Quota::FixedWindow(old)) => new.span == old.span,
        (Quota::SlidingWindow(new), Quota::SlidingWindow(old)) => {
            (new.period, new.sub_windows) == (old.period, old.sub_windows)
        }
        _ => discriminant(new) == discriminant(old),
    };
    is_alike && new.limit() >= old.limit() && speed(new) >= speed(old)
}
