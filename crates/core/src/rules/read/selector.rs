//! The fields of a rule that look at a request.

use super::grammar::{FAIR, OVERRIDE, WEIGHT};
use super::schedule::schedule;
use super::section::{Section, checked_name};
use super::shape::Shape;
use crate::rules::error::{Quoted, RulesError};
use crate::rules::matching::{Condition, Indexed, Names, Pattern, Test};
use crate::rules::selector::{Allowance, Flows, Override, Selector, Weight};
use crate::rules::units::{self, Limit};
use crate::rules::yaml::{Entry, Node};
use crate::rules::{Fair, Rule};
use crate::{FleetSecret, RuleName};

/// Naming one of these outside `per`, an override is about a part of a key's requests, and not about
/// the key's tier.
const ROUTE_ATTRIBUTES: [&str; 4] = ["path", "method", "host", "api"];
/// Every node reports its demand for each.
const PRIORITIES_MAX: usize = 15;
const WEIGHT_MAX: u64 = 1_000_000;

/// Also sets the rule's `fair`.
pub(super) fn selector(
    section: Section<'_>,
    rule: &mut Rule,
    shape: Option<Shape>,
    names: &mut Names,
) -> Result<Selector, RulesError> {
    let matches = section.read("match", |node| condition(node, names))?.unwrap_or_default();
    let unless = section.read("unless", |node| {
        // An empty condition would fit every request; as an `unless` it leaves none out.
        let conditions = node.one_or_many().iter().map(|node| condition(node, names));
        conditions
            .filter(|read| !read.as_ref().is_ok_and(|condition| condition.0.is_empty()))
            .collect()
    })?;
    let per = rule.per.iter().map(|name| names.add(name)).collect();
    let overrides = match &shape {
        Some(shape) => section.read("overrides", |node| {
            node.list()?.iter().map(|node| one_override(node, rule, shape, names)).collect()
        })?,
        None => None,
    };
    let flows = flows(section, rule, names)?;
    let (unless, overrides) = (unless.unwrap_or_default(), overrides.unwrap_or_default());
    Ok(Selector::new(rule, shape, matches, unless, per, overrides, flows))
}

fn one_override(
    node: &Node,
    rule: &Rule,
    shape: &Shape,
    names: &mut Names,
) -> Result<Override, RulesError> {
    let section = Section::new(node, OVERRIDE)?;
    if !["when", "from", "until", "during"].iter().any(|field| section.has(field)) {
        return Err(node
            .place
            .error("`when` is missing. An override needs `when`, `from`, `until` or `during`."));
    }
    let when = section.read("when", |node| condition(node, names))?.unwrap_or_default();
    let limit = section.require("limit", |node| node.parse(Limit::parse))?;
    let is_route =
        |name: &str| ROUTE_ATTRIBUTES.contains(&name) && !rule.per.iter().any(|own| own == name);
    let route = when
        .attributes(names)
        .any(is_route)
        .then(|| (FleetSecret::default().digest(&when.identity(names)).0 >> u64::BITS) as u64);
    let allowance = Allowance::new(
        shape.read_quota(section, &limit)?,
        shape.bucket(RuleName::new(&rule.name), &limit, route),
    );
    Ok(Override { when, schedule: schedule(section, shape.zone)?, allowance, place: node.place })
}

fn flows(
    section: Section<'_>,
    rule: &mut Rule,
    names: &mut Names,
) -> Result<Option<Flows>, RulesError> {
    let priorities = section.read("priorities", |node| priorities(node, names))?;
    let fair = section.read("fair", |node| fair(node, rule, names))?;
    if priorities.is_none() && fair.is_none() {
        return Ok(None);
    }
    let (priorities, (fair, weights)) = (priorities.unwrap_or_default(), fair.unzip());
    rule.fair = fair;
    Ok(Some(Flows {
        priorities: Indexed::new(priorities),
        per: rule.fair.iter().flat_map(|fair| &fair.per).map(|name| names.add(name)).collect(),
        weights: Indexed::new(weights.unwrap_or_default()),
    }))
}

fn priorities(node: &Node, names: &mut Names) -> Result<Vec<Condition>, RulesError> {
    let levels = node.one_or_many();
    if !(1..=PRIORITIES_MAX).contains(&levels.len()) {
        return Err(node.place.error(format_args!("needs 1 to {PRIORITIES_MAX} conditions")));
    }
    levels.iter().map(|node| condition(node, names)).collect()
}

fn fair(node: &Node, rule: &Rule, names: &mut Names) -> Result<(Fair, Vec<Weight>), RulesError> {
    let section = Section::new(node, FAIR)?;
    let per = section.require("per", per)?;
    if per.iter().all(|name| rule.per.contains(name)) {
        return Err(section.error(
            "per",
            "needs an attribute that is not in the rule's `per`, to tell apart those who share a bucket",
        ));
    }
    let mut weight = |node| {
        let section = Section::new(node, WEIGHT)?;
        let number = |node: &Node| node.parse(|text| units::whole(text, 1..=WEIGHT_MAX));
        Ok(Weight {
            when: section.require("when", |node| condition(node, names))?,
            weight: section.require("weight", number)? as u32,
        })
    };
    let weights = section.read("weights", |node| node.list()?.iter().map(&mut weight).collect())?;
    Ok((Fair { per }, weights.unwrap_or_default()))
}

fn condition(node: &Node, names: &mut Names) -> Result<Condition, RulesError> {
    let test = |entry: &Entry| {
        let attribute =
            names.add(&checked_name(&entry.name).map_err(|cause| entry.place.error(cause))?);
        let patterns = entry
            .node
            .one_or_many()
            .iter()
            .map(|value| value.parse(|text| Pattern::parse(attribute, text, names.secret)));
        match patterns.collect::<Result<Vec<_>, _>>() {
            Ok(patterns) if patterns.is_empty() => {
                Err(entry.node.place.error("an empty list fits nothing"))
            }
            read => read.map(Test::new),
        }
        .map_err(|error| error.within(&entry.name))
    };
    node.map()?.iter().map(test).collect::<Result<_, _>>().map(Condition)
}

pub(super) fn per(node: &Node) -> Result<Vec<String>, RulesError> {
    if node.text().is_ok_and(|text| text.contains(',')) {
        return Err(node
            .place
            .error("write several attributes as a list, such as [merchant, api]"));
    }
    let mut per = node
        .one_or_many()
        .iter()
        .map(|name| name.parse(checked_name))
        .collect::<Result<Vec<_>, _>>()?;
    per.sort();
    match per.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(node.place.error(format_args!("{} is listed twice", Quoted(&pair[0])))),
        None => Ok(per),
    }
}
