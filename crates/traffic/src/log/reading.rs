//! What reading the logs came to: the lines that were skipped and why, and anything else amiss.

use std::fmt;

use serde::Serialize;

use crate::text::{counted, grouped, quoted};

/// How many line numbers are kept for each cause.
const PLACES_MAX: usize = 5;

pub(super) const NOT_UTF8: &str =
    "the text is not UTF-8; pass --encoding, such as gbk or windows-1252, or save it as UTF-8";

/// Why a line gives no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    TooLong,
    UnknownFormat,
    NotGivenFormat,
    NotUtf8,
    NotAccessLine,
    NotRequest,
    NoClient,
    NotJson,
    CellCount,
    OpenQuote,
    NotRecordLine,
    NoTime,
    UnreadableTime,
    UnclearTimeUnit,
    SpreadsheetDate,
    TimeOutOfRange,
    NoCost,
    UnreadableCost,
    Late,
}

impl Cause {
    pub fn words(self) -> &'static str {
        match self {
            Self::TooLong => "longer than 1 MiB",
            Self::UnknownFormat => {
                "not an access-log line of a known format (pass --log-format), a JSON object on one \
                 line, or a header that names a time column (time, timestamp, ts, @timestamp or \
                 --time-field)"
            }
            Self::NotGivenFormat => "does not fit --log-format",
            Self::NotUtf8 => NOT_UTF8,
            Self::NotAccessLine => "does not fit the log's format; see --log-format",
            Self::NotRequest => "a message of the server's, not a request",
            Self::NoClient => "no client address",
            Self::NotJson => {
                "not a JSON object on one line; `jq -c '.[]'` turns an array into lines"
            }
            Self::CellCount => "the cells do not line up with the header",
            Self::OpenQuote => "a quote is never closed",
            Self::NotRecordLine => "not a line of a traffic record",
            Self::NoTime => "no time (time, timestamp, ts, @timestamp or --time-field)",
            Self::UnreadableTime => {
                "the time is not a date with a time of day, in UTC or with an offset"
            }
            Self::UnclearTimeUnit => {
                "the time is a number whose unit is unclear; pass --time-unit s, ms, us or ns"
            }
            Self::SpreadsheetDate => {
                "the time looks like a spreadsheet date, a count of days; format the column as a date \
                 and time, and save it again. Only if it counts s, ms, us or ns, pass --time-unit"
            }
            Self::TimeOutOfRange => "the time is not between 1970 and 2200",
            Self::NoCost => "no value for --cost-field",
            Self::UnreadableCost => "the cost is not a whole number from 0 to 2^53",
            Self::Late => {
                "later than the reorder window allows; sort the log, or raise --reorder-window"
            }
        }
    }
}

/// What is wrong with a line.
#[derive(Debug)]
pub(super) enum Fault {
    /// The line is skipped. The text is the value at fault, never the whole line, which may hold secrets.
    Skip(Cause, Option<String>),
    /// Reading stops, since a guess could misread the whole log.
    Ambiguous(String),
}

impl Fault {
    #[cold]
    pub fn about(cause: Cause, value: &[u8]) -> Self {
        Self::Skip(cause, Some(quoted(value)))
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self::Skip(cause, None)
    }
}

/// What reading the logs came to, apart from their requests. It displays as one line for each thing
/// amiss, and as nothing if the logs were clean.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reading {
    /// The servers' formats that the logs were read by, such as `combined` or `caddy`.
    pub formats: Vec<&'static str>,
    /// How many lines gave no request. Blank lines, headers and the titles above them do not count.
    pub skipped: u64,
    /// The skipped lines by cause.
    pub skips: Vec<Skip>,
    /// Whatever else may make the results mislead.
    pub warnings: Vec<String>,
}

/// The lines that were skipped for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Skip {
    /// The cause in words.
    pub cause: &'static str,
    /// How many lines.
    pub lines: u64,
    /// The first few of them.
    pub first: Vec<Place>,
    /// The value at fault in the very first.
    pub example: Option<String>,
}

/// A line of a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Place {
    /// The log's name.
    pub log: String,
    /// The line's number, from 1.
    pub line: u64,
}

impl Reading {
    pub(super) fn skip(&mut self, cause: Cause, example: Option<String>, log: &str, line: u64) {
        let at =
            self.skips.iter().position(|skip| skip.cause == cause.words()).unwrap_or_else(|| {
                self.skips.push(Skip {
                    cause: cause.words(),
                    lines: 0,
                    first: Vec::new(),
                    example,
                });
                self.skips.len() - 1
            });
        let skip = &mut self.skips[at];
        if skip.first.len() < PLACES_MAX {
            skip.first.push(Place { log: log.to_owned(), line });
        }
        skip.lines += 1;
        self.skipped += 1;
    }

    pub(super) fn late_lines(&self) -> u64 {
        self.skips
            .iter()
            .find(|skip| skip.cause == Cause::Late.words())
            .map_or(0, |skip| skip.lines)
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for skip in &self.skips {
            write!(f, "skipped {} (", counted(skip.lines, "line"))?;
            for (index, place) in skip.first.iter().enumerate() {
                match index.checked_sub(1).map(|previous| &skip.first[previous].log) {
                    None => write!(f, "{}:{}", place.log, place.line),
                    Some(log) if *log == place.log => write!(f, ", {}", place.line),
                    Some(_) => write!(f, ", {}:{}", place.log, place.line),
                }?;
            }
            match skip.lines - skip.first.len() as u64 {
                0 => write!(f, "): {}", skip.cause),
                more => write!(f, " and {} more): {}", grouped(more), skip.cause),
            }?;
            match &skip.example {
                Some(example) => writeln!(f, " ({example})"),
                None => writeln!(f),
            }?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}
