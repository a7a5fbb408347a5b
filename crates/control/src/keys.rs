//! How an operator names one key, and what can be said of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicegate_core::Reason;
use sluicegate_core::rules::Rules;

/// Of all of a key's attributes together, which every node is sent.
const ATTRIBUTE_BYTES_MAX: usize = 8 << 10;

/// Names one key of one rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRef {
    /// The rule's name.
    pub rule: String,
    /// A value for each of the rule's `per` attributes, and any others that its overrides look at.
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
}

/// One key's own limit, which outranks its rule's overrides until it ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TemporaryLimit {
    /// The key.
    #[serde(flatten)]
    pub key: KeyRef,
    /// The limit, as a rules file writes it.
    pub limit: String,
    /// The burst, if it is not the limit's N.
    pub burst: Option<u64>,
    /// When it ends.
    pub until: jiff::Timestamp,
}

/// How one key stands against its rule's limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyState {
    /// The rule's name.
    pub rule: String,
    /// The rule's set.
    #[serde(default)]
    pub set: String,
    /// The key, for people to read.
    pub key: String,
    /// What it is allowed, in words, such as `5000/s, burst 8000`.
    pub quota: String,
    /// The tokens that it has when unused; `None` if it is unlimited.
    pub limit: Option<u64>,
    /// The tokens that it has left.
    pub remaining: Option<u64>,
    /// Its total for this period under a rule with `usage`, or else the limit less what is left.
    #[serde(default)]
    pub used: Option<u64>,
    /// Why one token does not fit now, if it does not.
    #[serde(default)]
    pub reason: Option<Reason>,
    /// How long until one token fits; `None` if none ever will.
    pub retry_after_ms: Option<u64>,
    /// How long until it is fully refilled.
    pub reset_ms: u64,
    /// Whether the store was unreachable, so that this is only the node's own view.
    pub degraded: bool,
    /// When its temporary limit ends, if it has one.
    pub temporary_until: Option<jiff::Timestamp>,
    /// The attributes for which a table has a row of this key's, with their values.
    #[serde(default)]
    pub looked_up: BTreeMap<String, String>,
}

impl KeyRef {
    /// The key of `rule` for these attributes.
    pub fn new(
        rule: impl Into<String>,
        attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let attributes =
            attributes.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { rule: rule.into(), attributes }
    }

    /// The place of the key's rule among `rules`, or what keeps this from naming one of its keys.
    pub(crate) fn locate(&self, rules: &Rules) -> Result<usize, KeyError> {
        let rule = &self.rule;
        let index = rules.index_of(rule).ok_or_else(|| KeyError::NoRule(rule.clone()))?;
        let per = &rules.list()[index].per;
        if let Some(missing) = per.iter().find(|name| !self.attributes.contains_key(*name)) {
            let cause = format!("rule {rule:?} counts per {missing:?}; give its value");
            return Err(KeyError::Attributes(cause));
        }
        if self.bytes().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > ATTRIBUTE_BYTES_MAX
        {
            let cause = format!("a key's attributes are at most {ATTRIBUTE_BYTES_MAX} bytes");
            return Err(KeyError::Attributes(cause));
        }
        Ok(index)
    }

    pub(crate) fn bytes(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.attributes.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()))
    }

    /// The same key as it may be stored or shown.
    pub(crate) fn concealed(&self, rules: &Rules) -> Self {
        let conceal = |(name, value): (&String, &String)| {
            let value = rules.conceal(name.as_bytes(), value.as_bytes());
            (name.clone(), String::from_utf8_lossy(&value).into_owned())
        };
        Self { rule: self.rule.clone(), attributes: self.attributes.iter().map(conceal).collect() }
    }
}

/// Why a [`KeyRef`] names no key.
pub(crate) enum KeyError {
    NoRule(String),
    Attributes(String),
}

impl TemporaryLimit {
    /// A `limit` such as `5000/s` for one key, `until` a time on the store's clock.
    pub fn new(key: KeyRef, limit: &str, burst: Option<u64>, until: jiff::Timestamp) -> Self {
        Self { key, limit: limit.to_owned(), burst, until }
    }
}
