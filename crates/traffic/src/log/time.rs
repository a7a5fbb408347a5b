//! Times as logs write them: a date, a time of day and perhaps a zone, or a number.
//!
//! Lines close together share their date and zone, so those are worked out once and only the time of
//! day is read for each line.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;
use sluicegate_core::{Micros, Timestamp};

use super::number::{Decimal, thousands_mark, whole};
use super::reading::{Cause, Fault};
use super::{DateOrder, ReadOptions, TimeUnit};
use crate::text::quoted;

/// 2000 to 2099. A number lands here in at most one unit, which is then taken to be its unit.
const PLAUSIBLE_MICROS: Range<u64> = 946_684_800_000_000..4_102_444_800_000_000;
/// The same years as spreadsheets count them, in days since 1899.
const SPREADSHEET_DAYS: Range<u64> = 36_526..73_051;
/// The year 2200, which leaves the limiter room to add its longest period.
pub(crate) const MICROS_END: u64 = 7_258_118_400_000_000;
const HALF_DAY: u64 = 12 * 3600 * Micros::SECOND.0;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Reads the times of one log.
pub(super) struct TimeReader {
    unit: Option<TimeUnit>,
    /// Given, or learnt from a date such as 25/01/2024.
    order: Option<DateOrder>,
    day: Option<Day>,
}

/// What the text around a time of day means.
struct Day {
    before: Vec<u8>,
    after: Vec<u8>,
    /// In microseconds since the Unix epoch.
    midnight: i64,
    /// For a twelve-hour clock, when the half of the day starts.
    half: Option<u64>,
}

impl TimeReader {
    pub fn new(options: &ReadOptions) -> Self {
        Self { unit: options.time_unit, order: options.date_order, day: None }
    }

    #[inline]
    pub fn read(&mut self, text: &[u8]) -> Result<Timestamp, Fault> {
        let micros = match self.day.as_ref().and_then(|day| day.micros_at(text)) {
            Some(micros) => micros,
            None => self.read_afresh(text)?,
        };
        match u64::try_from(micros) {
            Ok(micros @ ..MICROS_END) => Ok(Timestamp(micros)),
            _ => Err(Fault::about(Cause::TimeOutOfRange, text)),
        }
    }

    fn read_afresh(&mut self, text: &[u8]) -> Result<i64, Fault> {
        let unreadable = || Fault::about(Cause::UnreadableTime, text);
        let Some(colon) = memchr::memchr(b':', text) else {
            return match Decimal::parse(text) {
                Some(_) if text.contains(&b',') && thousands_mark(text).is_some() => {
                    Err(unreadable())
                }
                Some(number) => self.read_number(number, text),
                None => compact(text).ok_or_else(unreadable),
            };
        };
        // In 17/May/2015:10:05:03 the first colon follows the year, not the hour.
        let digits = text[..colon].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let (before, rest) = text.split_at(if digits == 4 { colon + 1 } else { colon - digits });
        let (_, after) = time_of_day(rest).ok_or_else(unreadable)?;
        let tail = Tail::parse(after).ok_or_else(unreadable)?;
        let date = self.date(before, tail.year, text)?.ok_or_else(unreadable)?;
        let midnight =
            tail.offset.to_timestamp(date.into()).map_err(|_| unreadable())?.as_microsecond();
        let day = self.day.insert(Day {
            before: before.into(),
            after: after.into(),
            midnight,
            half: tail.half,
        });
        day.micros_at(text).ok_or_else(unreadable)
    }

    fn read_number(&self, number: Decimal, text: &[u8]) -> Result<i64, Fault> {
        let micros = match self.unit {
            Some(unit) => number.scaled(unit.exponent()).map(|(micros, _)| micros),
            None => Some(unix_micros(number).ok_or_else(|| {
                let is_day =
                    number.scaled(0).is_some_and(|(day, _)| SPREADSHEET_DAYS.contains(&day));
                Fault::about(
                    if is_day { Cause::SpreadsheetDate } else { Cause::UnclearTimeUnit },
                    text,
                )
            })?),
        };
        Ok(micros.and_then(|micros| micros.try_into().ok()).unwrap_or(i64::MAX))
    }

    fn date(
        &mut self,
        text: &[u8],
        late_year: Option<&[u8]>,
        shown: &[u8],
    ) -> Result<Option<Date>, Fault> {
        let (mut numbers, mut named_month) = (Vec::new(), None);
        let words = text.chunk_by(|a, b| {
            (a.is_ascii_digit() && b.is_ascii_digit())
                || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
        });
        for word in words.chain(late_year).filter(|word| word[0].is_ascii_alphanumeric()) {
            if word[0].is_ascii_digit() {
                numbers.push((word.len(), whole(word).unwrap_or(u64::MAX)));
            } else if let Some(month) = position_of(word, &MONTHS) {
                named_month = Some(month as u64 + 1);
            } else if position_of(word, &WEEKDAYS).is_none()
                && !is_any(word, &["t", "at", "st", "nd", "rd", "th"])
            {
                return Ok(None);
            }
        }
        let (year, month, day) = match (named_month, &numbers[..]) {
            (Some(month), &[(4, year), (_, day)] | &[(_, day), (2 | 4, year)]) => {
                (year, month, day)
            }
            (None, &[(4, year), (_, month), (_, day)]) => (year, month, day),
            (None, &[(8, digits)]) => (digits / 10_000, digits / 100 % 100, digits % 100),
            (None, &[(..=2, first), (..=2, second), (year_digits @ (2 | 4), year)]) => {
                // Nobody who separates with dots puts the month first.
                let order = match self.order {
                    Some(order) => order,
                    None if text.contains(&b'.') || (year_digits == 4 && first > 12) => {
                        DateOrder::DayFirst
                    }
                    None if second > 12 && year_digits == 4 => DateOrder::MonthFirst,
                    None if first == second && year_digits == 4 => {
                        return Ok(civil(year, first, second));
                    }
                    None => {
                        let cause =
                            "may start with the day or the month; pass --date-order dmy or mdy";
                        return Err(Fault::Ambiguous(format!(
                            "the date in {} {cause}",
                            quoted(shown)
                        )));
                    }
                };
                let (month, day) =
                    if order == DateOrder::DayFirst { (second, first) } else { (first, second) };
                return Ok(civil(year, month, day).inspect(|_| self.order = Some(order)));
            }
            _ => return Ok(None),
        };
        Ok(civil(year, month, day))
    }
}

