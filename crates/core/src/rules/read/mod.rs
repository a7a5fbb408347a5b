//! Checks a rules file into [`Rules`].

mod attributes;
pub(super) mod grammar;
mod protections;
mod schedule;
mod section;
mod selector;
mod shape;

use std::collections::HashMap;

pub(super) use shape::Shape;

use self::section::{Section, checked_name};
use self::shape::Algorithm;
use super::attributes::{Declarations, TableLookup};
use super::error::{Place, Quoted};
use super::matching::{Indexed, Names};
use super::selector::Selector;
use super::table::Tables;
use super::units::{self, Limit};
use super::yaml::{self, Node};
use super::{Count, Metering, OnFailure, Rule, Rules, RulesError, Scope, Threshold};
use crate::{FleetSecret, Micros, Quota};

const HOLD_DEFAULT: Micros = Micros::from_secs(30);
/// Thirteen shorter periods would not last until somebody read them.
const METERED_PERIOD_MIN: Micros = Micros::from_secs(3600);
const DIVISOR_MAX: u64 = 1_000_000;
const THRESHOLDS_MAX: usize = 16;

pub(super) fn rules(text: &str, secret: FleetSecret) -> Result<Rules, RulesError> {
    let document = yaml::parse(text)?;
    let document = document.ok_or_else(|| {
        Place::START.error("the document is empty; `rules: []` says there are none")
    })?;
    if document.map().is_err() {
        return Err(document.place.error("expected a mapping with a `rules:` list"));
    }
    let file = Section::new(&document, grammar::FILE)?;
    let (declarations, sources) = file.read("attributes", attributes::block)?.unwrap_or_default();

    let mut names = Names::new(
        declarations.0.keys().map(|name| (name.clone(), declarations.form(name.as_bytes()))),
        secret,
    );
    let (mut list, mut selectors, mut places) = (Vec::new(), Vec::new(), Vec::new());
    let mut lines = HashMap::new();
    for (number, node) in (1..).zip(file.require("rules", Node::list)?) {
        let within_rule = |error: RulesError| match node.get("name").map(Node::text) {
            Some(Ok(name)) => error.within(format_args!("rule {}", Quoted(name))),
            _ => error.within(format_args!("rule {number}")),
        };
        let (rule, selector) = rule(node, &mut names).map_err(within_rule)?;
        if let Some(line) = lines.insert(rule.name.clone(), node.place.line) {
            return Err(within_rule(
                node.place
                    .error(format_args!("duplicate name: the rule on line {line} has it too")),
            ));
        }
        list.push(rule);
        selectors.push(selector);
        places.push(node.place);
    }
    let lookups = lookups(&declarations, &mut names);
    let is_sent = |name: &&String| declarations.0.get(*name).is_none_or(|own| own.table.is_none());
    let mut rules = Rules {
        text: text.into(),
        list,
        places,
        selectors: Indexed::new(selectors),
        used_attributes: names.list().iter().filter(is_sent).cloned().collect(),
        names,
        lookups,
        declarations,
        sources,
        tables: Tables::default(),
    };
    rules.attach(&Tables::new(secret));
    Ok(rules)
}

/// A table is looked up only if some rule reads its attribute.
fn lookups(declarations: &Declarations, names: &mut Names) -> Vec<TableLookup> {
    let lookups = declarations.tables().filter_map(|(name, from)| {
        let attribute = names.find(name.as_bytes())?;
        let by = names.add(&from.by);
        Some(TableLookup { attribute, by, from: from.clone(), rows: Default::default() })
    });
    lookups.collect()
}

