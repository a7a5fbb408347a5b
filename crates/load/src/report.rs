//! What a load test found.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

/// What became of some requests. Each is admitted, denied or an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// All of them.
    pub offered: u64,
    /// Those let through.
    pub admitted: u64,
    /// Those turned away.
    pub denied: u64,
    /// Those that got no decision.
    pub errors: u64,
    /// The decisions made without the store. Only `/v1/check` tells.
    pub degraded: u64,
    /// The latency of the slowest decision, in microseconds.
    pub slowest_us: u64,
}

impl Counts {
    /// Adds other requests to these.
    pub fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.admitted += other.admitted;
        self.denied += other.denied;
        self.errors += other.errors;
        self.degraded += other.degraded;
        self.slowest_us = self.slowest_us.max(other.slowest_us);
    }
}

fn millis<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_micros() as f64 / 1000.0)
}

/// To the second, as RFC 3339 in UTC.
pub(crate) fn date(time: SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

fn optional_date<S: Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(date).serialize(serializer)
}

/// Percentiles of the time from when a request was due to its decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Latency {
    /// The median.
    #[serde(rename = "p50_ms", serialize_with = "millis")]
    pub p50: Duration,
    /// Nine in ten were no slower.
    #[serde(rename = "p90_ms", serialize_with = "millis")]
    pub p90: Duration,
    /// 99 in 100.
    #[serde(rename = "p99_ms", serialize_with = "millis")]
    pub p99: Duration,
    /// 999 in 1,000.
    #[serde(rename = "p999_ms", serialize_with = "millis")]
    pub p999: Duration,
    /// The slowest.
    #[serde(rename = "max_ms", serialize_with = "millis")]
    pub max: Duration,
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50, p90, p99, p999, max } = self;
        write!(f, "p50 {p50:.2?}, p90 {p90:.2?}, p99 {p99:.2?}, p99.9 {p999:.2?}, max {max:.2?}")
    }
}

/// The result of a load test. It displays as a table.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// When the test began.
    #[serde(serialize_with = "optional_date")]
    pub started: Option<SystemTime>,
    /// How long requests were sent for.
    #[serde(rename = "duration_ms", serialize_with = "millis")]
    pub duration: Duration,
    /// Each request's cost.
    pub cost: u32,
    /// All requests.
    pub total: Counts,
    /// The requests that were due in each second.
    pub seconds: Vec<Counts>,
    /// The requests of each target.
    pub targets: Vec<(String, Counts)>,
    /// How long decisions took.
    pub latency: Latency,
    /// How often each error happened.
    pub causes: BTreeMap<String, u64>,
    /// The tokens a second that it was [judged](Self::judge) against.
    pub limit: Option<f64>,
    /// The burst that goes with that limit.
    pub burst: Option<f64>,
    /// The bounds that it kept, in words.
    pub held: Vec<String>,
    /// The bounds that it broke, in words.
    pub broken: Vec<String>,
}

impl Report {
    /// Decisions a second.
    pub fn throughput(&self) -> f64 {
        (self.total.admitted + self.total.denied) as f64 / self.duration.as_secs_f64()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = if self.targets.len() > 1 { &self.targets[..] } else { &[] };
        let width =
            targets.iter().map(|(name, _)| name.len()).max().unwrap_or(0).max("second".len());
        write!(
            f,
            "{:>width$} {:>10} {:>10} {:>10} {:>8} {:>10}",
            "second", "offered", "admitted", "denied", "errors", "slowest"
        )?;
        writeln!(f, "{}", if self.limit.is_some() { "  of limit" } else { "" })?;
        let mut row = |name: &dyn fmt::Display, counts: &Counts, seconds: f64| {
            let Counts { offered, admitted, denied, errors, .. } = counts;
            let slowest = Duration::from_micros(counts.slowest_us);
            write!(
                f,
                "{name:>width$} {offered:>10} {admitted:>10} {denied:>10} {errors:>8} {slowest:>10.2?}"
            )?;
            match self.limit {
                Some(limit) => writeln!(
                    f,
                    " {:>8.1}%",
                    *admitted as f64 * f64::from(self.cost) / limit / seconds * 100.0
                ),
                None => writeln!(f),
            }
        };
        let duration = self.duration.as_secs_f64();
        for (second, counts) in self.seconds.iter().enumerate() {
            row(&(second + 1), counts, (duration - second as f64).min(1.0))?;
        }
        targets.iter().try_for_each(|(name, counts)| row(name, counts, duration))?;
        row(&"total", &self.total, duration)?;
        writeln!(f, "\n{:.0} decisions a second; latency {}", self.throughput(), self.latency)?;
        if self.total.degraded > 0 {
            writeln!(f, "{} decisions were degraded", self.total.degraded)?;
        }
        self.causes
            .iter()
            .try_for_each(|(cause, count)| writeln!(f, "error, {count} times: {cause}"))?;
        self.held.iter().try_for_each(|bound| writeln!(f, "held: {bound}"))?;
        self.broken.iter().try_for_each(|bound| writeln!(f, "broken: {bound}"))
    }
}
