//! Numbers, durations and limits as people write them, read exactly.

use std::fmt;
use std::ops::RangeInclusive;

use super::error::Quoted;
use crate::{Micros, Rate, TOKENS_MAX};

const MINUTE: Micros = Micros::from_secs(60);
const HOUR: Micros = Micros::from_secs(3600);
const DAY: Micros = Micros::from_secs(86_400);
const MONTH: Micros = Micros::from_secs(30 * 86_400);

/// Each unit's spellings, the usual one first, from the shortest unit to the longest.
const UNITS: [(Micros, &[&str]); 7] = [
    (Micros(1), &["us", "µs"]),
    (Micros(1000), &["ms"]),
    (Micros::SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MINUTE, &["min", "m", "mins", "minute", "minutes"]),
    (HOUR, &["h", "hr", "hour", "hours"]),
    (DAY, &["day", "d", "days"]),
    (MONTH, &["month", "months"]),
];

/// A decimal fraction: `digits / scale`, where `scale` is a power of ten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    digits: u128,
    scale: u128,
}

impl Decimal {
    /// Few enough that a product with any period fits 128 bits.
    const DIGITS_MAX: usize = 22;

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().replace('_', "");
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let digits = format!("{whole}{fraction}");
        if digits.len() > Self::DIGITS_MAX || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Some(Self { digits: digits.parse().ok()?, scale: 10u128.pow(fraction.len() as u32) })
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub fn floor(self) -> u64 {
        (self.digits / self.scale).try_into().unwrap_or(u64::MAX)
    }

    pub fn whole(self) -> Option<u64> {
        self.digits.is_multiple_of(self.scale).then(|| self.floor())
    }

    fn to_f64(self) -> f64 {
        self.digits as f64 / self.scale as f64
    }

    /// This many in every `period`.
    pub fn per(self, period: Period) -> Result<Rate, String> {
        let micros = u128::from(period.length.0) * self.scale;
        let divisor = num_integer::gcd(self.digits, micros);
        let terms =
            u64::try_from(self.digits / divisor).ok().zip(u64::try_from(micros / divisor).ok());
        let rate = terms.and_then(|(tokens, micros)| Rate::new(tokens, Micros(micros)));
        rate.ok_or_else(|| {
            "the rate is too fine to count exactly; use fewer decimal places".to_owned()
        })
    }
}

/// A length of time that remembers whether it was written in the calendar's units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Period {
    pub length: Micros,
    unit: Micros,
}

impl Period {
    /// The count may be left out, as in `10/min`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (count, unit) = text.split_at(text.find(char::is_alphabetic)?);
        // `M` is a month to some and a minute to others.
        let is_unit = |name: &&str| name.eq_ignore_ascii_case(unit) && unit != "M";
        let &(unit, _) = UNITS.iter().find(|(_, names)| names.iter().any(is_unit))?;
        let count = Decimal::parse(if count.is_empty() { "1" } else { count })?;
        let length =
            Micros(Decimal { digits: count.digits * u128::from(unit.0), ..count }.whole()?);
        (length <= Micros::MAX).then_some(Self { length, unit })
    }

    pub fn days(self) -> Option<u16> {
        self.count_of(DAY)
    }

    pub fn months(self) -> Option<u16> {
        self.count_of(MONTH)
    }

    fn count_of(self, unit: Micros) -> Option<u16> {
        (self.unit == unit && self.length.0.is_multiple_of(unit.0))
            .then(|| (self.length.0 / unit.0).try_into().ok())?
    }
}

/// A `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    Unlimited,
    Count(Decimal, Option<Period>),
}