fn rule(node: &Node, names: &mut Names) -> Result<(Rule, Selector), RulesError> {
    let section = Section::new(node, grammar::RULE)?;
    let name = section.require("name", |node| node.parse(checked_name))?;
    let hold = section.parse("hold", units::positive_duration)?.unwrap_or(HOLD_DEFAULT);
    let (shape, quota) = match section.parse("limit", Limit::parse)? {
        Some(limit) => {
            let shape = Shape::read(section, &limit, hold)?;
            let quota = shape.read_quota(section, &limit)?;
            (Some(shape), quota)
        }
        None => (None, Quota::Unlimited),
    };
    let mut rule = Rule {
        name,
        per: section.read("per", selector::per)?.unwrap_or_default(),
        quota,
        unit: section.word("unit")?.unwrap_or_default(),
        mode: section.word("mode")?.unwrap_or_default(),
        scope: section.word("scope")?.unwrap_or_default(),
        on_failure: section.word("on_failure")?.unwrap_or_default(),
        outage_share: section
            .parse("outage_share", units::share_or_none)?
            .unwrap_or(Rule::OUTAGE_SHARE_DEFAULT),
        hold,
        count: section.word("count")?.unwrap_or_default(),
        reset_on_success: section.word("reset_on_success")?.unwrap_or(false),
        lock_for: section.parse("lock_for", units::positive_duration)?,
        usage: section.read("usage", |node| metering(node, shape.as_ref()))?.flatten(),
        priorities: Vec::new(),
        fair: None,
        per_client: section.parse("per_client", checked_name)?,
        per_client_divisor: section
            .parse("per_client_divisor", |text| units::whole(text, 1..=DIVISOR_MAX))?
            .unwrap_or(1),
        warm_up: section.read("warm_up", protections::warm_up)?.flatten(),
        breaker: section.read("breaker", protections::breaker)?.flatten(),
        adaptive: section.read("adaptive", |node| protections::adaptive(node, &quota))?,
        anomaly: section.read("anomaly", protections::anomaly)?.flatten(),
    };
    refuse_idle_settings(section, &rule, shape.as_ref().map(|shape| shape.algorithm))?;
    let selector = selector::selector(section, &mut rule, shape, names)?;
    Ok((rule, selector))
}

fn metering(node: &Node, shape: Option<&Shape>) -> Result<Option<Metering>, RulesError> {
    let Some(section) = Section::switch(node, grammar::USAGE)? else { return Ok(None) };
    let span = shape.and_then(Shape::own_span).filter(|span| span.length() >= METERED_PERIOD_MIN);
    let span = span.ok_or_else(|| {
        node.place.error("needs `algorithm: fixed-window` and a `limit` for an hour or more")
    })?;
    let threshold = |node: &Node| node.parse(units::millionths).map(Threshold);
    let notify_at =
        section.read("notify_at", |node| node.one_or_many().iter().map(threshold).collect());
    let mut notify_at: Vec<_> = notify_at?.unwrap_or_default();
    notify_at.sort();
    notify_at.dedup();
    if notify_at.len() > THRESHOLDS_MAX {
        return Err(
            section.error("notify_at", format_args!("takes at most {THRESHOLDS_MAX} shares"))
        );
    }
    Ok(Some(Metering { span, notify_at }))
}

fn refuse_idle_settings(
    section: Section<'_>,
    rule: &Rule,
    algorithm: Option<Algorithm>,
) -> Result<(), RulesError> {
    use Algorithm::{Concurrency, FixedWindow, SlidingWindow, TokenBucket};

    if algorithm.is_none() {
        if rule.breaker.is_none() {
            return Err(section
                .error("limit", "is missing; a rule needs a limit such as 100/s, or a `breaker`"));
        }
        for field in [
            "algorithm",
            "burst",
            "max_wait",
            "sub_windows",
            "time_zone",
            "overrides",
            "per_client",
            "outage_share",
            "lock_for",
        ] {
            section.forbid(field, "needs a `limit`")?;
        }
    }
    if rule.per_client.is_none() {
        section.forbid("per_client_divisor", "needs `per_client`")?;
    }
    let is_concurrency = algorithm == Some(Concurrency);
    if rule.warm_up.is_some() && (algorithm.is_none() || is_concurrency) {
        return Err(section.error("warm_up", "needs a `limit` with a period, such as 5000/s"));
    }
    if rule.anomaly.is_some() && rule.per.is_empty() {
        return Err(section.error("anomaly", "needs `per`, since it compares keys"));
    }
    if rule.on_failure != OnFailure::Local || rule.scope != Scope::Fleet {
        section.forbid("outage_share", "needs `on_failure: local` and `scope: fleet`")?;
    }
    if !matches!(algorithm, Some(TokenBucket | SlidingWindow)) {
        for field in ["priorities", "fair"] {
            section.forbid(field, "needs a token bucket or a sliding window")?;
        }
    }
    if rule.count == Count::Errors {
        if !matches!(algorithm, Some(TokenBucket | SlidingWindow | FixedWindow)) {
            return Err(section.error("count", "`errors` needs a token bucket or a window"));
        }
        return Ok(());
    }
    if rule.reset_on_success {
        return Err(section.error("reset_on_success", "needs `count: errors`"));
    }
    if !is_concurrency && rule.breaker.is_none() && rule.adaptive.is_none() {
        section.forbid(
            "hold",
            "needs a rule with tickets: `algorithm: concurrency`, `breaker`, `adaptive` or `count: errors`",
        )?;
    }
    Ok(())
}
