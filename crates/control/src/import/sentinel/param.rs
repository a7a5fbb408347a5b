//! Parameter rules: a bucket for each value of one argument.

use std::collections::HashSet;

use sluicegate_core::Micros;
use sluicegate_core::rules::RuleBuilder;
use sluicegate_core::rules::yaml::Node;

use super::draft::{Draft, burst, limit_text, whole};
use super::record::{Record, Refusal, require};
use super::target::{self, Grade, not_negative};
use super::{Document, flow};
use crate::import::literal;

pub const QUEUE: i64 = 2;

/// How the count of the rule, and of each of its items, becomes a limit.
struct Sizes {
    factor: f64,
    period: Option<Micros>,
    /// What a token bucket holds beyond its count.
    extra: f64,
}

pub fn translate(record: &Record, document: &Document<'_>) -> Result<Draft, Refusal> {
    let index = record.whole("paramIdx")?;
    require(index.is_some(), "a `paramIdx`")?;
    // Clients never ask the token server about threads.
    if record.flag("clusterMode")? && target::grade(record)? == Grade::Rate {
        let (draft, sizes) = cluster(record, document)?;
        return with_items(draft, record, "param", &sizes);
    }
    of_argument(record, index.unwrap_or(0))
}

/// A rule with a bucket for each value of the argument at `index`.
pub fn of_argument(record: &Record, index: i64) -> Result<Draft, Refusal> {
    let attribute = if index == 0 { "param".to_owned() } else { format!("param.{index}") };
    let mut draft = local(record, &attribute)?;
    draft.remarks.push(format!("Pass argument {index} as the attribute `{attribute}`."));
    Ok(draft)
}

/// The period, the burst beyond the count, and the longest wait if the rule queues.
fn pacing(record: &Record) -> Result<(Micros, f64, Option<i64>), Refusal> {
    let period = target::duration(record, "durationInSec", 1, Micros::SECOND)?;
    let extra = not_negative(record, "burstCount", 0)? as f64;
    let max_wait_ms = not_negative(record, "maxQueueingTimeMs", 0)?;
    Ok((period, extra, (record.whole("controlBehavior")? == Some(QUEUE)).then_some(max_wait_ms)))
}

/// A rule with a bucket for each value of `attribute`.
pub fn local(record: &Record, attribute: &str) -> Result<Draft, Refusal> {
    let (count, (period, extra, queue)) = (target::count(record)?, pacing(record)?);
    let draft = target::local(record, "-param", vec![attribute.to_owned()])?
        .with(|rule| rule.matching(attribute, ["*"]));
    let (draft, period, extra) = match (target::grade(record)?, queue) {
        (Grade::Threads, _) => (draft.limit("concurrency", count, None), None, 0.0),
        (_, Some(max_wait_ms)) => (draft.queue(count, period, max_wait_ms), Some(period), 0.0),
        (_, None) => (draft.bucket(count, period, extra), Some(period), extra),
    };
    with_items(draft, record, attribute, &Sizes { factor: 1.0, period, extra })
}

fn cluster(record: &Record, document: &Document<'_>) -> Result<(Draft, Sizes), Refusal> {
    let (count, (period, extra, queue)) = (target::count(record)?, pacing(record)?);
    let window = target::cluster_window(record)?;
    let mut draft = target::cluster(record, document, "param_flow_id", "-param")?
        .with(|rule| rule.per(["param", "param_type"]));
    if queue.is_some() {
        draft =
            draft.noting("queueing is left out: Sentinel's client cannot wait on a parameter rule");
    }
    if period == Micros::SECOND && extra == 0.0 {
        let (mut draft, factor) = flow::sliding(draft, count, window);
        if window != Micros::SECOND {
            let limit = limit_text(count * window.as_secs_f64(), Some(window));
            draft = draft.noting(format_args!(
                "its `windowIntervalMs` makes {count}/s into {limit}, as on Sentinel's token server"
            ));
        }
        return Ok((draft, Sizes { factor, period: Some(window), extra }));
    }

    if period != Micros::SECOND {
        draft = draft.noting(format_args!(
            "its `durationInSec` makes it {}, {} times tighter than the {count}/s that Sentinel's token server enforced",
            limit_text(count, Some(period)),
            period.as_secs_f64(),
        ));
    }
    if window != Micros::SECOND {
        draft = draft.noting(format_args!(
            "its `windowIntervalMs` is left out: Sentinel's token server allowed a burst of about {}",
            whole(count * window.as_secs_f64()),
        ));
    }
    let (draft, factor) = draft.dividing(count);
    let draft = if extra == 0.0 {
        draft.limit("sliding-window", count * factor, Some(period))
    } else {
        draft
            .bucket(count * factor, period, extra * factor)
            .noting("its `burstCount` applies, which Sentinel's token server ignored")
    };
    Ok((draft, Sizes { factor, period: Some(period), extra: extra * factor }))
}

