//! Flow rules.

use sluicegate_core::Micros;

use super::Document;
use super::draft::Draft;
use super::record::{Record, Refusal, require};
use super::target::{self, Grade, positive};
use crate::import::literal;

/// Sentinel's default, which only a property of the JVM changes.
pub const COLD_FACTOR: i64 = 3;

const WARM_UP: i64 = 1;
const QUEUE: i64 = 2;
const WARM_UP_AND_QUEUE: i64 = 3;

const STRATEGY_RELATED: i64 = 1;
const STRATEGY_CHAIN: i64 = 2;

pub fn translate(record: &Record, document: &Document<'_>) -> Result<Draft, Refusal> {
    let (count, grade) = (target::count(record)?, target::grade(record)?);
    let is_cluster = record.flag("clusterMode")?;
    let (mut draft, window) = if is_cluster {
        let strategy = record.record("clusterConfig")?.whole("strategy")?;
        require(strategy.unwrap_or(0) == 0, "a cluster `strategy` of 0")?;
        let window = target::cluster_window(record)?;
        (target::cluster(record, document, "flow_id", "")?, window)
    } else {
        (local(record, document)?, Micros::SECOND)
    };

    let behavior =
        if grade == Grade::Rate { record.whole("controlBehavior")?.unwrap_or(0) } else { 0 };
    if grade == Grade::Threads && !is_cluster {
        return Ok(draft.limit("concurrency", count, None));
    } else if grade == Grade::Threads {
        draft = draft.noting(
            "its thread count is a rate here, as on Sentinel's token server: clients never report a call's end",
        );
    }
    let queues = matches!(behavior, QUEUE | WARM_UP_AND_QUEUE);
    draft = if queues {
        draft.queue(count, Micros::SECOND, positive(record, "maxQueueingTimeMs", 500)?)
    } else {
        sliding(draft, count, window).0
    };
    if queues && is_cluster {
        draft = draft.noting(
            "it queues across the cluster, so a burst is tighter than on Sentinel's token server, which ignored `controlBehavior`",
        );
    }
    if matches!(behavior, WARM_UP | WARM_UP_AND_QUEUE) {
        draft = draft.warm_up(positive(record, "warmUpPeriodSec", 10)?, COLD_FACTOR);
        if is_cluster {
            draft = draft.noting(format_args!(
                "its warm-up starts {COLD_FACTOR} times tighter than on Sentinel's token server, which ignored `controlBehavior`"
            ));
        }
    }
    Ok(draft)
}

/// A window as the token server keeps it: `count` is for each second, whatever the `window`, and a
/// total below 1 admits nothing. Also gives the factor from such a count to the rule's limit.
pub fn sliding(draft: Draft, count: f64, window: Micros) -> (Draft, f64) {
    let (draft, divisor) = draft.dividing(count * window.as_secs_f64());
    let factor = window.as_secs_f64() * divisor;
    let limit = if count == 0.0 || count < 1.0 && !draft.is_per_client {
        count
    } else {
        (count * factor).max(1.0)
    };
    (draft.limit("sliding-window", limit, Some(window)), factor)
}

/// In cluster mode Sentinel judges neither caller nor chain.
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
        Some(STRATEGY_RELATED) => Err(related()),
        Some(STRATEGY_CHAIN) => {
            let context = record.name("refResource")?;
            require(context.is_some(), "a `refResource`")?;
            Ok(draft.with(|rule| rule.matching("context", context.as_deref().map(literal))))
        }
        _ => Ok(draft),
    }
}

pub fn related() -> Refusal {
    Refusal::LeftOut("it limits one resource by the traffic of another".to_owned())
}
