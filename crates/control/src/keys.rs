//! What an operator does to one key: look at it, reset it, or give it its own limit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicegate_core::rules::Selected;
use sluicegate_core::{Fit, Key, Quota};

use super::LiveError;
use crate::Host;
use crate::Inspection;
use sluicegate_core::Timestamp;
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
    /// The key, for people to read.
    pub key: String,
    /// What it is allowed, in words, such as `5000/s, burst 8000`.
    pub quota: String,
    /// The tokens that it has when unused; `None` if it is unlimited.
    pub limit: Option<u64>,
    /// The tokens that it has left.
    pub remaining: Option<u64>,
    /// How long until one token fits; `None` if none ever will.
    pub retry_after_ms: Option<u64>,
    /// How long until it is as good as new.
    pub reset_ms: u64,
    /// Whether the store was unreachable, so that this is only the node's own view.
    pub degraded: bool,
    /// When its temporary limit ends, if it has one.
    pub temporary_until: Option<jiff::Timestamp>,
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

    pub(super) fn select<'r>(
        &self,
        rules: &'r Rules,
        now: Timestamp,
    ) -> Result<Selected<'r, '_>, LiveError> {
        let rule = &self.rule;
        let index = rules
            .index_of(rule)
            .ok_or_else(|| LiveError::NotFound(format!("no rule is named {rule:?}")))?;
        if let Some(missing) =
            rules.list()[index].per.iter().find(|name| !self.attributes.contains_key(*name))
        {
            return Err(LiveError::BadRequest(format!(
                "rule {rule:?} counts per {missing:?}; give its value"
            )));
        }
        let attributes =
            self.attributes.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        if attributes.clone().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > ATTRIBUTE_BYTES_MAX
        {
            return Err(LiveError::BadRequest(format!(
                "a key's attributes are at most {ATTRIBUTE_BYTES_MAX} bytes"
            )));
        }
        Ok(rules.select_rule(index, attributes, now))
    }

    /// Whether this is another spelling of `rule`'s `key`.
    pub(super) fn names(&self, rules: &Rules, rule: &str, key: &Key<'_>) -> bool {
        self.rule == rule && self.select(rules, Timestamp::EPOCH).is_ok_and(|own| own.key == *key)
    }
}

impl TemporaryLimit {
    pub(super) fn lasts_at(&self, now: Timestamp) -> bool {
        now < self.until.into()
    }

    pub(super) fn apply(&self, rules: &mut Rules) -> Result<(), LiveError> {
        let Selected { index, key, .. } = self.key.select(rules, Timestamp::EPOCH)?;
        let applied =
            rules.set_temporary_limit(index, &key, &self.limit, self.burst, self.until.into());
        applied
            .map(drop)
            .map_err(|cause| LiveError::BadRequest(format!("rule {:?}: {cause}", self.key.rule)))
    }
}

pub(super) fn inspect(
    host: &dyn Host,
    key: &KeyRef,
    limits: &[TemporaryLimit],
) -> Result<KeyState, LiveError> {
    let rules = &host.rules();
    let selected = key.select(rules, host.now())?;
    let Inspection { quota, verdict, degraded } = host.inspect(rules, &selected);
    let temporary = limits.iter().find(|limit| limit.key.names(rules, &key.rule, &selected.key));
    Ok(KeyState {
        rule: key.rule.clone(),
        key: selected.key.to_string(),
        quota: quota.to_string(),
        limit: quota.limit(),
        remaining: (quota != Quota::Unlimited).then_some(verdict.level.remaining),
        retry_after_ms: match verdict.fit {
            Fit::After(_) => Some(0),
            Fit::RetryIn(wait) => Some(wait.millis_up()),
            Fit::TooLarge | Fit::Blocked => None,
        },
        reset_ms: verdict.level.reset.millis_up(),
        degraded,
        temporary_until: temporary.map(|limit| limit.until),
    })
}

/// Forgets a key's usage in the store that holds it.
pub(super) fn reset(host: &dyn Host, key: &KeyRef) -> Result<(), LiveError> {
    let rules = &host.rules();
    let is_reached = host.reset(rules, &key.select(rules, host.now())?);
    is_reached.then_some(()).ok_or_else(LiveError::unreachable)
}

/// Does this node's part in a reset that another has made.
pub(super) fn follow_reset(host: &dyn Host, key: &KeyRef) {
    let rules = &host.rules();
    // This node's rule may count per other attributes, and then it has no such key.
    if let Ok(bucket) = key.select(rules, host.now()) {
        host.forget(rules, &bucket);
    }
}
