//! Gateway rules, and the API groups that they name.

use std::collections::HashMap;

use sluicegate_core::Micros;
use sluicegate_core::rules::RuleBuilder;
use sluicegate_core::rules::error::Quoted;

use super::draft::Draft;
use super::record::{Record, Refusal, require};
use super::target::{self, Grade, not_negative, wildcards};
use crate::import::literal;
use crate::import::output::HttpAttribute;

/// The fields that only a gateway rule has.
pub const FIELDS: &[&str] =
    &["resourceMode", "intervalSec", "intervalUnit", "paramItem", "burst", "maxQueueingTimeoutMs"];

const MODE_API_GROUP: i64 = 1;
const QUEUE: i64 = 2;
/// A pattern's `/**` may stand for nothing, so each doubles the `*` patterns that it becomes.
const DOUBLE_STARS_MAX: usize = 4;

/// API groups by name.
pub type Groups = HashMap<String, Group>;

#[derive(Default)]
pub struct Group {
    paths: Vec<String>,
    omissions: Vec<String>,
}

impl Group {
    pub fn read(record: &Record) -> Result<Self, Refusal> {
        let mut group = Self::default();
        record.records("predicateItems")?.iter().try_for_each(|item| group.add(item))?;
        Ok(group)
    }

    fn add(&mut self, item: &Record) -> Result<(), Refusal> {
        let nested = item.records("items")?;
        if !nested.is_empty() {
            self.omissions
                .push("the patterns under its group's nested `items` count as its own".to_owned());
        }
        nested.iter().try_for_each(|item| self.add(item))?;
        let Some(pattern) = item.name("pattern")? else { return Ok(()) };
        let paths = match item.whole("matchStrategy")? {
            Some(1) => self.ant(&pattern),
            Some(2) => wildcards(&pattern).map(|path| vec![path]),
            _ => {
                if pattern.contains('*') {
                    self.omissions.push(format!(
                        "its group's pattern {} has no `matchStrategy` of 1, so as in Sentinel its * is only a star",
                        Quoted(&pattern)
                    ));
                }
                Some(vec![literal(&pattern)])
            }
        };
        match paths {
            Some(paths) => self.paths.extend(paths),
            None => self.omissions.push(format!(
                "its group's pattern {} is left out; write it as * patterns",
                Quoted(&pattern)
            )),
        }
        Ok(())
    }

    /// The `*` patterns for an Ant pattern.
    fn ant(&mut self, pattern: &str) -> Option<Vec<String>> {
        if pattern.matches("**").count() > DOUBLE_STARS_MAX {
            return None;
        }
        let (mut paths, mut is_wider) = (vec![String::new()], false);
        for segment in pattern.split('/').filter(|segment| !segment.is_empty()) {
            let step = if segment.contains('{') {
                "*".to_owned()
            } else {
                segment.replace("**", "*").replace('?', "*")
            };
            let longer = paths.iter().map(|path| format!("{path}/{step}")).collect();
            if segment == "**" {
                paths.extend::<Vec<_>>(longer);
            } else {
                is_wider |= step.contains('*');
                paths = longer;
            }
        }
        if is_wider {
            self.omissions.push(format!(
                "its group's pattern {} limits more paths here, where a wildcard is any text, slashes included",
                Quoted(pattern)
            ));
        }
        Some(
            paths
                .into_iter()
                .map(|path| if path.is_empty() { "/".to_owned() } else { path })
                .collect(),
        )
    }
}

pub fn translate(record: &Record, groups: &Groups) -> Result<Draft, Refusal> {
    let (resource, count) = (target::resource(record)?, target::count(record)?);
    let draft = Draft::new(resource.clone(), RuleBuilder::named("").set("scope", "node"));
    // Sentinel finds a rule by its name alone, whatever its mode.
    let mut draft = match groups.get(&resource) {
        Some(Group { paths, omissions }) if !paths.is_empty() => {
            omissions.iter().fold(draft.with(|rule| rule.matching("path", paths)), Draft::noting)
        }
        Some(_) => {
            return Err(Refusal::LeftOut(
                "its API group has no path that can be written as * patterns".to_owned(),
            ));
        }
        None if record.whole("resourceMode")? == Some(MODE_API_GROUP) => {
            return Err(Refusal::LeftOut(
                "its API group is in none of the documents; import them together".to_owned(),
            ));
        }
        None => draft.with(|rule| rule.matching("route", [literal(&resource)])),
    };
    if record.has_any(&["paramItem"]) {
        draft = keyed(draft, &record.record("paramItem")?)?;
    }
    let (period, extra) = (interval(record)?, not_negative(record, "burst", 0)?);
    Ok(match target::grade(record)? {
        Grade::Threads => draft.limit("concurrency", count, None),
        Grade::Rate if record.whole("controlBehavior")? == Some(QUEUE) => {
            draft.queue(count, period, not_negative(record, "maxQueueingTimeoutMs", 500)?)
        }
        Grade::Rate => draft.bucket(count, period, extra as f64),
    })
}

/// The dashboard writes a count and a unit in place of `intervalSec`.
fn interval(record: &Record) -> Result<Micros, Refusal> {
    if record.has_any(&["intervalSec"]) {
        return target::duration(record, "intervalSec", 1, Micros::SECOND);
    }
    let unit = [1, 60, 3600, 86_400].get(not_negative(record, "intervalUnit", 0)? as usize);
    require(unit.is_some(), "an `intervalUnit` from 0 to 3")?;
    target::duration(record, "interval", 1, Micros::from_secs(unit.copied().unwrap_or(1)))
}

/// Gives the rule a bucket for each value that fits the item. A request without a value passes.
fn keyed(mut draft: Draft, item: &Record) -> Result<Draft, Refusal> {
    let strategy = not_negative(item, "parseStrategy", 0)?;
    require(strategy <= 4, "a `parseStrategy` from 0 to 4")?;
    let source = ["ip", "host", "header", "query", "cookie"][strategy as usize];
    let mut name = source.to_owned();
    if !matches!(source, "ip" | "host") {
        let field = item.name("fieldName")?.unwrap_or_default();
        require(!field.is_empty(), "a `fieldName`")?;
        name = format!(
            "{source}.{}",
            if source == "header" { field.to_lowercase() } else { field.clone() }
        );
        draft.attribute = Some(HttpAttribute { name: name.clone(), source, field });
    }
    let values = match (item.name("pattern")?, item.whole("matchStrategy")?.unwrap_or(0)) {
        (Some(text), 0) => literal(&text),
        (Some(expression), 2) => wildcards(&expression).ok_or_else(target::beyond_wildcards)?,
        (Some(text), 3) => format!("*{}*", literal(&text)),
        // Sentinel has not implemented 1, a prefix, which fits every value.
        _ => "*".to_owned(),
    };
    Ok(draft.with(|rule| rule.matching(&name, [values]).per([&name])))
}
