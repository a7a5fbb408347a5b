//! Collects imported rules, remarks and omissions into a rules file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;

use super::{File, ImportError, Imported};
use sluicegate_core::rules::error::printable;
use sluicegate_core::rules::{RuleBuilder, Rules, yaml};

/// Leaves room in a rule's name for the number that makes it unique.
const NAME_BYTES_MAX: usize = 200;

/// An entry of the `attributes` block.
pub struct HttpAttribute {
    pub name: String,
    /// `header`, `query` or `cookie`.
    pub source: &'static str,
    pub field: String,
}

#[derive(Default)]
pub struct Output {
    /// The lines of the `attributes` block, by name.
    attributes: BTreeMap<String, String>,
    items: String,
    /// The comments that go above the next rule.
    comments: String,
    names: HashSet<String>,
    /// The last number given to each name.
    numbers: HashMap<String, usize>,
    omissions: Vec<String>,
}

impl Output {
    /// A valid rule name, near to `wanted`, that no other rule has.
    pub fn name(&mut self, wanted: &str) -> String {
        let stem =
            wanted[..wanted.floor_char_boundary(NAME_BYTES_MAX)].replace(char::is_control, "_");
        let number = self.numbers.entry(stem.clone()).or_default();
        loop {
            *number += 1;
            let name = if *number == 1 { stem.clone() } else { format!("{stem}-{number}") };
            if self.names.insert(name.clone()) {
                return name;
            }
        }
    }

    /// A comment above the next rule.
    pub fn remark(&mut self, text: impl Display) {
        self.comments += &format!("  # {}\n", one_line(text));
    }

    /// Names something that is left out, or that means something else here.
    pub fn omit(&mut self, place: impl Display, what: impl Display) {
        let omission = one_line(format_args!("{place}: {what}"));
        self.comments += &format!("  # {omission}\n");
        self.omissions.push(omission);
    }

    /// Adds a rule, or names it as an omission if a rules file cannot hold it.
    pub fn add(&mut self, place: impl Display, rule: RuleBuilder) {
        self.add_reading(place, rule, None);
    }

    /// As [`add`](Self::add), for a rule that may need an attribute read from HTTP requests. Says
    /// whether the rule was added.
    pub fn add_reading(
        &mut self,
        place: impl Display,
        rule: RuleBuilder,
        read: Option<&HttpAttribute>,
    ) -> bool {
        let line = read.map(|it| {
            let line = format!(
                "  {}: {{ {}: {} }}\n",
                yaml::scalar(&it.name),
                it.source,
                yaml::scalar(&it.field)
            );
            (it.name.clone(), line)
        });
        let item = yaml::write_rule(&rule.into_node());
        match Rules::parse(&format!(
            "{}rules:\n{item}",
            attributes_block(line.iter().map(|(_, line)| line))
        )) {
            Ok(_) => {
                self.items += &format!("{}{item}\n", std::mem::take(&mut self.comments));
                self.attributes.extend(line);
                true
            }
            Err(error) => {
                self.omit(place, format_args!("left out: {}", error.cause));
                false
            }
        }
    }

    /// Says that an attribute is no secret, whatever its name suggests.
    pub fn mark_not_secret(&mut self, name: &str) {
        let line = format!("  {}: {{ secret: false }}\n", yaml::scalar(name));
        self.attributes.insert(name.to_owned(), line);
    }

    pub fn check_size(&self, file: &File<'_>) -> Result<(), ImportError> {
        if self.items.len() + self.comments.len() > Rules::TEXT_BYTES_MAX {
            return Err(file.error(format_args!(
                "the rules would be over {} MiB",
                Rules::TEXT_BYTES_MAX >> 20
            )));
        }
        Ok(())
    }

    pub fn finish(self, origin: &str) -> Imported {
        let list = if self.items.is_empty() { "rules: []" } else { "rules:" };
        let attributes = attributes_block(self.attributes.values());
        let yaml = format!(
            "# Imported from {origin}.\n{attributes}{list}\n{}{}",
            self.items, self.comments
        );
        Imported { yaml: format!("{}\n", yaml.trim_end()), omissions: self.omissions }
    }
}

fn attributes_block<'l>(lines: impl Iterator<Item = &'l String>) -> String {
    let lines: String = lines.map(String::as_str).collect();
    if lines.is_empty() { lines } else { format!("attributes:\n{lines}\n") }
}

/// A line break in a name must not end the comment that quotes it.
fn one_line(text: impl Display) -> String {
    printable(&text.to_string()).to_string()
}
