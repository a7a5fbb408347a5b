//! What a row's time, cost, status and latency mean.

use sluicegate::Outcome;
use sluicegate_core::{Micros, TOKENS_MAX, Timestamp};

use super::TimeUnit;
use super::number::{Decimal, thousands_mark};
use super::reading::{Cause, Fault};
use super::schema::{Row, Schema};
use super::time::{TimeReader, time_of_day};
use crate::text::quoted;

/// Two time fields further apart than this are not two spellings of one instant.
const TIMES_APART_MAX: Micros = Micros::from_secs(60);

/// What a point or a comma in a number means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Marks {
    /// A point starts the fraction, and a comma separates thousands.
    DecimalPoint,
    /// It depends on the country where the table was saved.
    Unknown,
    /// The same, but that is likely to be one where a point separates thousands.
    LikelyDecimalComma,
}

impl Marks {
    /// Reads a number, but does not guess at one like `1,500` whose mark is among the `doubtful`.
    fn number(self, text: &[u8], doubtful: &[u8]) -> Result<Option<Decimal>, Fault> {
        match thousands_mark(text) {
            Some(mark) if self != Self::DecimalPoint && doubtful.contains(&mark) => {
                Err(Fault::Ambiguous(format!(
                    "{} may be thousands or have a fraction; save the numbers without separators, \
                     or the table with commas between its cells",
                    quoted(text)
                )))
            }
            Some(b',') => Ok(Decimal::parse(text).map(Decimal::times_thousand)),
            _ => Ok(Decimal::parse(text)),
        }
    }
}

pub(super) fn time(
    row: &Row,
    schema: &Schema,
    reader: &mut TimeReader,
) -> Result<Timestamp, Fault> {
    let mut best: Result<(usize, Timestamp), Fault> = Err(Cause::NoTime.into());
    for (slot, text) in row.filled(schema.times.clone()) {
        let time = match row.get(schema.date) {
            Some(date) if time_of_day(text).is_some() => reader.read(&[date, b" ", text].concat()),
            _ => match text.trim_ascii() {
                [b'[', text @ .., b']'] | text => reader.read(text),
            },
        };
        match (&best, time) {
            (&Ok((first, one)), Ok(other))
                if one.since(other).max(other.since(one)) > TIMES_APART_MAX =>
            {
                let (first, second) = (&schema.names[first], &schema.names[slot]);
                return Err(Fault::Ambiguous(format!(
                    "`{first}` and `{second}` give different times; pass --time-field"
                )));
            }
            (Ok(_), _) => {}
            (Err(_), time) => best = time.map(|time| (slot, time)),
        }
    }
    best.map(|(_, time)| time)
}

#[inline]
pub(super) fn cost(row: &Row, schema: &Schema, marks: Marks) -> Result<u64, Fault> {
    let Some(text) = row.get(schema.cost).map(<[u8]>::trim_ascii) else {
        return if schema.cost_is_named { Err(Cause::NoCost.into()) } else { Ok(1) };
    };
    match marks.number(text, b".,").map(|number| number?.scaled(0)) {
        Ok(Some((cost @ ..=TOKENS_MAX, true))) => Ok(cost),
        _ if !schema.costs_matter => Ok(1),
        Ok(_) => Err(Fault::about(Cause::UnreadableCost, text)),
        Err(fault) => Err(fault),
    }
}

/// The worst outcome among a row's statuses.
#[inline]
pub(super) fn outcome(row: &Row, schema: &Schema) -> Outcome {
    let outcomes = row.filled(schema.status.clone()).map(|(_, status)| outcome_of(status));
    let badness = |outcome: &Outcome| (*outcome == Outcome::Error, *outcome != Outcome::Ok);
    outcomes.max_by_key(badness).unwrap_or(Outcome::Ok)
}

/// A status is a word, or an HTTP status that may have more after it: `503.0`, `503 Unavailable`.
#[inline]
fn outcome_of(status: &[u8]) -> Outcome {
    let is_failure = |word: &&str| status.eq_ignore_ascii_case(word.as_bytes());
    let code = match status.split_at_checked(3) {
        Some((code, [] | [b'.' | b' ', ..])) => {
            str::from_utf8(code).ok().and_then(|it| it.parse().ok())
        }
        _ => None,
    };
    match code {
        // In a log every 5xx is an error.
        Some(501) => Outcome::Error,
        Some(code @ 100..600) => sluicegate::http::outcome(code),
        _ if ["error", "failed", "timeout"].iter().any(is_failure) => Outcome::Error,
        _ => Outcome::Ok,
    }
}

fn is_list(text: &[u8]) -> bool {
    text.windows(2).any(|pair| matches!(pair, b", " | b": "))
}

/// The first latency field's value, in the unit that it ends with, that is given, or that its name
/// ends with. A request that was never answered has none that is a number.
#[inline]
pub(super) fn latency(
    row: &Row,
    schema: &Schema,
    given: Option<TimeUnit>,
    marks: Marks,
) -> Result<Option<Micros>, Fault> {
    let Some((slot, text)) = row.filled(schema.latencies.clone()).next() else { return Ok(None) };
    // nginx lists the time of each upstream that it tried. The last is the one that answered.
    let text = text.rsplit(|&byte| byte == b' ').next().filter(|_| is_list(text)).unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.iter().rposition(u8::is_ascii_digit).map_or(0, |last| last + 1));
    let name = schema.names[slot].as_str();
    let by_name = || match name {
        "request_time" | "rt" | "upstream_response_time" | "urt" => Some(TimeUnit::Seconds),
        _ => name.rsplit(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty())?.parse().ok(),
    };
    let unit = if suffix.is_empty() {
        given.or_else(by_name)
    } else {
        TimeUnit::named(suffix.trim_ascii())
    };
    // Servers write seconds as `1.500`, and nobody waits for thousands of them.
    let may_be_thousands = marks == Marks::LikelyDecimalComma && unit != Some(TimeUnit::Seconds);
    let doubtful: &[u8] = if may_be_thousands { b".," } else { b"," };
    let Some(number) = marks.number(number.trim_ascii(), doubtful)? else { return Ok(None) };
    let Some(unit) = unit else {
        let (name, text) = (quoted(name.as_bytes()), quoted(text));
        return Err(Fault::Ambiguous(format!(
            "the unit of {name} ({text}) is unclear; pass --latency-unit s, ms, us or ns, or \
             --log-format if it is no latency"
        )));
    };
    Ok(number.scaled(unit.exponent()).map(|(micros, _)| Micros(micros)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_read_as_an_outcome() {
        for (expected, statuses) in [
            (Outcome::Ok, &["200", "204.0", "paid", "5000", "999", ""][..]),
            (Outcome::Unstated, &["101", "302", "401 Unauthorized"]),
            (Outcome::Error, &["500", "501", "503.0", "599", "Timeout"]),
        ] {
            for status in statuses {
                assert_eq!(outcome_of(status.as_bytes()), expected, "{status}");
            }
        }
    }
}
