//! The sections of a rule that protect its backend.

use super::grammar::{ADAPTIVE, ANOMALY, BREAKER, WARM_UP};
use super::section::Section;
use crate::protect::{Adaptive, Anomaly, Breaker};
use crate::rules::yaml::Node;
use crate::rules::{RulesError, Warming, units};
use crate::{Micros, Quota};

pub fn warm_up(node: &Node) -> Result<Option<Warming>, RulesError> {
    let Some(section) = Section::switch(node, WARM_UP)? else { return Ok(None) };
    let cold_factor = section.parse("cold_factor", units::factor)?.unwrap_or(3.0);
    Ok(Some(Warming {
        period: section.parse("period", units::positive_duration)?.unwrap_or(Micros::from_secs(30)),
        cold_factor_permille: (cold_factor * 1000.0).round() as u32,
    }))
}

/// A breaker watches what it names, slow calls or errors, and both if it names neither.
pub fn breaker(node: &Node) -> Result<Option<Breaker>, RulesError> {
    let Some(section) = Section::switch(node, BREAKER)? else { return Ok(None) };
    let slow_call = section.parse("slow_call", units::positive_duration)?;
    let slow_ratio = section.parse("slow_ratio", units::share)?;
    let error_ratio = section.parse("error_ratio", units::share)?;
    let count = |text: &str| units::whole(text, 1..=u32::MAX.into()).map(|count| count as u32);
    let error_count = section.parse("error_count", count)?;
    let names_errors = error_ratio.is_some() || error_count.is_some();
    let names_slow = slow_call.is_some() || slow_ratio.is_some();
    Ok(Some(Breaker {
        slow_call: (names_slow || !names_errors)
            .then(|| slow_call.unwrap_or(Micros::from_millis(100))),
        slow_ratio: slow_ratio.unwrap_or(0.5),
        error_ratio: error_ratio.or((!names_slow && !names_errors).then_some(0.5)),
        error_count,
        min_calls: section.parse("min_calls", count)?.unwrap_or(5),
        window: section.parse("window", units::positive_duration)?.unwrap_or(Micros::SECOND),
        open_for: section
            .parse("open_for", units::positive_duration)?
            .unwrap_or(Micros::from_secs(10)),
    }))
}

pub fn adaptive(node: &Node, quota: &Quota) -> Result<Adaptive, RulesError> {
    let section = Section::new(node, ADAPTIVE)?;
    let min = section.require("min", |node| node.parse(units::rate))?;
    let max = section.require("max", |node| node.parse(units::rate))?;
    if min.is_faster_than(max) {
        return Err(section.error("min", format_args!("{min} is above `max`, {max}")));
    }
    match quota.rate() {
        Some(limit) if min.is_faster_than(limit) || limit.is_faster_than(max) => {
            return Err(node
                .place
                .error(format_args!("the rule's limit, {limit}, must be from {min} to {max}")));
        }
        None if *quota != Quota::Blocked => {
            return Err(node.place.error("needs a `limit` such as 5000/s to start from"));
        }
        _ => {}
    }
    Ok(Adaptive {
        min,
        max,
        target_latency: section
            .parse("target_latency", units::positive_duration)?
            .unwrap_or(Micros::from_millis(100)),
        target_load: section.parse("target_load", units::share)?.unwrap_or(0.8),
    })
}

pub fn anomaly(node: &Node) -> Result<Option<Anomaly>, RulesError> {
    let Some(section) = Section::switch(node, ANOMALY)? else { return Ok(None) };
    Ok(Some(Anomaly {
        factor: section.parse("factor", units::factor)?.unwrap_or(10.0),
        history: section
            .parse("history", units::positive_duration)?
            .unwrap_or(Micros::from_secs(300)),
        mode: section.word("mode")?.unwrap_or_default(),
    }))
}
