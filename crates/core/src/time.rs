//! Instants and durations, in whole microseconds.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A duration in microseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Micros(pub u64);

impl Micros {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// One second.
    pub const SECOND: Self = Self(1_000_000);
    /// The longest period or reported wait, about 142 years: twice this is still exact in a double.
    pub const MAX: Self = Self(1 << 52);

    /// A number of milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// A number of seconds.
    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(Self::SECOND.0))
    }

    /// Milliseconds, rounded up so that a caller who waits this long has waited enough.
    #[inline]
    pub const fn millis_up(self) -> u64 {
        self.0.div_ceil(1000)
    }

    /// Seconds, rounded up for the same reason.
    #[inline]
    pub const fn secs_up(self) -> u64 {
        self.0.div_ceil(Self::SECOND.0)
    }

    /// The same as a [`Duration`].
    pub const fn to_duration(self) -> Duration {
        Duration::from_micros(self.0)
    }

    /// Seconds with their fraction.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / Self::SECOND.0 as f64
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Micros> for Duration {
    #[inline]
    fn from(micros: Micros) -> Self {
        Self::from_micros(micros.0)
    }
}

impl Add for Micros {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// An instant, in microseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The Unix epoch, which is before anything a limiter has seen.
    pub const EPOCH: Self = Self(0);

    /// The time from `earlier` to this instant; zero if `earlier` is not earlier.
    #[inline]
    pub const fn since(self, earlier: Self) -> Micros {
        Micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Micros> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Micros) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub<Micros> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Micros) -> Self {
        Self(self.0.saturating_sub(duration.0))
    }
}

/// One moment, on both of a node's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// The time of day, by which rules and buckets in memory go. It may be set, either way.
    pub wall: Timestamp,
    /// The time by which leases and timeouts go, which is never set.
    pub steady: Timestamp,
}

impl From<Timestamp> for Now {
    fn from(time: Timestamp) -> Self {
        Self { wall: time, steady: time }
    }
}

impl From<jiff::Timestamp> for Timestamp {
    /// Instants before 1970 become the epoch.
    fn from(instant: jiff::Timestamp) -> Self {
        Self(instant.as_microsecond().try_into().unwrap_or(0))
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(instant: Timestamp) -> Self {
        let micros = instant.0.try_into().unwrap_or(i64::MAX);
        Self::from_microsecond(micros).unwrap_or(Self::MAX)
    }
}