impl Limit {
    /// The period as it was written.
    pub fn period(&self) -> Option<Period> {
        match *self {
            Self::Unlimited => None,
            Self::Count(_, period) => period,
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        let (count, period) =
            text.split_once('/').map_or((text, None), |(count, period)| (count, Some(period)));
        let count = Decimal::parse(count).filter(|count| count.floor() <= TOKENS_MAX).ok_or_else(|| {
            format!("{} is not `unlimited` or N/period, such as 100/s, with N from 0 to {TOKENS_MAX}", Quoted(text))
        })?;
        let period = period.map(|period| {
            Period::parse(period).filter(|period| period.length > Micros::ZERO).ok_or_else(|| {
                format!(
                    "{} is not a period such as s, 5min, h, day or month, from 1us to 142 years",
                    Quoted(period)
                )
            })
        });
        Ok(Self::Count(count, period.transpose()?))
    }
}

/// Reads a duration as a rules file writes it: `500ms`, `1.5s`, `10min`, `2h`, `7day`.
///
/// # Errors
/// The cause, with the forms that are accepted.
pub fn parse_duration(text: &str) -> Result<Micros, String> {
    match Period::parse(text) {
        Some(period) if !text.trim_start().starts_with(char::is_alphabetic) => Ok(period.length),
        _ if text.trim() == "0" => Ok(Micros::ZERO),
        _ => Err(format!(
            "{} is not a duration such as 500ms, 30s, 5min or 2h, up to 142 years",
            Quoted(text)
        )),
    }
}

pub fn positive_duration(text: &str) -> Result<Micros, String> {
    Some(parse_duration(text)?)
        .filter(|&length| length > Micros::ZERO)
        .ok_or_else(|| "must be longer than 0".to_owned())
}

pub fn rate(text: &str) -> Result<Rate, String> {
    match Limit::parse(text)? {
        Limit::Count(count, Some(period)) if !count.is_zero() => count.per(period),
        _ => Err(format!("{} is not a rate above 0, such as 100/s", Quoted(text))),
    }
}

pub fn whole(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let number =
        Decimal::parse(text).and_then(Decimal::whole).filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!("{} is not a whole number from {} to {}", Quoted(text), range.start(), range.end())
    })
}

/// How many times more, or less.
pub fn factor(text: &str) -> Result<f64, String> {
    let number =
        Decimal::parse(text).map(Decimal::to_f64).filter(|number| (1.001..=1e6).contains(number));
    number.ok_or_else(|| format!("{} is not a number above 1 and up to 1000000", Quoted(text)))
}

/// `50%` or `0.5`.
fn fraction(text: &str) -> Option<Decimal> {
    match text.trim().strip_suffix('%') {
        Some(percent) => Decimal::parse(percent).map(|n| Decimal { scale: n.scale * 100, ..n }),
        None => Decimal::parse(text),
    }
}

/// `50%` or `0.5`, and above 0.
pub fn share(text: &str) -> Result<f64, String> {
    share_or_none(text).ok().filter(|&share| share > 0.0).ok_or_else(|| {
        format!("{} is not a share above 0% and up to 100%, such as 50%", Quoted(text))
    })
}

pub(super) fn share_or_none(text: &str) -> Result<f64, String> {
    let share = fraction(text).map(Decimal::to_f64).filter(|&share| share <= 1.0);
    share.ok_or_else(|| format!("{} is not a share from 0% to 100%, such as 10%", Quoted(text)))
}

/// A share that may pass the whole, as usage does under a shadow rule.
pub(super) fn millionths(text: &str) -> Result<u32, String> {
    let scaled = fraction(text).and_then(|n| Decimal { digits: n.digits * 1_000_000, ..n }.whole());
    let most = if text.contains('%') { 10_000_000 } else { 1_000_000 };
    scaled.filter(|scaled| (1..=most).contains(scaled)).map(|scaled| scaled as u32).ok_or_else(
        || format!("{} is not a share from 0.0001% to 1000%, such as 80%", Quoted(text)),
    )
}

/// Shows a duration in its largest whole unit, up to days.
pub struct Duration(pub Micros);

impl Duration {
    /// As the period of a limit, where a count of one is left out.
    pub fn as_period(&self) -> String {
        match self.split() {
            (1, unit) => unit.to_owned(),
            _ => self.to_string(),
        }
    }

    fn split(&self) -> (u64, &'static str) {
        let Micros(length) = self.0;
        let fits = |unit: Micros| unit <= DAY && unit.0 <= length && length.is_multiple_of(unit.0);
        UNITS
            .iter()
            .rfind(|(unit, _)| fits(*unit))
            .map_or((0, "s"), |(unit, names)| (length / unit.0, names[0]))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.split();
        write!(f, "{count}{unit}")
    }
}

/// Shows the rate in the shortest usual period that holds a whole number of tokens.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Micros(period) = self.period();
        let usual = [Micros::SECOND, MINUTE, HOUR, DAY, MONTH]
            .into_iter()
            .find(|unit| unit.0.is_multiple_of(period));
        let shown = usual.unwrap_or_else(|| {
            let seconds = Micros::from_secs(period / num_integer::gcd(period, Micros::SECOND.0));
            if seconds <= Micros::MAX { seconds } else { self.period() }
        });
        write!(
            f,
            "{}/{}",
            u128::from(self.tokens()) * u128::from(shown.0 / period),
            Duration(shown).as_period()
        )
    }
}
