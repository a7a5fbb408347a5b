//! Where fixed windows begin and end.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, ToSpan};
use serde::{Deserialize, Serialize};

use crate::{Micros, Timestamp};

const DAY: Micros = Micros::from_secs(86_400);

/// An IANA time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone(&'static TimeZone);

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Self = {
        static UTC: TimeZone = TimeZone::UTC;
        Self(&UTC)
    };

    /// The zone with this name, such as `Asia/Shanghai`, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        // Each of the few hundred zones is kept once for good, which lets a quota be `Copy`.
        static LOADED: Mutex<BTreeMap<String, Zone>> = Mutex::new(BTreeMap::new());
        let zone = TimeZone::get(name).ok()?;
        let name = zone.iana_name()?.to_owned();
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        Some(*loaded.entry(name).or_insert_with(|| Self(Box::leak(Box::new(zone)))))
    }

    /// The zone's IANA name.
    pub fn name(self) -> &'static str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// How many microseconds the zone's clocks are ahead of UTC.
    pub(crate) fn offset(self, now: Timestamp) -> i64 {
        i64::from(self.0.to_offset(now.into()).seconds()) * 1_000_000
    }

    /// When the zone's clocks are next set forward or back.
    pub(crate) fn next_change(self, now: Timestamp) -> Option<Timestamp> {
        self.0.following(now.into()).next().map(|change| change.timestamp().into())
    }

    fn date_at(self, now: Timestamp) -> Date {
        self.0.to_datetime(now.into()).date()
    }

    fn start_of(self, date: Result<Date, jiff::Error>) -> Timestamp {
        let start = date.and_then(|date| self.0.to_timestamp(date.into()));
        start.unwrap_or(jiff::Timestamp::MAX).into()
    }
}

impl Serialize for Zone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| serde::de::Error::custom("unknown time zone"))
    }
}

/// How time is cut into fixed windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Span {
    /// Equal windows from the Unix epoch.
    Every(Micros),
    /// So many of a zone's calendar days, counted from 1970-01-01.
    Days(u16, Zone),
    /// So many of a zone's calendar months, counted from January 1970.
    Months(u16, Zone),
}

/// The instants from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// The first instant inside.
    pub start: Timestamp,
    /// The first instant after.
    pub end: Timestamp,
}

impl Span {
    /// The window that `now` lies in.
    #[inline]
    pub fn window_at(self, now: Timestamp) -> Window {
        match self {
            Self::Every(length) => {
                let start = Timestamp(now.0 - now.0 % length.0);
                Window { start, end: start + length }
            }
            Self::Days(days, zone) => days_around(now, days.into(), zone),
            Self::Months(months, zone) => months_around(now, months.into(), zone),
        }
    }

    /// The usual length of a window: a day is 24 hours and a month 30 days.
    pub fn length(self) -> Micros {
        match self {
            Self::Every(length) => length,
            Self::Days(days, _) => Micros(DAY.0 * u64::from(days)),
            Self::Months(months, _) => Micros(DAY.0 * 30 * u64::from(months)),
        }
    }
}

fn days_around(now: Timestamp, days: i64, zone: Zone) -> Window {
    let today = zone.date_at(now);
    let gone = (today.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24).rem_euclid(days);
    let day =
        |offset: i64| zone.start_of(today.checked_add(SignedDuration::from_hours(offset * 24)));
    Window { start: day(-gone), end: day(days - gone) }
}

fn months_around(now: Timestamp, months: i64, zone: Zone) -> Window {
    let first = zone.date_at(now).first_of_month();
    let gone =
        ((i64::from(first.year()) - 1970) * 12 + i64::from(first.month()) - 1).rem_euclid(months);
    let month = |offset: i64| zone.start_of(first.checked_add(offset.months()));
    Window { start: month(-gone), end: month(months - gone) }
}
