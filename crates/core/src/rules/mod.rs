//! The rules file, and which buckets it charges a request to.

mod attributes;
mod builder;
mod canonical;
mod combine;
mod conceal;
mod describe;
#[doc(hidden)]
pub mod error;
mod input;
mod matching;
mod read;
mod rule;
mod schedule;
mod schema;
mod secrecy;
mod select;
mod selector;
mod show;
pub mod table;
#[cfg(test)]
pub(crate) mod tests;
#[doc(hidden)]
pub mod units;
mod warnings;
#[doc(hidden)]
pub mod yaml;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use attributes::Source;
pub use builder::RuleBuilder;
pub use canonical::{canonical, canonical_address};
pub use error::RulesError;
pub use input::RequestError;
pub use rule::{Count, Fair, Metering, OnFailure, Rule, Scope, Threshold, Unit, Warming};
pub use schema::schema;
pub use select::{Flow, Selected};
pub use units::parse_duration;
pub use warnings::Warning;
pub use yaml::scalar;

use self::attributes::{Declarations, TableLookup};
use self::error::Place;
use self::matching::{Indexed, Names};
use self::selector::Selector;
use self::table::{Tables, TemporaryLimit};
use crate::{Digest, FleetSecret, Quota};

/// A checked rules file, indexed for matching.
///
/// ```
/// use sluicegate_core::{Timestamp, rules::Rules};
///
/// let rules = Rules::parse("rules: [{ name: merchant, per: [merchant], limit: 1000/s }]")?;
/// let mut buckets = Vec::new();
/// let attributes = [("merchant".as_bytes(), "m-1".as_bytes())];
/// rules.select(attributes.into_iter(), Timestamp::EPOCH, |selected| {
///     let key = rules.show_key(selected.index, &selected.key);
///     buckets.push(format!("{key}: {}", selected.quota));
/// });
/// assert_eq!(buckets, ["m-1: 1000/s, burst 1000"]);
/// # Ok::<(), sluicegate_core::rules::RulesError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules {
    text: Arc<str>,
    list: Vec<Rule>,
    /// Where each rule is in the text.
    places: Vec<Place>,
    /// One for each rule.
    selectors: Indexed<Selector>,
    names: Names,
    lookups: Vec<TableLookup>,
    declarations: Declarations,
    sources: Vec<(String, Source)>,
    used_attributes: Vec<String>,
    tables: Tables,
}

impl Rules {
    /// The size of the largest rules file.
    pub const TEXT_BYTES_MAX: usize = yaml::TEXT_BYTES_MAX;

    /// Reads a rules file, in YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, RulesError> {
        read::rules(text, FleetSecret::default())
    }

    /// Makes rules in code. They are written as a rules file, which an error's line refers to.
    pub fn build(rules: impl IntoIterator<Item = RuleBuilder>) -> Result<Self, RulesError> {
        Self::parse(&yaml::write_document(rules.into_iter().map(RuleBuilder::into_node)))
    }

    /// The rules, in file order.
    #[inline]
    pub fn list(&self) -> &[Rule] {
        &self.list
    }

    /// The place in [`list`](Self::list) of the rule with this name.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.list.iter().position(|rule| rule.name == name)
    }

    /// The file that the rules came from.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where the file's `attributes` block says that an HTTP request carries attributes.
    pub fn attributes(&self) -> &[(String, Source)] {
        &self.sources
    }

    /// The names of the attributes that the rules read from a request.
    pub fn used_attributes(&self) -> &[String] {
        &self.used_attributes
    }

    /// The distinct paths and path patterns in all conditions, canonical and sorted. A front end whose
    /// router ignores case can give a request's path the spelling that the rules use.
    pub fn path_patterns(&self) -> Vec<String> {
        let conditions = self.selectors.items().iter().flat_map(Selector::conditions);
        let patterns = conditions.flat_map(|condition| condition.patterns("path", &self.names));
        patterns.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Makes the rules read these tables and temporary limits, and take their secret. Until then they
    /// have empty ones, which their clones share.
    pub fn attach(&mut self, tables: &Tables) {
        tables.prune();
        if self.names.secret != *tables.secret() && self.has_concealed_values() {
            *self =
                read::rules(&self.text, *tables.secret()).expect("the text has been read before");
        }
        for lookup in &mut self.lookups {
            lookup.rows = tables.table(&lookup.from.name);
        }
        for (index, rule) in self.list.iter().enumerate() {
            let selector = self.selectors.item_mut(index);
            selector.temporary = tables.limits(&rule.name);
            selector.resets = tables.resets(&rule.name);
        }
        self.tables = tables.clone();
        // A priority's words may hold a hash, which depends on the secret.
        for index in 0..self.list.len() {
            self.list[index].priorities = self.describe_priorities(index);
        }
    }

    /// The tables and temporary limits that the rules read.
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The names of the tables in the `attributes` block, sorted.
    pub fn table_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.declarations.tables().map(|(_, from)| &*from.name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The attributes that a table's keys and its values stand for, if one comes from it.
    pub fn table_columns(&self, table: &str) -> Option<(&str, &str)> {
        let (attribute, from) = self.declarations.tables().find(|(_, from)| from.name == table)?;
        Some((&from.by, attribute))
    }

    /// The values that the rules know a table's rows to have: those that conditions name and the
    /// defaults, for the attributes that heed case.
    pub fn table_values(&self, table: &str) -> BTreeSet<&str> {
        let is_read = |name: &str| {
            let declared = self.declarations.get(name.as_bytes()).filter(|it| !it.ignore_case);
            declared.and_then(|it| it.table.as_ref()).is_some_and(|from| from.name == table)
        };
        let named = self.values().filter(|(_, name, _)| is_read(name));
        let named = named.filter_map(|(.., pattern)| str::from_utf8(pattern.exact()?).ok());
        let defaults = self.declarations.tables().filter(|(name, _)| is_read(name));
        named.chain(defaults.filter_map(|(_, from)| from.default.as_deref())).collect()
    }

    /// What the row for `key` is kept under in a table. The key is spelled as the attribute that the
    /// table is read by, so with `ignore_case` its case does not matter.
    pub fn row_digest(&self, table: &str, key: &[u8]) -> Digest {
        let (by, _) = self.table_columns(table).unwrap_or_default();
        let form = self.declarations.form(by.as_bytes());
        self.secret().digest(&form.apply(key, &mut None))
    }

    /// What a temporary limit allows under the rule at `index`.
    ///
    /// # Errors
    /// The cause, if the rule cannot take this limit.
    pub fn temporary_quota(&self, index: usize, limit: &TemporaryLimit) -> Result<Quota, String> {
        Ok(self.selectors.items()[index].allowance_for(limit)?.quota)
    }
}

/// No rules.
impl Default for Rules {
    fn default() -> Self {
        Self::build([]).expect("a file without rules is valid")
    }
}
