//! Degrade rules: circuit breakers.

use sluicegate_core::Micros;
use sluicegate_core::rules::units::Duration;

use super::draft::Draft;
use super::record::{Record, Refusal, require};
use super::target::{self, MILLISECOND, positive};

const SLOW_RATIO: i64 = 0;
const ERROR_RATIO: i64 = 1;
const ERROR_COUNT: i64 = 2;

/// What opens a breaker.
pub enum Trigger {
    SlowRatio {
        slow_call_ms: f64,
        ratio: f64,
    },
    ErrorRatio(f64),
    /// At least so many errors.
    ErrorCount(f64),
}

pub fn translate(record: &Record) -> Result<Draft, Refusal> {
    let count = target::count(record)?;
    let grade = record.whole("grade")?.unwrap_or(SLOW_RATIO);
    require(matches!(grade, SLOW_RATIO | ERROR_RATIO | ERROR_COUNT), "a `grade` from 0 to 2")?;
    let trigger = match grade {
        // Sentinel's breaker opens above the count.
        ERROR_COUNT => Trigger::ErrorCount(count.floor() + 1.0),
        ERROR_RATIO if count == 1.0 => {
            let cause = "an error ratio of 1 never opens Sentinel's breaker";
            return Err(Refusal::LeftOut(cause.to_owned()));
        }
        ERROR_RATIO => Trigger::ErrorRatio(count),
        _ => {
            let ratio = record.number("slowRatioThreshold")?.unwrap_or(1.0);
            Trigger::SlowRatio { slow_call_ms: count, ratio }
        }
    };
    let open_for = target::duration(record, "timeWindow", 0, Micros::SECOND)?;
    breaker(record, trigger, positive(record, "minRequestAmount", 5)?, open_for)
}

pub fn breaker(
    record: &Record,
    trigger: Trigger,
    min_calls: i64,
    open_for: Micros,
) -> Result<Draft, Refusal> {
    let mut draft = target::local(record, "-breaker", Vec::new())?;
    let mut settings = match trigger {
        Trigger::ErrorCount(count) => vec![("error_count", count.to_string())],
        Trigger::ErrorRatio(ratio) => vec![("error_ratio", percent(ratio)?)],
        Trigger::SlowRatio { slow_call_ms, ratio } => {
            let slow_call = Micros::from_millis(slow_call_ms.round() as u64);
            if slow_call == Micros::ZERO {
                draft = draft.noting("its time for a slow call is 0 or missing, so every call is slow and it blocks nearly everything");
            }
            let slow_call = Duration(slow_call.max(Micros(1)));
            vec![("slow_call", slow_call.to_string()), ("slow_ratio", percent(ratio)?)]
        }
    };
    let window = target::duration(record, "statIntervalMs", 1000, MILLISECOND)?;
    settings.extend([
        ("min_calls", min_calls.to_string()),
        ("window", Duration(window).to_string()),
        ("open_for", Duration(open_for).to_string()),
    ]);
    Ok(draft.with(|rule| rule.section("breaker", settings)))
}

/// A ratio of 0 opens Sentinel's breaker on the first bad call, as the least share does here.
fn percent(ratio: f64) -> Result<String, Refusal> {
    require((0.0..=1.0).contains(&ratio), "a ratio from 0 to 1")?;
    Ok(format!("{}%", (ratio * 1e6).round().max(1.0) / 1e4))
}
