//! Degrade rules: circuit breakers.

use super::Draft;
use super::record::{Record, Refusal, require};
use super::target::{self, positive};
use sluicegate_core::Micros;
use sluicegate_core::rules::units::Duration;

const SLOW_RATIO: i64 = 0;
const ERROR_RATIO: i64 = 1;
const ERROR_COUNT: i64 = 2;

pub fn translate(record: &Record) -> Result<Draft, Refusal> {
    let draft = target::local(record, "-breaker", Vec::new())?;
    let count = target::count(record)?;
    let grade = record.whole("grade")?.unwrap_or(SLOW_RATIO);
    require(matches!(grade, SLOW_RATIO | ERROR_RATIO | ERROR_COUNT), "a `grade` from 0 to 2")?;
    let left_out = |cause: &str| Err(Refusal::LeftOut(cause.to_owned()));
    let mut settings = match grade {
        ERROR_COUNT => {
            return left_out(
                "a breaker judges the share of errors, not their number; use `error_ratio`",
            );
        }
        ERROR_RATIO if count == 1.0 => {
            return left_out("an error ratio of 1 never opens Sentinel's breaker");
        }
        ERROR_RATIO => vec![("error_ratio", percent(count)?)],
        _ => {
            let slow_call = Micros::from_millis(count.round() as u64).max(Micros(1));
            let ratio = percent(record.number("slowRatioThreshold")?.unwrap_or(1.0))?;
            vec![("slow_call", Duration(slow_call).to_string()), ("slow_ratio", ratio)]
        }
    };
    let window = Micros::from_millis(positive(record, "statIntervalMs", 1000)?.unsigned_abs());
    settings.extend([
        ("min_calls", positive(record, "minRequestAmount", 5)?.to_string()),
        ("window", Duration(window).to_string()),
        ("open_for", format!("{}s", positive(record, "timeWindow", 0)?)),
    ]);
    Ok(draft.with(|rule| rule.section("breaker", settings)))
}

/// A ratio of 0 opens Sentinel's breaker on the first bad call, as the least share does here.
fn percent(ratio: f64) -> Result<String, Refusal> {
    require((0.0..=1.0).contains(&ratio), "a ratio from 0 to 1")?;
    Ok(format!("{}%", (ratio * 1e6).round().max(1.0) / 1e4))
}
