//! Parameter rules: a bucket for each value of one argument.

use std::collections::HashSet;

use super::record::{Record, Refusal, require};
use super::target::{self, Grade, positive};
use super::{Document, Draft};
use crate::import::literal;
use sluicegate_core::Micros;
use sluicegate_core::rules::RuleBuilder;
use sluicegate_core::rules::units::Duration;
use sluicegate_core::rules::yaml::Node;

const QUEUE: i64 = 2;

pub fn translate(record: &Record, document: &Document<'_>) -> Result<Draft, Refusal> {
    let (count, grade) = (target::count(record)?.floor(), target::grade(record)?);
    let index = record.whole("paramIdx")?;
    require(index.is_some(), "a `paramIdx`")?;
    let index = index.unwrap_or(0);
    let period = Duration(Micros::from_secs(positive(record, "durationInSec", 1)?.unsigned_abs()))
        .as_period();
    let (extra, max_wait_ms) =
        (record.whole("burstCount")?.unwrap_or(0), record.whole("maxQueueingTimeMs")?.unwrap_or(0));
    require(
        extra >= 0 && max_wait_ms >= 0,
        "a `burstCount` and a `maxQueueingTimeMs` of 0 or more",
    )?;
    let queues = record.whole("controlBehavior")? == Some(QUEUE);

    // Clients never ask the token server about threads.
    let is_cluster = record.flag("clusterMode")? && grade == Grade::Rate;
    let attribute =
        if is_cluster || index == 0 { "param".to_owned() } else { format!("param.{index}") };
    let mut draft = if is_cluster {
        target::cluster(record, document, "param_flow_id", "-param")?
            .with(|rule| rule.per(["param", "param_type"]))
    } else {
        let mut draft = target::local(record, "-param", vec![attribute.clone()])?;
        draft.remarks.push(format!("Pass argument {index} as the attribute `{attribute}`."));
        draft.with(|rule| rule.matching(&attribute, ["*"]))
    };
    if queues && is_cluster {
        draft.omissions.push(
            "queueing is left out: Sentinel's client cannot wait on a parameter rule".to_owned(),
        );
    }

    let algorithm = match grade {
        Grade::Threads => "concurrency",
        Grade::Rate if queues && !is_cluster => "leaky-bucket",
        Grade::Rate if is_cluster && extra == 0 => "sliding-window",
        Grade::Rate => "token-bucket",
    };
    let sizes = |count: f64| {
        let limit =
            if grade == Grade::Threads { count.to_string() } else { format!("{count}/{period}") };
        let has_burst = algorithm == "token-bucket" && extra > 0 && count > 0.0;
        [("limit", limit)]
            .into_iter()
            .chain(has_burst.then(|| ("burst", (count + extra as f64).to_string())))
    };
    draft = draft.with(|rule| {
        let rule = sizes(count)
            .fold(rule.algorithm(algorithm), |rule, (field, value)| rule.set(field, value));
        if algorithm == "leaky-bucket" {
            rule.set("max_wait", format!("{max_wait_ms}ms"))
        } else {
            rule
        }
    });

    // Of two items for one value Sentinel keeps the last, and a rules file the first.
    let (mut overrides, mut seen) = (Vec::new(), HashSet::new());
    for (index, item) in record.records("paramFlowItemList")?.iter().enumerate().rev() {
        let number = index + 1;
        match (typed_value(item)?, item.whole("count")?.filter(|&count| count >= 0)) {
            (Some(("char", _)), _) if is_cluster => {
                draft
                    .omissions
                    .push(format!("item {number} is left out: clients never send a char"));
            }
            (Some((kind, value)), Some(count)) => {
                let when = [(attribute.as_str(), literal(&value))].into_iter();
                let when: Vec<_> =
                    when.chain(is_cluster.then(|| ("param_type", kind.to_owned()))).collect();
                if !seen.insert(when.clone()) {
                    draft.omissions.push(format!(
                        "item {number} is left out: a later item has the same value"
                    ));
                    continue;
                }
                let when = Node::of_map(
                    when.into_iter().map(|(name, value)| (name, Node::of_text(value))),
                );
                let sizes = sizes(count as f64).map(|(field, value)| (field, Node::of_text(value)));
                overrides.push(Node::of_map([("when", when)].into_iter().chain(sizes)));
            }
            _ => draft.omissions.push(format!(
                "item {number} is left out: its value or count is bad, so Sentinel skips it"
            )),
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
