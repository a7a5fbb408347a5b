//! Authority rules: callers that may, or may not, use a resource.

use super::draft::Draft;
use super::record::{Record, Refusal, require};
use super::target;
use crate::import::literal;

const ALLOW: i64 = 0;
const DENY: i64 = 1;

/// A flow rule that has lost its count has the same fields, but seldom names a caller.
pub fn is_one(record: &Record) -> bool {
    let callers = record.name("limitApp").ok().flatten();
    callers.is_some_and(|callers| !matches!(callers.as_str(), "default" | "other"))
        && !record.has_any(&["count", "grade", "controlBehavior"])
}

pub fn translate(record: &Record) -> Result<Draft, Refusal> {
    let strategy = record.whole("strategy")?.unwrap_or(ALLOW);
    require(matches!(strategy, ALLOW | DENY), "a `strategy` of 0 or 1")?;
    let callers = record.name("limitApp")?.unwrap_or_default();
    // Sentinel does not trim the names.
    let callers = callers.split(',').filter(|caller| !caller.is_empty()).map(literal);
    let draft =
        target::local(record, "-authority", Vec::new())?.with(|rule| rule.set("limit", "0/s"));
    Ok(if strategy == DENY {
        draft
            .with(|rule| rule.matching("origin", callers))
            .noting("an authority rule: it blocks each `origin` that it lists")
    } else {
        draft
            .with(|rule| rule.matching("origin", ["*"]).unless("origin", callers))
            .noting("an authority rule: it blocks each `origin` that it does not list, and as in Sentinel a request without one passes")
    })
}
