//! Numbers, times and tables for people to read.

use std::fmt::{self, Write};
use std::sync::LazyLock;

use sluicegate::Rules;
use sluicegate_core::{Key, Printable, Timestamp};
use unicode_width::UnicodeWidthStr;

/// Keeps one long value from pushing a table or a message off the screen.
const SHOWN_CHARS_MAX: usize = 80;

static DEFAULTS: LazyLock<Rules> = LazyLock::new(Rules::default);

/// A value from a log with its control characters escaped, so that it stays text on a terminal.
pub(crate) fn escaped(value: &[u8]) -> String {
    Printable(value).to_string()
}

/// The start of a text that may be long.
pub(crate) fn clipped(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A value from a log as a message quotes it. A misplaced cell may hold a card number.
pub(crate) fn quoted(value: &[u8]) -> String {
    format!("`{}`", clipped(&DEFAULTS.show_value("", &value[..value.len().min(Key::BYTES_MAX)])))
}

/// `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 line`, `2,000 lines`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `12.5%`. Only nothing is 0% and only everything is 100%.
pub(crate) fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        ..0.1 => "<0.1%".into(),
        99.9.. => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// `2025-01-29 16:51:53`, in UTC.
pub(crate) fn moment(time: Timestamp) -> String {
    jiff::Timestamp::from(time).strftime("%F %T").to_string()
}

/// Serializes an instant as RFC 3339.
pub(crate) fn rfc3339<S: serde::Serializer>(
    time: &Timestamp,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&jiff::Timestamp::from(*time))
}

/// As [`rfc3339`], or null.
pub(crate) fn optional_rfc3339<S: serde::Serializer>(
    time: &Option<Timestamp>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => rfc3339(time, serializer),
        None => serializer.serialize_none(),
    }
}

/// Rows of text under headings, which a terminal and a page each lay out their own way.
pub(crate) struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns after the first hold numbers, and so align right.
    numbers: usize,
}

impl Table {
    pub fn new(name: &str, numbers: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let headings = [name].iter().chain(numbers).map(|&heading| heading.to_owned()).collect();
        Self { headings, rows: rows.into_iter().collect(), numbers: numbers.len() }
    }

    /// Heads a last column of words.
    pub fn then_words(mut self, heading: &str) -> Self {
        self.headings.push(heading.to_owned());
        self
    }

    pub fn is_number(&self, column: usize) -> bool {
        (1..=self.numbers).contains(&column)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = || [&self.headings].into_iter().chain(&self.rows);
        let width_of = |column: usize| rows().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.headings.len()).map(width_of).collect();
        for row in rows() {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                let gap = " ".repeat(width - cell.width());
                if self.is_number(column) {
                    write!(line, "  {gap}{cell}")
                } else {
                    write!(line, "  {cell}{gap}")
                }?;
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
