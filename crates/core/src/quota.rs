//! What a bucket allows: an algorithm with its numbers.

use serde::{Deserialize, Serialize};

use crate::record::Tally;
use crate::{Micros, Rate, Span, TOKENS_MAX};

/// What a bucket allows. A rule has one, and one more for each override.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quota {
    /// Admits everything and counts nothing.
    Unlimited,
    /// Admits nothing.
    Blocked,
    /// A steady rate with room for a burst.
    TokenBucket(TokenBucket),
    /// A queue that is served at a steady rate.
    LeakyBucket(LeakyBucket),
    /// So many in any period.
    SlidingWindow(SlidingWindow),
    /// So many in each period.
    FixedWindow(FixedWindow),
    /// So many at once.
    Concurrency(Concurrency),
    /// The second bucket of a rule with `warm_up`, which holds it below its rate while cold.
    WarmUp(WarmUp),
    /// The bucket behind `CL.THROTTLE`: when its rate changes it keeps the time at which it will be
    /// full, where a rule's token bucket keeps the tokens used.
    Throttle(TokenBucket),
    /// Keeps the record of a request id for this long.
    #[doc(hidden)]
    Record(Micros),
    /// Adds up what a key has used in one period.
    #[doc(hidden)]
    Tally(Tally),
}

/// At most `burst + rate × T` tokens in any interval T.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenBucket {
    /// How fast it refills.
    pub rate: Rate,
    /// Its size.
    pub burst: u64,
}

/// First in, first out at `rate`; a request waits for the costs before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeakyBucket {
    /// How fast the queue is served.
    pub rate: Rate,
    /// A request that would wait longer is denied.
    pub max_wait: Micros,
}

/// At most `limit` tokens in any (now − period, now].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlidingWindow {
    /// The tokens that one period holds.
    pub limit: u64,
    /// The window's length.
    pub period: Micros,
    /// How finely admissions are dated when `limit` is above this number.
    pub sub_windows: u32,
}

impl SlidingWindow {
    /// Bounds a bucket's memory and the work of one check.
    pub const SUB_WINDOWS_MAX: u32 = 10_000;
}

/// At most `limit` tokens in each window of `span`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedWindow {
    /// The tokens that one window holds.
    pub limit: u64,
    /// Where windows begin and end.
    pub span: Span,
}

/// At most `limit` tokens held at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concurrency {
    /// The tokens that may be held.
    pub limit: u64,
    /// A hold that nobody releases ends after this long.
    pub hold: Micros,
}

/// A pace that rises from `rate / cold_factor` to `rate` over `period` of demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmUp {
    /// The pace when warm.
    pub rate: Rate,
    /// How much demand it takes to get warm.
    pub period: Micros,
    /// How many times slower it is when cold, in thousandths; at least 1000.
    pub cold_factor_permille: u32,
    /// How much unused time a warm bucket may save up.
    pub saves: Micros,
    /// How long a request may wait for its turn; zero unless the rule is a leaky bucket.
    pub max_wait: Micros,
}

/// Which of a rule's buckets a quota counts in. With the rule's name and the key it names a bucket,
/// so quotas of one family take over each other's usage and those of different families never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// Tokens used.
    Tokens = 0,
    /// Tokens held.
    Holds = 1,
    /// How warm the rule is.
    Warmth = 2,
    /// [Records and totals](crate::record), which no node shares out or leases.
    Records = 3,
}

impl Quota {
    /// The family of buckets that this quota counts in.
    #[inline]
    pub fn family(&self) -> Family {
        match self {
            Self::Concurrency(_) => Family::Holds,
            Self::WarmUp(_) => Family::Warmth,
            Self::Record(_) | Self::Tally(_) => Family::Records,
            _ => Family::Tokens,
        }
    }

    /// False for the quotas that answer alike whatever was used, and so need no store.
    #[inline]
    pub fn counts(&self) -> bool {
        !matches!(self, Self::Unlimited | Self::Blocked)
    }

