//! The rules of Sentinel for Go, which has other names for its fields and no cluster mode.

use serde_json::{Value, json};
use sluicegate_core::Micros;

use super::degrade::{self, Trigger};
use super::draft::Draft;
use super::record::{Record, Refusal, require};
use super::target::{self, MILLISECOND, not_negative, positive};
use super::{flow, param};

const THROTTLING: i64 = 1;
const WARM_UP: i64 = 1;
const MEMORY_ADAPTIVE: i64 = 2;
const ASSOCIATED: i64 = 1;

const BREAKER_FIELDS: &[&str] =
    &["retryTimeoutMs", "maxAllowedRtMs", "minRequestAmount", "statIntervalMs"];
const HOTSPOT_FIELDS: &[&str] = &["paramIndex", "paramKey", "durationInSec", "specificItems"];

pub fn is_one(record: &Record) -> bool {
    const FIELDS: &[&str] = &[
        "threshold",
        "tokenCalculateStrategy",
        "statIntervalInMs",
        "metricType",
        "retryTimeoutMs",
        "paramIndex",
    ];
    record.has_any(FIELDS) && !record.has_any(&["count"])
}

pub fn translate(record: &Record) -> Result<Draft, Refusal> {
    let threshold = record.number("threshold")?.unwrap_or(0.0);
    require(threshold >= 0.0, "a `threshold` of 0 or more")?;
    let threshold = threshold.abs();
    if record.has_any(BREAKER_FIELDS) {
        breaker(record, threshold)
    } else if record.has_any(HOTSPOT_FIELDS) {
        hotspot(record, threshold)
    } else if record.has_any(&["metricType"]) {
        require(
            record.whole("metricType")? == Some(0),
            "a `metricType` of 0, or a `durationInSec`",
        )?;
        Ok(target::local(record, "", Vec::new())?.limit("concurrency", threshold, None))
    } else {
        flow(record, threshold)
    }
}

/// A field in which 0, Go's value for one that is absent, means the default.
fn or_default(record: &Record, field: &str, default: i64) -> Result<i64, Refusal> {
    Ok(Some(not_negative(record, field, 0)?).filter(|&number| number > 0).unwrap_or(default))
}

/// The threshold is for the whole interval, unlike Java's count.
fn flow(record: &Record, threshold: f64) -> Result<Draft, Refusal> {
    let strategy = not_negative(record, "tokenCalculateStrategy", 0)?;
    if record.whole("relationStrategy")? == Some(ASSOCIATED) {
        return Err(flow::related());
    } else if strategy == MEMORY_ADAPTIVE {
        return Err(Refusal::LeftOut(
            "its limit follows the memory of the process; see `adaptive`".to_owned(),
        ));
    }
    let period = Micros::from_millis(or_default(record, "statIntervalInMs", 1000)?.unsigned_abs());
    let draft = target::local(record, "", Vec::new())?;
    let draft = if record.whole("controlBehavior")? == Some(THROTTLING) {
        draft.queue(threshold, period, not_negative(record, "maxQueueingTimeMs", 0)?)
    } else {
        draft.limit("sliding-window", threshold, Some(period))
    };
    if strategy != WARM_UP {
        return Ok(draft);
    }
    let cold_factor = or_default(record, "warmUpColdFactor", flow::COLD_FACTOR)?;
    Ok(draft.warm_up(positive(record, "warmUpPeriodSec", 0)?, cold_factor))
}

fn breaker(record: &Record, threshold: f64) -> Result<Draft, Refusal> {
    let strategy = not_negative(record, "strategy", 0)?;
    require(strategy <= 2, "a `strategy` from 0 to 2")?;
    let trigger = match strategy {
        0 => Trigger::SlowRatio {
            slow_call_ms: not_negative(record, "maxAllowedRtMs", 0)? as f64,
            ratio: threshold,
        },
        1 => Trigger::ErrorRatio(threshold),
        _ => Trigger::ErrorCount(threshold.floor().max(1.0)),
    };
    let open_for = target::duration(record, "retryTimeoutMs", 0, MILLISECOND)?;
    degrade::breaker(record, trigger, or_default(record, "minRequestAmount", 1)?, open_for)
}

/// A hotspot rule is Java's parameter rule under other names.
fn hotspot(record: &Record, threshold: f64) -> Result<Draft, Refusal> {
    let item = |item: Record| {
        let class =
            ["int", "", "boolean", "double"].get(not_negative(&item, "valKind", 0)? as usize);
        Ok(
            json!({ "classType": class, "object": item.text("valStr")?, "count": item.whole("threshold")?.unwrap_or(0) }),
        )
    };
    let items = record.records("specificItems")?.into_iter().map(item);
    let queues = record.whole("controlBehavior")? == Some(THROTTLING);
    let java = record.replacing([
        ("count", json!(threshold)),
        ("grade", json!(record.whole("metricType")?.unwrap_or(0))),
        ("durationInSec", json!(or_default(record, "durationInSec", 1)?)),
        ("controlBehavior", json!(if queues { param::QUEUE } else { 0 })),
        ("paramFlowItemList", items.collect::<Result<Value, Refusal>>()?),
    ]);
    match record.name("paramKey")? {
        Some(key) => param::local(&java, &key),
        None => param::of_argument(&java, record.whole("paramIndex")?.unwrap_or(0)),
    }
}
