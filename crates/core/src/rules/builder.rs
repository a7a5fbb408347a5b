//! Rules written in code.

use std::fmt::Display;

use super::read::grammar::RULE;
use super::yaml::Node;

/// One rule for [`Rules::build`](super::Rules::build). Values are written as in a rules file, and
/// checked in the same way.
///
/// ```
/// use sluicegate_core::rules::{RuleBuilder, Rules};
///
/// let rules = Rules::build([RuleBuilder::new("merchant", "1000/s")
///     .matching("api", ["preorder"])
///     .per(["merchant"])
///     .burst(2000)
///     .limit_when([("tier", "gold")], "3000/s")
///     .set("on_failure", "deny")])?;
/// assert_eq!(rules.list()[0].quota.to_string(), "1000/s, burst 2000");
/// # Ok::<(), sluicegate_core::rules::RulesError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RuleBuilder {
    name: String,
    matches: Vec<(String, Node)>,
    unless: Vec<Node>,
    fields: Vec<(String, Node)>,
    overrides: Vec<Node>,
}

impl RuleBuilder {
    /// A token bucket for all requests, with a limit such as `1000/s`.
    pub fn new(name: impl Display, limit: impl Display) -> Self {
        Self::named(name).set("limit", limit)
    }

    /// A rule with no limit, for a breaker.
    pub fn named(name: impl Display) -> Self {
        Self {
            name: name.to_string(),
            matches: Vec::new(),
            unless: Vec::new(),
            fields: Vec::new(),
            overrides: Vec::new(),
        }
    }

    /// Applies the rule only where `attribute` fits one of `values`. Every such call must hold.
    pub fn matching(mut self, attribute: &str, values: impl IntoIterator<Item: Display>) -> Self {
        self.matches.push((attribute.to_owned(), one_or_list(values)));
        self
    }

    /// Leaves out the requests whose `attribute` fits one of `values`. Any such call is enough.
    pub fn unless(mut self, attribute: &str, values: impl IntoIterator<Item: Display>) -> Self {
        self.unless.push(Node::of_map([(attribute, one_or_list(values))]));
        self
    }

    /// Keeps one bucket for each combination of these attributes.
    pub fn per(self, attributes: impl IntoIterator<Item: Display>) -> Self {
        self.set_node("per", Node::of_list(attributes.into_iter().map(Node::of_text)))
    }

    /// Sets the token bucket's size.
    pub fn burst(self, burst: u64) -> Self {
        self.set("burst", burst)
    }

    /// Sets the algorithm, such as `sliding-window`.
    pub fn algorithm(self, algorithm: &str) -> Self {
        self.set("algorithm", algorithm)
    }

    /// Adds an override: the requests that fit all of `when` get `limit`.
    pub fn limit_when(
        self,
        when: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
        limit: impl Display,
    ) -> Self {
        self.with_override(Node::of_map([
            ("when", text_map(when)),
            ("limit", Node::of_text(limit)),
        ]))
    }

    /// Sets any field that takes one value, such as `max_wait` or `mode`.
    pub fn set(self, field: &str, value: impl Display) -> Self {
        self.set_node(field, Node::of_text(value))
    }

    /// Sets `warm_up`, `breaker`, `adaptive` or `anomaly`.
    pub fn section(
        self,
        field: &str,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) -> Self {
        self.set_node(field, text_map(settings))
    }

    #[doc(hidden)]
    pub fn renamed(self, name: String) -> Self {
        Self { name, ..self }
    }

    #[doc(hidden)]
    pub fn with_override(mut self, node: Node) -> Self {
        self.overrides.push(node);
        self
    }

    fn set_node(mut self, field: &str, node: Node) -> Self {
        self.fields.retain(|(name, _)| name != field);
        self.fields.push((field.to_owned(), node));
        self
    }

    #[doc(hidden)]
    pub fn into_node(mut self) -> Node {
        let mut fields = vec![("name".to_owned(), Node::of_text(self.name))];
        if !self.matches.is_empty() {
            fields.push(("match".to_owned(), Node::of_map(self.matches)));
        }
        match self.unless.len() {
            0 => {}
            1 => fields.push(("unless".to_owned(), self.unless.remove(0))),
            _ => fields.push(("unless".to_owned(), Node::of_list(self.unless))),
        }
        self.fields.sort_by_key(|(name, _)| RULE.iter().position(|field| field.name == name));
        fields.append(&mut self.fields);
        if !self.overrides.is_empty() {
            fields.push(("overrides".to_owned(), Node::of_list(self.overrides)));
        }
        Node::of_map(fields)
    }
}

fn one_or_list(values: impl IntoIterator<Item: Display>) -> Node {
    match <[_; 1]>::try_from(values.into_iter().map(Node::of_text).collect::<Vec<_>>()) {
        Ok([only]) => only,
        Err(values) => Node::of_list(values),
    }
}

fn text_map(fields: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) -> Node {
    Node::of_map(fields.into_iter().map(|(name, value)| (name, Node::of_text(value))))
}