/// Adds an override for each value that has a count of its own.
fn with_items(
    mut draft: Draft,
    record: &Record,
    attribute: &str,
    sizes: &Sizes,
) -> Result<Draft, Refusal> {
    let is_cluster = draft.id.is_some();
    // Of two items for one value Sentinel keeps the last, and a rules file the first.
    let (mut overrides, mut seen) = (Vec::new(), HashSet::new());
    for (index, item) in record.records("paramFlowItemList")?.iter().enumerate().rev() {
        let mut note = |what: &str| draft.omissions.push(format!("item {} {what}", index + 1));
        let (Some((kind, value)), Some(count)) =
            (typed_value(item)?, item.whole("count")?.filter(|&count| count >= 0))
        else {
            note("is left out: its value or count is bad, so Sentinel skips it");
            continue;
        };
        let when = [(attribute, literal(&value))].into_iter();
        let when: Vec<_> =
            when.chain(is_cluster.then(|| ("param_type", kind.to_owned()))).collect();
        if is_cluster && kind == "char" {
            note("is left out: clients never send a char");
        } else if !seen.insert(when.clone()) {
            note("is left out: a later item has the same value");
        } else {
            let limit = if count == 0 { 0.0 } else { whole(count as f64 * sizes.factor).max(1.0) };
            if count == 0 {
                note("has a count of 0, so it blocks its value");
            }
            let when = when.into_iter().map(|(name, value)| (name, Node::of_text(value)));
            let fields = [
                ("when", Node::of_map(when)),
                ("limit", Node::of_text(limit_text(limit, sizes.period))),
            ];
            let burst = burst(limit, sizes.extra).map(|burst| ("burst", Node::of_text(burst)));
            overrides.push(Node::of_map(fields.into_iter().chain(burst)));
        }
    }
    Ok(draft.with(|rule| overrides.into_iter().rev().fold(rule, RuleBuilder::with_override)))
}

/// An item's `param_type` and `param`, as the Sentinel front end spells them.
fn typed_value(item: &Record) -> Result<Option<(&'static str, String)>, Refusal> {
    fn respell<T: std::str::FromStr + ToString>(text: &str) -> Option<String> {
        text.parse::<T>().ok().map(|value| value.to_string())
    }

    let Some(text) = item.text("object")? else { return Ok(None) };
    let (kind, value) = match item.text("classType")?.as_deref().unwrap_or_default() {
        "int" | "java.lang.Integer" => ("int", respell::<i32>(&text)),
        "long" | "java.lang.Long" => ("long", respell::<i64>(&text)),
        "short" | "java.lang.Short" => ("short", respell::<i16>(&text)),
        "byte" | "java.lang.Byte" => ("byte", respell::<i8>(&text)),
        "double" | "java.lang.Double" => ("double", respell::<f64>(text.trim())),
        "float" | "java.lang.Float" => ("float", respell::<f32>(text.trim())),
        "boolean" | "java.lang.Boolean" => {
            ("boolean", Some(text.eq_ignore_ascii_case("true").to_string()))
        }
        "char" => ("char", text.chars().next().map(String::from)),
        _ => ("string", Some(text)),
    };
    Ok(value.map(|value| (kind, value)))
}
