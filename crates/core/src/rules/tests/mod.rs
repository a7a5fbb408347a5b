mod canonical;
mod concealing;
mod index;
mod input;
mod overrides;
mod reading;
mod secrets;
mod selecting;
mod sets;
mod tables;

use super::{Rules, Selected};
use crate::Timestamp;

/// The attributes in `name=value name=value`.
fn attributes(request: &str) -> impl Iterator<Item = (&[u8], &[u8])> {
    request
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
        .map(|(a, b)| (a.as_bytes(), b.as_bytes()))
}

/// Each bucket that the request is charged to, as `rule [key] quota`.
pub(crate) fn buckets(rules: &Rules, request: &str) -> Vec<String> {
    buckets_at(rules, request, Timestamp::EPOCH)
}

fn buckets_at(rules: &Rules, request: &str, now: Timestamp) -> Vec<String> {
    let mut buckets = Vec::new();
    rules.select(attributes(request), now, |selected| {
        buckets.push(format!(
            "{} [{}] {}",
            rules.list()[selected.index].name,
            rules.show_key(selected.index, &selected.key),
            selected.quota
        ));
    });
    buckets
}

/// What the first rule makes of a request.
fn first<'r, 'v>(rules: &'r Rules, request: &'v str, now: Timestamp) -> Selected<'r, 'v> {
    rules.select_rule(0, attributes(request), now)
}

fn time(text: &str) -> Timestamp {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

/// A file with this `attributes` block and one rule, `r`, with these fields.
fn declaring(attributes: &str, fields: &str) -> Rules {
    Rules::parse(&format!("attributes: {{ {attributes} }}\nrules: [{{ name: r, {fields} }}]"))
        .unwrap()
}

/// A file of one rule, `r`, with these fields.
fn one_rule(fields: &str) -> Result<Rules, super::RulesError> {
    Rules::parse(&format!("rules:\n  - {{ name: r, {fields} }}"))
}
