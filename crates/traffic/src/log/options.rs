//! What a log cannot say about itself.

use std::str::FromStr;
use std::time::Duration;

use super::LogFormat;

/// How to read logs. The defaults suit any log that is not ambiguous.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// The logs' format, if it is not a built-in one that their lines fit.
    pub format: LogFormat,
    /// Attributes, each with the field that gives it, such as `ip` and `request.client_ip`. Of
    /// several for one attribute, the first that a line has is used.
    pub fields: Vec<(String, String)>,
    /// The text's encoding, if it is not UTF-8 and has no byte order mark.
    pub encoding: Option<Encoding>,
    /// The field that holds the time, if not `time`, `timestamp`, `ts` or `@timestamp`.
    pub time_field: Option<String>,
    /// What a numeric time counts. Not needed for Unix times from 2000 to 2099, whose size tells.
    pub time_unit: Option<TimeUnit>,
    /// Whether 01/02/2024 starts with the day or the month.
    pub date_order: Option<DateOrder>,
    /// The field that holds the cost, if not `cost`.
    pub cost_field: Option<String>,
    /// The field that holds how long the request took, if it has none of the usual names.
    pub latency_field: Option<String>,
    /// What a latency counts, if neither its name nor its value says.
    pub latency_unit: Option<TimeUnit>,
    /// How late a line may be and still be put in its place.
    pub reorder_window: Duration,
    /// Whether to draw a progress bar, if standard error is a terminal.
    pub progress: bool,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            format: LogFormat::default(),
            fields: Vec::new(),
            encoding: None,
            time_field: None,
            time_unit: None,
            date_order: None,
            cost_field: None,
            latency_field: None,
            latency_unit: None,
            reorder_window: Duration::from_secs(5 * 60),
            progress: false,
        }
    }
}

/// A text encoding, by any name that browsers know, such as `gbk`, `shift_jis` or `windows-1252`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let encoding = encoding_rs::Encoding::for_label_no_replacement(name.as_bytes());
        encoding
            .map(Self)
            .ok_or("expected an encoding such as gbk, big5, shift_jis or windows-1252")
    }
}

/// What a number in a log counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// `s`
    Seconds,
    /// `ms`
    Millis,
    /// `us`
    Micros,
    /// `ns`
    Nanos,
}

impl TimeUnit {
    pub(super) const ALL: [Self; 4] = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    /// The unit is ten to this power of microseconds.
    pub(super) fn exponent(self) -> i32 {
        match self {
            Self::Seconds => 6,
            Self::Millis => 3,
            Self::Micros => 0,
            Self::Nanos => -3,
        }
    }

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let names = |unit| match unit {
            Self::Seconds => ["s", "sec", "secs", "second", "seconds"],
            Self::Millis => ["ms", "msec", "millis", "millisecond", "milliseconds"],
            Self::Micros => ["us", "µs", "micros", "microsecond", "microseconds"],
            Self::Nanos => ["ns", "nsec", "nanos", "nanosecond", "nanoseconds"],
        };
        Self::ALL.into_iter().find(|&unit| {
            names(unit).iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
        })
    }
}

impl FromStr for TimeUnit {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::named(name.as_bytes()).ok_or("expected s, ms, us or ns")
    }
}

/// Which of day and month comes first in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// `dmy`
    DayFirst,
    /// `mdy`
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            _ => Err("expected dmy or mdy"),
        }
    }
}
