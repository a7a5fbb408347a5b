//! What every kind of rule has: the requests it is about, and its count.

use super::Document;
use super::draft::Draft;
use super::record::{Record, Refusal, require};
use crate::import::literal;
use sluicegate_core::Micros;
use sluicegate_core::rules::RuleBuilder;

pub const MILLISECOND: Micros = Micros::from_millis(1);

/// `thresholdType` for one count across the cluster. Any other value means a count for each client.
const THRESHOLD_GLOBAL: i64 = 1;

/// `grade` of a flow or parameter rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grade {
    Threads,
    Rate,
}

pub fn grade(record: &Record) -> Result<Grade, Refusal> {
    let grade = record.whole("grade")?.unwrap_or(1);
    require(matches!(grade, 0 | 1), "a `grade` of 0 or 1")?;
    Ok(if grade == 0 { Grade::Threads } else { Grade::Rate })
}

pub fn count(record: &Record) -> Result<f64, Refusal> {
    let count = record.number("count")?.unwrap_or(0.0);
    require(count >= 0.0, "a `count` of 0 or more")?;
    Ok(count.abs())
}

pub fn positive(record: &Record, field: &str, default: i64) -> Result<i64, Refusal> {
    let number = record.whole(field)?.unwrap_or(default);
    require(number > 0, &format!("a `{field}` above 0"))?;
    Ok(number)
}

/// A length of time above 0, counted in `unit`s.
pub fn duration(
    record: &Record,
    field: &str,
    default: i64,
    unit: Micros,
) -> Result<Micros, Refusal> {
    Ok(Micros(positive(record, field, default)?.unsigned_abs().saturating_mul(unit.0)))
}

pub fn not_negative(record: &Record, field: &str, default: i64) -> Result<i64, Refusal> {
    let number = record.whole(field)?.unwrap_or(default);
    require(number >= 0, &format!("a `{field}` of 0 or more"))?;
    Ok(number)
}

/// The window of a rule in cluster mode.
pub fn cluster_window(record: &Record) -> Result<Micros, Refusal> {
    let config = record.record("clusterConfig")?;
    let divides =
        positive(&config, "windowIntervalMs", 1000)? % positive(&config, "sampleCount", 10)? == 0;
    require(divides, "a window that `sampleCount` divides")?;
    duration(&config, "windowIntervalMs", 1000, MILLISECOND)
}

pub fn resource(record: &Record) -> Result<String, Refusal> {
    let resource = record.name("resource")?;
    require(resource.is_some(), "a `resource`")?;
    Ok(resource.unwrap_or_default())
}

/// A rule that each process enforces alone, with a bucket for each combination of `per`.
pub fn local(record: &Record, suffix: &str, mut per: Vec<String>) -> Result<Draft, Refusal> {
    let resource = resource(record)?;
    let pattern = if record.flag("regex")? {
        per.push("resource".to_owned());
        wildcards(&resource).ok_or_else(beyond_wildcards)?
    } else {
        literal(&resource)
    };
    let rule = RuleBuilder::named("").matching("resource", [pattern]).set("scope", "node");
    Ok(Draft::new(format!("{resource}{suffix}"), if per.is_empty() { rule } else { rule.per(per) }))
}

/// A rule that clients ask for by its flow id, which arrives as `attribute`.
pub fn cluster(
    record: &Record,
    document: &Document<'_>,
    attribute: &'static str,
    suffix: &str,
) -> Result<Draft, Refusal> {
    let config = record.record("clusterConfig")?;
    let id = positive(&config, "flowId", 0)?;
    require(!record.flag("regex")?, "no `regex` in cluster mode")?;
    let name = format!("{}{suffix}-{id}", resource(record)?);
    let mut draft = Draft {
        id: Some((attribute, id)),
        ..Draft::new(name, RuleBuilder::named("").matching(attribute, [id]))
    };
    if config.whole("thresholdType")? == Some(THRESHOLD_GLOBAL) {
        return Ok(draft);
    }
    draft.is_per_client = true;
    let namespace = document.namespace.map(str::to_owned).or(record.name("app")?);
    let namespace = namespace.or(document.app.map(str::to_owned));
    if namespace.is_none() {
        let cause = "no namespace is given, so its count is multiplied by all connected clients; set `per_client`";
        draft.omissions.push(cause.to_owned());
    }
    Ok(draft.with(|rule| rule.set("per_client", namespace.as_deref().unwrap_or("*"))))
}

pub fn beyond_wildcards() -> Refusal {
    Refusal::LeftOut(
        "its regular expression is more than text and `.*`; write it as * patterns".to_owned(),
    )
}

/// The `*` pattern for a regular expression made of plain text and `.*`.
pub fn wildcards(expression: &str) -> Option<String> {
    let expression = expression.strip_prefix('^').unwrap_or(expression);
    let (mut pattern, mut chars) = (String::new(), expression.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '.' if chars.next_if_eq(&'*').is_some() => pattern.push('*'),
            '$' if chars.peek().is_none() => {}
            '\\' => {
                pattern += &literal(
                    &chars.next().filter(|&c| c.is_ascii_punctuation() && c != '\\')?.to_string(),
                )
            }
            _ if ".^$*+?()[]{}|".contains(c) => return None,
            _ => pattern.push(c),
        }
    }
    Some(pattern)
}
