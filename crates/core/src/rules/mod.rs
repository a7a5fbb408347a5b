//! The rules file, and which buckets it charges a request to.

mod builder;
mod canonical;
mod describe;
#[doc(hidden)]
pub mod error;
mod matching;
mod read;
mod rule;
mod schema;
mod selector;
#[cfg(test)]
pub(crate) mod tests;
#[doc(hidden)]
pub mod units;
#[doc(hidden)]
pub mod yaml;

use std::ops::ControlFlow;
use std::sync::Arc;

pub use builder::RuleBuilder;
pub use canonical::{canonical, canonical_address};
pub use error::RulesError;
pub use rule::{OnFailure, Rule, Scope, Source, Unit, Warming};
pub use schema::schema;
pub use units::parse_duration;
pub use yaml::scalar;

use self::matching::{Indexed, Names, Request};
use self::selector::{Allowance, Selector, Shortcut};
use crate::{Key, Quota, Timestamp};

/// A checked rules file, indexed for matching.
///
/// ```
/// use sluicegate_core::{Timestamp, rules::Rules};
///
/// let rules = Rules::parse("rules: [{ name: merchant, per: [merchant], limit: 1000/s }]")?;
/// let mut buckets = Vec::new();
/// let attributes = [("merchant".as_bytes(), "m-1".as_bytes())];
/// rules.select(attributes.into_iter(), Timestamp::EPOCH, |selected| {
///     buckets.push(format!("{}: {}", selected.key, selected.quota));
/// });
/// assert_eq!(buckets, ["m-1: 1000/s, burst 1000"]);
/// # Ok::<(), sluicegate_core::rules::RulesError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules {
    text: Arc<str>,
    list: Vec<Rule>,
    /// One for each rule.
    selectors: Indexed<Selector>,
    names: Names,
    sources: Vec<(String, Source)>,
}

/// The bucket that one rule charges a request to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selected<'r, 'v> {
    /// The rule's place in [`Rules::list`].
    pub index: usize,
    /// What the bucket allows, after overrides.
    pub quota: &'r Quota,
    /// Which of the rule's buckets it is.
    pub key: Key<'v>,
}

impl Rules {
    /// The size of the largest rules file.
    pub const TEXT_BYTES_MAX: usize = yaml::TEXT_BYTES_MAX;

    /// Reads a rules file, in YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, RulesError> {
        read::rules(text)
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

    /// The file's `attributes` block: where an HTTP request carries each attribute.
    pub fn attributes(&self) -> &[(String, Source)] {
        &self.sources
    }

    /// The names of the attributes that any rule reads.
    pub fn used_attributes(&self) -> &[String] {
        self.names.list()
    }

    /// Visits each rule that applies to a request, in file order. Of two attributes with one name,
    /// the first counts.
    #[inline]
    pub fn select<'r, 'v>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        now: Timestamp,
        mut visit: impl FnMut(Selected<'r, 'v>),
    ) {
        let mut request = Request::new();
        request.read(&self.names, attributes);
        self.selectors.each_fitting(&request, |index, selector| {
            visit(Selected::by(index, selector, &request, now));
            ControlFlow::<()>::Continue(())
        });
    }

    /// The bucket of the rule at `index`, whatever its `match` and `unless` say.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn select_rule<'r, 'v>(
        &'r self,
        index: usize,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        now: Timestamp,
    ) -> Selected<'r, 'v> {
        let mut request = Request::new();
        request.read(&self.names, attributes);
        Selected::by(index, &self.selectors.items()[index], &request, now)
    }

    /// As [`select_rule`](Self::select_rule), for a request whose only attribute is the rule's one
    /// `per` attribute. A rule without `per` ignores `value`; one with several gets [`Key::MISSING`].
    #[inline]
    pub fn select_one<'r, 'v>(
        &'r self,
        index: usize,
        value: &'v [u8],
        now: Timestamp,
    ) -> Selected<'r, 'v> {
        let selector = &self.selectors.items()[index];
        match selector.shortcut {
            Shortcut::ValueIsKey => Selected { index, quota: &selector.quota, key: Key::of(value) },
            Shortcut::SharedKey => Selected { index, quota: &selector.quota, key: Key::SHARED },
            Shortcut::None => Selected::by_value(index, selector, value, now),
        }
    }

    /// The quota of the rule at `index`, if every key has it and a key is one value as it stands, so
    /// that [`select_one`](Self::select_one) has nothing to work out.
    pub fn uniform_quota(&self, index: usize) -> Option<&Quota> {
        let selector = &self.selectors.items()[index];
        (selector.shortcut == Shortcut::ValueIsKey).then_some(&selector.quota)
    }

    /// Gives one key of the rule at `index` its own `limit` and `burst`, written as in an override,
    /// ahead of every override and until `until`. The [`text`](Self::text) stays as it is.
    ///
    /// # Errors
    /// The cause, if the rule cannot take this limit.
    pub fn set_temporary_limit(
        &mut self,
        index: usize,
        key: &Key<'_>,
        limit: &str,
        burst: Option<u64>,
        until: Timestamp,
    ) -> Result<Quota, String> {
        let selector = self.selectors.item_mut(index);
        let shape = selector.shape.as_ref().ok_or("the rule has no limit to replace")?;
        let quota = shape.quota(&units::Limit::parse(limit)?, burst)?;
        selector.temporary.insert(key.as_bytes().into(), Allowance { quota, until: Some(until) });
        selector.shortcut = Shortcut::None;
        Ok(quota)
    }
}

/// No rules.
impl Default for Rules {
    fn default() -> Self {
        let text = yaml::write_document([]).into();
        Self {
            text,
            list: Vec::new(),
            selectors: Indexed::default(),
            names: Names::default(),
            sources: Vec::new(),
        }
    }
}

impl<'r, 'v> Selected<'r, 'v> {
    #[inline(always)]
    fn by(index: usize, selector: &'r Selector, request: &Request<'v>, now: Timestamp) -> Self {
        // The key is built in its place: moving it would stall on the stores that have just made it.
        let mut selected = Self { index, quota: &selector.quota, key: request.key(&selector.per) };
        selected.quota = selector.quota_for(request, &selected.key, now);
        selected
    }

    fn by_value(index: usize, selector: &'r Selector, value: &'v [u8], now: Timestamp) -> Self {
        let mut request = Request::new();
        if let [only] = selector.per[..] {
            request.add(only, value);
        }
        Self::by(index, selector, &request, now)
    }
}
