//! When an override is in force.

use std::fmt;
use std::ops::Range;

use crate::{Micros, Timestamp, Zone};

pub(super) const MINUTES_A_DAY: u32 = 24 * 60;
const MINUTE: u64 = 60_000_000;
const WEEK: u64 = 7 * MINUTES_A_DAY as u64 * MINUTE;
/// The Unix epoch was on a Thursday, and a week here starts on Monday.
const EPOCH_IN_WEEK: u64 = WEEK / 7 * 3;

/// An override's `from`, `until` and `during`.
#[derive(Clone, Debug, Default)]
pub(super) struct Schedule {
    pub from: Timestamp,
    pub until: Option<Timestamp>,
    pub during: Option<Box<Weekly>>,
}

impl Schedule {
    #[inline]
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.from <= now
            && self.until.is_none_or(|until| now < until)
            && self.during.as_ref().is_none_or(|during| during.left_at(now).is_some())
    }

    /// When it next stops holding, given that it holds `now`.
    pub fn end_after(&self, now: Timestamp) -> Option<Timestamp> {
        let stretch_end = self.during.as_ref().and_then(|during| during.end_after(now));
        self.until.into_iter().chain(stretch_end).min()
    }

    /// Whether it is sure to hold whenever `other` does, from `now` on.
    pub fn covers(&self, other: &Self, now: Timestamp) -> bool {
        self.from <= other.from.max(now)
            && self.until.is_none_or(|own| other.until.is_some_and(|until| until <= own))
            && self
                .during
                .as_ref()
                .is_none_or(|own| other.during.as_ref().is_some_and(|during| own.covers(during)))
    }

    /// Its parts in words.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        let from = Some(self.from).filter(|&from| from > Timestamp::EPOCH);
        [
            self.during.as_ref().map(|during| format!("during {during}")),
            from.map(|from| format!("from {}", jiff::Timestamp::from(from))),
            self.until.map(|until| format!("until {}", jiff::Timestamp::from(until))),
        ]
        .into_iter()
        .flatten()
    }
}

/// Holds whenever a zone's clocks show a time in one of its stretches. So an hour that daylight saving
/// skips never comes, and one that it repeats comes twice.
#[derive(Clone, Debug)]
pub(super) struct Weekly {
    /// In microseconds from Monday's start: sorted, apart, and within one week.
    stretches: Vec<Range<u64>>,
    zone: Zone,
    words: String,
}

impl Weekly {
    /// `days` count from Monday. `hours` are in minutes from a day's start, and may end on the next.
    pub fn new(days: &[u32], hours: &[Range<u32>], zone: Zone, words: String) -> Self {
        let mut pieces = Vec::new();
        for (day, hours) in days.iter().flat_map(|day| hours.iter().map(move |hours| (day, hours)))
        {
            let at = |minute: u32| u64::from(day * MINUTES_A_DAY + minute) * MINUTE;
            let (start, end) = (at(hours.start), at(hours.end));
            pieces.extend([start..end.min(WEEK), 0..end.saturating_sub(WEEK)]);
        }
        pieces.retain(|piece| !piece.is_empty());
        pieces.sort_by_key(|piece| piece.start);
        let mut stretches = Vec::<Range<u64>>::new();
        for piece in pieces {
            match stretches.last_mut() {
                Some(last) if piece.start <= last.end => last.end = last.end.max(piece.end),
                _ => stretches.push(piece),
            }
        }
        Self { stretches, zone, words }
    }

    /// How much of the stretch that `now` lies in is left, if the clocks are not changed meanwhile.
    fn left_at(&self, now: Timestamp) -> Option<Micros> {
        let local =
            (now.0 % WEEK + WEEK + EPOCH_IN_WEEK).wrapping_add_signed(self.zone.offset(now));
        let place = local % WEEK;
        let stretch = self.stretches.get(self.stretches.partition_point(|own| own.end <= place))?;
        stretch.contains(&place).then(|| Micros(stretch.end - place))
    }

    fn end_after(&self, now: Timestamp) -> Option<Timestamp> {
        let mut end = now;
        while let Some(left) = self.left_at(end) {
            if end.since(now).0 > 2 * WEEK || end + left == end {
                return None;
            }
            end = self.zone.next_change(end).map_or(end + left, |change| change.min(end + left));
        }
        Some(end)
    }

    fn covers(&self, other: &Self) -> bool {
        let is_covered = |inner: &Range<u64>| {
            self.stretches.iter().any(|own| own.start <= inner.start && inner.end <= own.end)
        };
        self.zone == other.zone && other.stretches.iter().all(is_covered)
    }
}

impl fmt::Display for Weekly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.words, self.zone.name())
    }
}