    /// How many tokens an unused bucket admits at once; `None` where nothing bounds that.
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        match *self {
            Self::Unlimited | Self::WarmUp(_) | Self::Record(_) | Self::Tally(_) => None,
            Self::Blocked => Some(0),
            Self::TokenBucket(bucket) | Self::Throttle(bucket) => Some(bucket.burst),
            Self::LeakyBucket(queue) => {
                Some(queue.rate.tokens_in(queue.max_wait).saturating_add(1).min(TOKENS_MAX))
            }
            Self::SlidingWindow(SlidingWindow { limit, .. })
            | Self::FixedWindow(FixedWindow { limit, .. })
            | Self::Concurrency(Concurrency { limit, .. }) => Some(limit),
        }
    }

    /// The rate that it allows in the long run, if it limits a rate.
    pub fn rate(&self) -> Option<Rate> {
        match *self {
            Self::Unlimited | Self::Blocked | Self::Concurrency(_) => None,
            Self::Record(_) | Self::Tally(_) => None,
            Self::TokenBucket(TokenBucket { rate, .. })
            | Self::Throttle(TokenBucket { rate, .. })
            | Self::LeakyBucket(LeakyBucket { rate, .. })
            | Self::WarmUp(WarmUp { rate, .. }) => Some(rate),
            Self::SlidingWindow(window) => Rate::new(window.limit, window.period),
            Self::FixedWindow(window) => Rate::new(window.limit, window.span.length()),
        }
    }

    /// How long a used-up bucket takes to recover: the period in which it allows its
    /// [`limit`](Self::limit).
    pub fn period(&self) -> Option<Micros> {
        match *self {
            Self::SlidingWindow(window) => Some(window.period),
            Self::FixedWindow(window) => Some(window.span.length()),
            _ => Some(self.rate()?.time_for(self.limit()?)),
        }
    }

    /// This quota times `numerator / denominator`. Sizes round down, but not below one token; a
    /// numerator of zero blocks.
    #[must_use]
    pub fn scaled(&self, numerator: u64, denominator: u64) -> Self {
        let size = |size: u64| {
            let scaled = u128::from(size) * u128::from(numerator) / u128::from(denominator);
            scaled.clamp(1, TOKENS_MAX.into()) as u64
        };
        // A fraction too fine to be a rate is rounded to tokens a day.
        let rate = |rate: Rate| {
            let day = Micros::from_secs(86_400);
            let rounded = || Rate::new(size(rate.tokens_in(day)), day).unwrap_or(rate);
            rate.scaled(numerator, denominator).unwrap_or_else(rounded)
        };
        let bucket = |q: TokenBucket| TokenBucket { rate: rate(q.rate), burst: size(q.burst) };
        match *self {
            Self::Unlimited | Self::Blocked | Self::Record(_) | Self::Tally(_) => *self,
            _ if numerator == 0 => Self::Blocked,
            Self::TokenBucket(q) => Self::TokenBucket(bucket(q)),
            Self::Throttle(q) => Self::Throttle(bucket(q)),
            Self::LeakyBucket(q) => Self::LeakyBucket(LeakyBucket { rate: rate(q.rate), ..q }),
            Self::SlidingWindow(q) => {
                Self::SlidingWindow(SlidingWindow { limit: size(q.limit), ..q })
            }
            Self::FixedWindow(q) => Self::FixedWindow(FixedWindow { limit: size(q.limit), ..q }),
            Self::Concurrency(q) => Self::Concurrency(Concurrency { limit: size(q.limit), ..q }),
            Self::WarmUp(q) => Self::WarmUp(WarmUp { rate: rate(q.rate), ..q }),
        }
    }

    /// Whether every number is in the range that the algorithms rely on. Quotas from
    /// [`Rules`](crate::rules::Rules) always are; check one that came over a wire.
    pub fn is_valid(&self) -> bool {
        let size = |size: u64| size <= TOKENS_MAX;
        let period = |period: Micros| (1..=Micros::MAX.0).contains(&period.0);
        match *self {
            Self::Unlimited | Self::Blocked => true,
            Self::Record(life) => period(life),
            Self::Tally(q) => size(q.until.0) && q.limit.is_none_or(size),
            Self::TokenBucket(q) | Self::Throttle(q) => size(q.burst),
            Self::LeakyBucket(q) => q.max_wait <= Micros::MAX,
            Self::SlidingWindow(q) => {
                size(q.limit)
                    && period(q.period)
                    && (1..=SlidingWindow::SUB_WINDOWS_MAX).contains(&q.sub_windows)
            }
            Self::FixedWindow(q) => size(q.limit) && period(q.span.length()),
            Self::Concurrency(q) => size(q.limit) && period(q.hold),
            Self::WarmUp(q) => {
                period(q.period)
                    && q.cold_factor_permille >= 1000
                    && q.saves.max(q.max_wait) <= Micros::MAX
            }
        }
    }
}
