//! Flow rules.

use super::record::{Record, Refusal, require};
use super::target::{self, Grade, positive};
use super::{Document, Draft};
use crate::import::literal;
use sluicegate_core::Micros;
use sluicegate_core::rules::units::Duration;

const WARM_UP: i64 = 1;
const QUEUE: i64 = 2;
const WARM_UP_AND_QUEUE: i64 = 3;

const STRATEGY_RELATED: i64 = 1;
const STRATEGY_CHAIN: i64 = 2;

pub fn translate(record: &Record, document: &Document<'_>) -> Result<Draft, Refusal> {
    let (count, grade) = (target::count(record)?, target::grade(record)?);
    let is_cluster = record.flag("clusterMode")?;
    let mut window_ms = 1000;
    let mut draft = if is_cluster {
        let config = record.record("clusterConfig")?;
        require(config.whole("strategy")?.unwrap_or(0) == 0, "a cluster `strategy` of 0")?;
        window_ms = positive(&config, "windowIntervalMs", 1000)?;
        require(
            window_ms % positive(&config, "sampleCount", 10)? == 0,
            "a window that `sampleCount` divides",
        )?;
        target::cluster(record, document, "flow_id", "")?
    } else {
        local(record, document)?
    };

    let behavior =
        if grade == Grade::Rate { record.whole("controlBehavior")?.unwrap_or(0) } else { 0 };
    if grade == Grade::Threads && !is_cluster {
        return Ok(draft.with(|rule| rule.algorithm("concurrency").set("limit", count.floor())));
    } else if grade == Grade::Threads {
        let cause = "its thread count is a rate here, as on Sentinel's token server: clients never report a call's end";
        draft.omissions.push(cause.to_owned());
    }
    let draft = if matches!(behavior, QUEUE | WARM_UP_AND_QUEUE) {
        let max_wait = format!("{}ms", positive(record, "maxQueueingTimeMs", 500)?);
        draft.with(|rule| {
            rule.algorithm("leaky-bucket")
                .set("limit", format!("{count}/s"))
                .set("max_wait", max_wait)
        })
    } else {
        window(draft, count, window_ms)
    };
    if matches!(behavior, WARM_UP | WARM_UP_AND_QUEUE) {
        let period = format!("{}s", positive(record, "warmUpPeriodSec", 10)?);
        return Ok(draft.with(|rule| {
            rule.section("warm_up", [("period", period.as_str()), ("cold_factor", "3")])
        }));
    }
    Ok(draft)
}

/// `count` is for each second, whatever the window, and below 1 it admits nothing.
fn window(mut draft: Draft, count: f64, window_ms: i64) -> Draft {
    // The nudge keeps a product such as 1.1 × 10 s from landing just under a whole number.
    let exact = count * window_ms as f64 / 1000.0;
    let limit = if count < 1.0 { 0.0 } else { (exact + 1e-9).floor().max(1.0) };
    let limit_text =
        format!("{limit}/{}", Duration(Micros::from_millis(window_ms.unsigned_abs())).as_period());
    if (limit - exact).abs() > 1e-6 {
        draft.omissions.push(format!(
            "its count of {count} becomes {limit_text}, since a window admits whole requests"
        ));
    }
    draft.with(|rule| rule.algorithm("sliding-window").set("limit", limit_text))
}

/// In cluster mode the client judges callers and chains before it asks.
fn local(record: &Record, document: &Document<'_>) -> Result<Draft, Refusal> {
    let draft = match record.name("limitApp")?.as_deref() {
        None | Some("default") => target::local(record, "", Vec::new())?,
        Some("other") => {
            let named =
                record.name("resource")?.and_then(|resource| document.callers.get(&resource));
            target::local(record, "-other", vec!["origin".to_owned()])?.with(|rule| {
                let rule = rule.matching("origin", ["*"]);
                named.into_iter().fold(rule, |rule, named| {
                    rule.unless("origin", named.iter().map(|name| literal(name)))
                })
            })
        }
        Some(caller) => target::local(record, &format!("-{caller}"), Vec::new())?
            .with(|rule| rule.matching("origin", [literal(caller)])),
    };
    match record.whole("strategy")? {
        Some(STRATEGY_RELATED) => {
            Err(Refusal::LeftOut("it limits one resource by the traffic of another".to_owned()))
        }
        Some(STRATEGY_CHAIN) => {
            let context = record.name("refResource")?;
            require(context.is_some(), "a `refResource`")?;
            Ok(draft.with(|rule| rule.matching("context", context.as_deref().map(literal))))
        }
        _ => Ok(draft),
    }
}
