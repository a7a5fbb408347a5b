//! envoyproxy/ratelimit files.
//!
//! That service walks a tree, one level for each entry of a descriptor, and never backtracks: it
//! takes the exact value, else the first wildcard that fits, else the bare key. Here every node with
//! a limit becomes a rule, and the siblings that outrank a step on its way become its `unless`.

mod config;
mod manifest;

use std::borrow::Cow;
use std::collections::BTreeSet;

use self::config::{Config, Descriptor};
use super::output::Output;
use super::{File, ImportError, Imported, literal};
use sluicegate_core::rules::RuleBuilder;
use sluicegate_core::rules::error::Quoted;

/// What a domain in two files means, as the service's `MERGE_DOMAIN_CONFIG` decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Domains {
    /// It is an error.
    #[default]
    Unique,
    /// Their descriptors are joined.
    Merged,
}

/// Imports envoyproxy/ratelimit files, or Kubernetes manifests whose ConfigMaps hold them.
///
/// ```
/// use sluicegate_control::import::{self, Domains, File};
///
/// let text = "{ domain: shop, descriptors: [{ key: user, rate_limit: { unit: minute, requests_per_unit: 9 } }] }";
/// let imported = import::envoy(&[File { name: "shop.yaml", text }], Domains::Unique)?;
/// assert!(imported.yaml.contains("limit: 9/min"));
/// # Ok::<(), import::ImportError>(())
/// ```
pub fn envoy(files: &[File<'_>], domains: Domains) -> Result<Imported, ImportError> {
    let found = files.iter().map(manifest::configs).collect::<Result<Vec<_>, _>>()?;
    let (names, configs): (Vec<_>, Vec<_>) = found.into_iter().flatten().unzip();
    let mut output = Output::default();
    for (index, (name, config)) in names.iter().zip(&configs).enumerate() {
        let file = &File { name, text: "" };
        let is_same_domain = |other: &&Config| other.domain == config.domain;
        if domains == Domains::Unique && configs[..index].iter().any(|other| is_same_domain(&other))
        {
            return Err(file.error(format_args!(
                "duplicate domain {}: an earlier file has it too",
                Quoted(&config.domain)
            )));
        }
        let roots = |configs| -> Vec<_> {
            <[Config]>::iter(configs)
                .filter(is_same_domain)
                .flat_map(|other| &other.descriptors)
                .collect()
        };
        config::refuse_duplicates(roots(&configs[..=index])).map_err(|error| file.error(error))?;

        config.omissions.iter().for_each(|omission| output.omit(file.name, omission));
        let mut walk =
            Walk { file, domain: &config.domain, steps: Vec::new(), respelled: BTreeSet::new() };
        let siblings = roots(&configs);
        config.descriptors.iter().try_for_each(|root| walk.visit(root, &siblings, &mut output))?;
        for key in walk.respelled {
            output.omit(
                file.name,
                format_args!("values of `{key}` are made canonical, so its spellings count as one"),
            );
        }
        output.check_size(file)?;
    }
    Ok(output.finish("envoyproxy/ratelimit"))
}

/// The attribute for each of a descriptor's entries: its key or, where `domain`, `descriptor` or an
/// earlier entry has taken that, `KEY.N` with its position from 1.
///
/// ```
/// let names = sluicegate_control::import::envoy_attribute_names(["generic_key", "domain", "generic_key"]);
/// assert_eq!(names, ["generic_key", "domain.2", "generic_key.3"]);
/// ```
pub fn envoy_attribute_names<'k>(keys: impl IntoIterator<Item = &'k str>) -> Vec<Cow<'k, str>> {
    let mut names = Vec::<Cow<str>>::new();
    for (position, key) in (1..).zip(keys) {
        let is_taken =
            matches!(key, "domain" | "descriptor") || names.iter().any(|name| name == key);
        names.push(if is_taken { format!("{key}.{position}").into() } else { key.into() });
    }
    names
}

struct Walk<'a> {
    file: &'a File<'a>,
    domain: &'a str,
    steps: Vec<Step<'a>>,
    /// The keys in use that are made canonical here.
    respelled: BTreeSet<&'a str>,
}

