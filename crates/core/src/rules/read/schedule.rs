//! An override's `from`, `until` and `during`.

use std::ops::Range;

use super::grammar::DURING;
use super::section::Section;
use super::shape;
use crate::rules::error::{Quoted, RulesError};
use crate::rules::schedule::{MINUTES_A_DAY, Schedule, Weekly};
use crate::rules::yaml::Node;
use crate::{Timestamp, Zone};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Word processors turn a hyphen into one of the others.
const DASHES: [char; 3] = ['-', '–', '—'];

/// `zone` is the rule's.
pub(super) fn schedule(section: Section<'_>, zone: Zone) -> Result<Schedule, RulesError> {
    let (from, until) = (section.parse("from", instant)?, section.parse("until", instant)?);
    if from.zip(until).is_some_and(|(from, until)| from >= until) {
        return Err(section.error("until", "must be later than `from`"));
    }
    let during = section.read("during", |node| during(node, zone))?;
    Ok(Schedule { from: from.unwrap_or_default(), until, during: during.map(Box::new) })
}

fn during(node: &Node, zone: Zone) -> Result<Weekly, RulesError> {
    let section = Section::new(node, DURING)?;
    let mut words = Vec::new();
    let days = section.read("days", |node| list(node, days, &mut words))?;
    let hours = section.read("hours", |node| list(node, hours, &mut words))?;
    if words.is_empty() {
        return Err(node.place.error("needs `days`, `hours` or both"));
    }
    Ok(Weekly::new(
        &days.map_or_else(|| (0..7).collect(), |days| days.concat()),
        hours.as_deref().unwrap_or(std::slice::from_ref(&(0..MINUTES_A_DAY))),
        section.parse("time_zone", shape::zone)?.unwrap_or(zone),
        words.join(" "),
    ))
}

/// Reads a list, or one text with commas, and adds it to `words` as it was written.
fn list<T>(
    node: &Node,
    parse: fn(&str) -> Option<T>,
    words: &mut Vec<String>,
) -> Result<Vec<T>, RulesError> {
    const ITEMS_MAX: usize = 100;
    let (mut items, mut texts) = (Vec::new(), Vec::new());
    for node in node.one_or_many() {
        for text in node.text()?.split(',').map(str::trim) {
            items.push(parse(text).ok_or_else(|| {
                node.place.error(format_args!(
                    "{} is not understood; write days as in mon-fri, and hours as in 09:00-18:00",
                    Quoted(text)
                ))
            })?);
            texts.push(text);
        }
    }
    if !(1..=ITEMS_MAX).contains(&items.len()) {
        return Err(node.place.error(format_args!("needs 1 to {ITEMS_MAX} items")));
    }
    words.push(texts.join(", "));
    Ok(items)
}

/// `sat`, `Monday` or `fri-mon`.
fn days(text: &str) -> Option<Vec<u32>> {
    let day = |name: &str| {
        let name = name.trim().to_ascii_lowercase();
        (0..).zip(DAYS).find(|(_, day)| name.len() >= 3 && day.starts_with(&name)).map(|day| day.0)
    };
    let (first, last) = text.split_once(DASHES).unwrap_or((text, text));
    let (first, last): (u32, u32) = (day(first)?, day(last)?);
    Some((0..=(last + 7 - first) % 7).map(|later| (first + later) % 7).collect())
}

/// `09:00-18:00`, or `22:00-06:00` into the next day, in minutes from the first day's start.
fn hours(text: &str) -> Option<Range<u32>> {
    let minute = |time: &str| {
        let (hour, minute) = time.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
        let since_midnight = u32::from(hour) * 60 + u32::from(minute);
        (minute < 60 && since_midnight <= MINUTES_A_DAY).then_some(since_midnight)
    };
    let (start, end) = text.split_once(DASHES)?;
    let (start, end) = (minute(start).filter(|&start| start < MINUTES_A_DAY)?, minute(end)?);
    Some(start..if end > start { end } else { end + MINUTES_A_DAY })
}

fn instant(text: &str) -> Result<Timestamp, String> {
    text.trim().parse::<jiff::Timestamp>().map(Timestamp::from).map_err(|_| {
        format!(
            "{} is not an RFC 3339 time with its offset, such as 2030-11-12T00:00:00+08:00",
            Quoted(text)
        )
    })
}
