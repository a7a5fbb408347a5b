//! Overload as an operator sees it.

use std::fmt;

use serde::Serialize;

use crate::RuleName;

/// A bucket that sheds requests by its rule's `priorities` and `fair`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Shedding {
    /// The rule.
    pub rule: RuleName,
    /// The bucket's key as text, if the rule has `per`.
    pub key: Option<String>,
    /// The highest priority that is being shed, from 0. All lower ones are shed whole.
    pub priority: u32,
    /// That priority in words; `None` for the requests that fit none.
    pub condition: Option<String>,
    /// The tokens a second that a key of weight 1 gets in it, or without `fair` all its requests.
    pub level: f64,
    /// The tokens a second that all nodes are asked for; in an outage, this node.
    pub demand: f64,
    /// The tokens a second that they have to share out.
    pub limit: f64,
    /// Whether it is only reported.
    pub shadow: bool,
    /// Each of the rule's priorities, highest first, and last the requests that fit none.
    pub priorities: Vec<PriorityShare>,
}

/// What one priority asks of a bucket that sheds requests, and what it gets.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PriorityShare {
    /// The priority in words; `None` for the requests that fit none.
    pub condition: Option<String>,
    /// The tokens a second that it asks for.
    pub demand: f64,
    /// Those that it gets.
    pub share: f64,
    /// Its keys that are large enough to be measured singly.
    pub keys: usize,
    /// Those of them that are held to their share.
    pub keys_held: usize,
}

/// The alternate form leaves out the level, which takes a second to settle.
impl fmt::Display for Shedding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { demand, limit, level, .. } = self;
        let decimals = if *limit < 20.0 { 3 } else { 0 };
        write!(f, "{demand:.decimals$}/s is asked of {limit:.decimals$}/s, so ")?;
        match (&self.condition, self.priority) {
            (Some(condition), _) => write!(f, "the priority of {condition} is shed")?,
            (None, 0) => f.write_str("the busiest keys are shed")?,
            (None, _) => f.write_str("what fits no priority is shed")?,
        }
        if f.alternate() {
            return Ok(());
        }
        write!(f, " down to a fair level of {level:.0$}/s", decimals.max(1))
    }
}