struct Step<'a> {
    node: &'a Descriptor,
    /// The values of the siblings that are tried first.
    rivals: Vec<&'a str>,
}

impl<'a> Walk<'a> {
    fn visit(
        &mut self,
        node: &'a Descriptor,
        siblings: &[&'a Descriptor],
        output: &mut Output,
    ) -> Result<(), ImportError> {
        self.steps.push(Step { node, rivals: rivals(node, siblings) });
        let labels = self.steps.iter().map(|step| step.node.label());
        let label =
            [self.domain.to_owned()].into_iter().chain(labels).collect::<Vec<_>>().join(".");
        let place = format!("{}: line {}, {}", self.file.name, node.place.line, Quoted(&label));
        if node.key.contains('*') || node.value.contains(r"\*") {
            output.omit(place, "left out, with all below it: a * in a key or after a backslash cannot be carried over");
        } else {
            if matches!(node.key.as_str(), "host" | "ip" | "path") {
                self.respelled.insert(&node.key);
            }
            // Its values are constants from Envoy's routes.
            if node.key == "generic_key" {
                let names = envoy_attribute_names(self.steps.iter().map(|step| &*step.node.key));
                output.mark_not_secret(&names[names.len() - 1]);
            }
            node.omissions.iter().for_each(|omission| output.omit(&place, omission));
            if let Some(limit) = &node.limit {
                let name = output.name(if limit.name.is_empty() { &label } else { &limit.name });
                let rule = match &limit.rate {
                    Some(rate) => RuleBuilder::new(name, rate).algorithm("fixed-window"),
                    None => RuleBuilder::new(name, "unlimited"),
                };
                output.add(
                    place,
                    self.aim(if node.is_shadow { rule.set("mode", "shadow") } else { rule }),
                );
                output.check_size(self.file)?;
            }
            let children: Vec<_> = node.children.iter().collect();
            children.iter().try_for_each(|child| self.visit(child, &children, output))?;
        }
        self.steps.pop();
        Ok(())
    }

    /// Gives `rule` the requests that end at the last step, and their keys.
    fn aim(&self, rule: RuleBuilder) -> RuleBuilder {
        let keys: Vec<_> = self.steps.iter().map(|step| step.node.key.as_str()).collect();
        let mut rule = rule
            .matching("domain", [literal(self.domain)])
            .matching("descriptor", [keys.join(".")]);
        let mut per = Vec::new();
        for (Step { node, rivals }, name) in self.steps.iter().zip(envoy_attribute_names(keys)) {
            rule = rule.matching(&name, [if node.value.is_empty() { "*" } else { &node.value }]);
            if !rivals.is_empty() {
                rule = rule.unless(&name, rivals);
            }
            if !node.is_exact() && !node.is_shared {
                per.push(name);
            }
        }
        if per.is_empty() { rule } else { rule.per(per) }
    }
}

fn rivals<'a>(node: &Descriptor, siblings: &[&'a Descriptor]) -> Vec<&'a str> {
    if node.is_exact() {
        return Vec::new();
    }
    let earlier = siblings
        .iter()
        .take_while(|sibling| sibling.value != node.value || sibling.key != node.key)
        .count();
    let outranks = |&(position, sibling): &(usize, &&Descriptor)| {
        let is_tried_first = node.value.is_empty() || sibling.is_exact() || position < earlier;
        sibling.key == node.key
            && !sibling.value.is_empty()
            && is_tried_first
            && may_overlap(node, sibling)
    };
    siblings
        .iter()
        .enumerate()
        .filter(outranks)
        .map(|(_, sibling)| sibling.value.as_str())
        .collect()
}

/// False only if no value fits both, judged by how they begin and end.
fn may_overlap(node: &Descriptor, sibling: &Descriptor) -> bool {
    fn ends(value: &str) -> (&str, &str) {
        (value.split('*').next().unwrap_or_default(), value.rsplit('*').next().unwrap_or_default())
    }

    let ((first, last), (other_first, other_last)) = (ends(&node.value), ends(&sibling.value));
    (other_first.starts_with(first) || sibling.is_wildcard() && first.starts_with(other_first))
        && (other_last.ends_with(last) || sibling.is_wildcard() && last.ends_with(other_last))
}