impl Day {
    /// The instant that `text` names, if it is on this day and spelled the same way.
    #[inline]
    fn micros_at(&self, text: &[u8]) -> Option<i64> {
        let (since_midnight, after) = time_of_day(text.strip_prefix(&self.before[..])?)?;
        let since_midnight =
            self.half.map_or(since_midnight, |half| since_midnight % HALF_DAY + half);
        (after == self.after).then_some(self.midnight + since_midnight as i64)
    }
}

/// The instant that a number names, if its size shows it to be a Unix time.
pub(super) fn unix_micros(number: Decimal) -> Option<u64> {
    let in_unit = |unit: TimeUnit| number.scaled(unit.exponent()).map(|(micros, _)| micros);
    TimeUnit::ALL.into_iter().filter_map(in_unit).find(|micros| PLAUSIBLE_MICROS.contains(micros))
}

/// What may follow a time of day.
struct Tail<'a> {
    half: Option<u64>,
    offset: Offset,
    year: Option<&'a [u8]>,
}

impl<'a> Tail<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let (mut half, mut offset, mut year) = (None, None, None);
        // A zone's name in brackets only repeats the offset before it.
        let mut parts = text.splitn(2, |byte| matches!(byte, b'[' | b'('));
        let words = parts.next()?.split(|byte| !byte.is_ascii_graphic());
        let mut unknown_zone = parts.next().is_some();
        for word in words.filter(|word| !word.is_empty()) {
            let (name, shift) =
                word.split_at(word.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
            match shift {
                [] if is_any(name, &["am"]) => half = Some(0),
                [] if is_any(name, &["pm"]) => half = Some(HALF_DAY),
                [] if is_any(name, &["z", "utc", "gmt"]) => offset = offset.or(Some(Offset::UTC)),
                [] => unknown_zone = true,
                [b'0'..=b'9', _, _, _] if name.is_empty() => year = Some(shift),
                _ if is_any(name, &["", "utc", "gmt"]) => offset = Some(parse_offset(shift)?),
                _ => return None,
            }
        }
        // CST is three different zones, so a name counts only beside an offset.
        let offset = if unknown_zone { offset? } else { offset.unwrap_or(Offset::UTC) };
        Some(Self { half, offset, year })
    }
}

/// `+8`, `+08`, `+0800` or `+08:00`.
fn parse_offset(text: &[u8]) -> Option<Offset> {
    let (sign, hours, minutes) = match text {
        [sign, hours @ .., b':', m1, m2] => (sign, hours, [*m1, *m2]),
        [sign, hours @ .., m1, m2] if !hours.is_empty() => (sign, hours, [*m1, *m2]),
        [sign, hours @ ..] => (sign, hours, *b"00"),
        [] => return None,
    };
    let seconds = (whole(hours).filter(|&h| h < 24)? * 3600
        + whole(&minutes).filter(|&m| m < 60)? * 60) as i32;
    match sign {
        b'+' => Offset::from_seconds(seconds).ok(),
        b'-' => Offset::from_seconds(-seconds).ok(),
        _ => None,
    }
}

/// Reads `H:MM`, `HH:MM:SS` or `HH:MM:SS.fraction` as microseconds, and returns what follows.
#[inline]
pub(super) fn time_of_day(text: &[u8]) -> Option<(u64, &[u8])> {
    let below = |end: u64, digits: [u8; 2]| whole(&digits).filter(|&number| number < end);
    let (hour, minute, rest) = match *text {
        [h1, h2, b':', m1, m2, ref rest @ ..] => ([h1, h2], [m1, m2], rest),
        [h, b':', m1, m2, ref rest @ ..] => ([b'0', h], [m1, m2], rest),
        _ => return None,
    };
    let (second, rest) = match *rest {
        // A leap second is held at the second before it.
        [b':', s1, s2, ref rest @ ..] => (below(61, [s1, s2])?.min(59), rest),
        _ => (0, rest),
    };
    let micros = ((below(24, hour)? * 60 + below(60, minute)?) * 60 + second) * Micros::SECOND.0;
    let [b'.' | b',', fraction @ ..] = rest else { return Some((micros, rest)) };
    let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let kept = digits.min(6);
    Some((micros + whole(&fraction[..kept])? * 10u64.pow(6 - kept as u32), &fraction[digits..]))
}

/// ISO 8601 without separators: `20240102T030405Z`.
fn compact(text: &[u8]) -> Option<i64> {
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    Some(offset.to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok()?.as_microsecond())
}

fn civil(year: u64, month: u64, day: u64) -> Option<Date> {
    let year = if (1..100).contains(&year) { year + 2000 } else { year };
    Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
}

/// Which of the names this word is, or abbreviates to three letters or more.
fn position_of(word: &[u8], names: &[&str]) -> Option<usize> {
    let fits = |name: &&str| {
        name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    names.iter().position(fits).filter(|_| word.len() >= 3)
}

fn is_any(word: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}
