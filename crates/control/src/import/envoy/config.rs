//! Reads an envoyproxy/ratelimit file, refusing what that service refuses.

use std::collections::HashSet;

use sluicegate_core::rules::error::{Place, Quoted, suggestion};
use sluicegate_core::rules::yaml::{Node, Value};
use sluicegate_core::rules::{RulesError, units};

const FILE_KEYS: &[&str] = &["domain", "descriptors"];
const DESCRIPTOR_KEYS: &[&str] = &[
    "key",
    "value",
    "rate_limit",
    "descriptors",
    "shadow_mode",
    "share_threshold",
    "quota_mode",
    "metadata",
    "detailed_metric",
    "value_to_metric",
];
const LIMIT_KEYS: &[&str] =
    &["unit", "requests_per_unit", "unit_multiplier", "unlimited", "name", "replaces"];

/// Its windows align to the Unix epoch, and its months and years have a fixed length.
const PERIODS: [(&str, u64, &str); 7] = [
    ("second", 1, "s"),
    ("minute", 1, "min"),
    ("hour", 1, "h"),
    ("day", 1, "day"),
    ("week", 7, "day"),
    ("month", 30, "day"),
    ("year", 365, "day"),
];

pub struct Config {
    pub domain: String,
    pub descriptors: Vec<Descriptor>,
    pub omissions: Vec<String>,
}

pub struct Descriptor {
    pub place: Place,
    pub key: String,
    /// Empty for a bare key.
    pub value: String,
    pub limit: Option<Limit>,
    pub is_shadow: bool,
    pub is_shared: bool,
    pub children: Vec<Descriptor>,
    pub omissions: Vec<String>,
}

pub struct Limit {
    /// As a rules file writes it; `None` for unlimited.
    pub rate: Option<String>,
    pub name: String,
}

impl Descriptor {
    /// What tells it from its siblings.
    pub fn label(&self) -> String {
        if self.value.is_empty() {
            self.key.clone()
        } else {
            format!("{}_{}", self.key, self.value)
        }
    }

    pub fn is_wildcard(&self) -> bool {
        self.value.contains('*')
    }

    pub fn is_exact(&self) -> bool {
        !self.value.is_empty() && !self.is_wildcard()
    }
}

pub fn read(file: &Node) -> Result<Config, RulesError> {
    let omissions = misplaced_keys(file, FILE_KEYS)?;
    let domain = required_text(file, "domain")?;
    Ok(Config { domain, descriptors: descriptors(file)?, omissions })
}

pub fn refuse_duplicates<'a>(
    siblings: impl IntoIterator<Item = &'a Descriptor>,
) -> Result<(), RulesError> {
    let mut labels = HashSet::new();
    match siblings.into_iter().find(|sibling| !labels.insert(sibling.label())) {
        Some(second) => Err(second
            .place
            .error(format_args!("duplicate descriptor {}", Quoted(&second.label())))),
        None => Ok(()),
    }
}

fn descriptors(parent: &Node) -> Result<Vec<Descriptor>, RulesError> {
    let siblings =
        list(parent, "descriptors")?.iter().map(descriptor).collect::<Result<Vec<_>, _>>()?;
    refuse_duplicates(&siblings)?;
    Ok(siblings)
}

fn descriptor(node: &Node) -> Result<Descriptor, RulesError> {
    let mut omissions = misplaced_keys(node, DESCRIPTOR_KEYS)?;
    if flag(node, "quota_mode")? {
        omissions.push(
            "`quota_mode` is left out: this limit denies by itself, even if another has room"
                .to_owned(),
        );
    }
    if node.get("metadata").is_some() {
        omissions.push("`metadata` is left out: replies carry none".to_owned());
    }
    for key in ["detailed_metric", "value_to_metric"] {
        if flag(node, key)? {
            omissions.push(format!(
                "`{key}` is left out: metrics are kept by rule, with each rule's busiest keys"
            ));
        }
    }
    let descriptor = Descriptor {
        place: node.place,
        key: required_text(node, "key")?,
        value: text(node, "value")?,
        limit: node.get("rate_limit").map(|node| limit(node, &mut omissions)).transpose()?,
        is_shadow: flag(node, "shadow_mode")?,
        is_shared: flag(node, "share_threshold")?,
        children: descriptors(node)?,
        omissions,
    };
    if descriptor.is_shared && !descriptor.label().contains('*') {
        return Err(node.place.error("`share_threshold` needs a value with *"));
    }
    Ok(descriptor)
}

fn limit(node: &Node, omissions: &mut Vec<String>) -> Result<Limit, RulesError> {
    omissions.extend(misplaced_keys(node, LIMIT_KEYS)?);
    let (name, unit) = (text(node, "name")?, text(node, "unit")?);
    for item in list(node, "replaces")? {
        omissions.extend(misplaced_keys(item, &["name"])?);
        let replaced = required_text(item, "name").map_err(|error| error.within("replaces"))?;
        if replaced == name {
            return Err(item.place.error("a limit cannot replace itself"));
        }
        omissions.push(format!(
            "`replaces` is left out: {} still applies beside this limit",
            Quoted(&replaced)
        ));
    }
    let whole = |key, least| {
        let number = node
            .get(key)
            .map(|number| number.parse(|text| units::whole(text, least..=u32::MAX.into())));
        number.transpose().map_err(|error| error.within(key))
    };
    let count = whole("requests_per_unit", 0)?.unwrap_or(0);
    let multiplier = whole("unit_multiplier", 1)?.unwrap_or(1);
    let period = PERIODS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(&unit));
    let rate = match (flag(node, "unlimited")?, period) {
        (true, None) => None,
        (false, Some((_, units, unit))) => {
            if count == 0 {
                omissions.push(
                    "its `requests_per_unit` is 0 or missing, which blocks every request"
                        .to_owned(),
                );
            }
            Some(match units * multiplier {
                1 => format!("{count}/{unit}"),
                units => format!("{count}/{units}{unit}"),
            })
        }
        (true, Some(_)) => {
            return Err(node.place.error("an `unlimited` limit cannot have a `unit`"));
        }
        (false, None) => {
            let known = PERIODS.map(|(name, ..)| name).join(", ");
            return Err(node
                .place
                .error(format_args!("the unit {} is not one of {known}", Quoted(&unit))));
        }
    };
    Ok(Limit { rate, name })
}

/// An unknown key is an error, but a known one at the wrong level is only ignored.
fn misplaced_keys(node: &Node, expected: &[&str]) -> Result<Vec<String>, RulesError> {
    let strays = node.map()?.iter().filter(|entry| !expected.contains(&&*entry.name));
    strays
        .map(|entry| {
            let name = Quoted(&entry.name);
            if [FILE_KEYS, DESCRIPTOR_KEYS, LIMIT_KEYS].iter().any(|keys| keys.contains(&name.0)) {
                Ok(format!(
                    "{name} on line {} is left out: at that level it never had an effect",
                    entry.place.line
                ))
            } else {
                let hint = suggestion(name.0, expected.iter().copied());
                Err(entry.place.error(format_args!("unknown key {name}; {hint}")))
            }
        })
        .collect()
}

fn list<'n>(parent: &'n Node, key: &str) -> Result<&'n [Node], RulesError> {
    parent.get(key).map_or(Ok(&[][..]), Node::list).map_err(|error| error.within(key))
}

fn text(parent: &Node, key: &str) -> Result<String, RulesError> {
    let Some(node) = parent.get(key) else { return Ok(String::new()) };
    let is_float = |text: &str| text.contains('.') && text.parse::<f64>().is_ok();
    match &node.value {
        Value::Text { text, bare: true } if is_float(text) => {
            Err(node.place.error("a decimal number needs quotes"))
        }
        _ => node.text().map(str::to_owned),
    }
    .map_err(|error| error.within(key))
}

fn required_text(parent: &Node, key: &str) -> Result<String, RulesError> {
    let text = Some(text(parent, key)?).filter(|text| !text.is_empty());
    text.ok_or_else(|| parent.place.error(format_args!("`{key}` is missing or empty")))
}

/// Its YAML library takes the booleans of YAML 1.1.
fn flag(parent: &Node, key: &str) -> Result<bool, RulesError> {
    match text(parent, key)?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" | "" => Ok(false),
        _ => {
            Err(parent.get(key).unwrap_or(parent).place.error("expected true or false").within(key))
        }
    }
}
