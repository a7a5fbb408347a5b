//! The keys that the nodes' protections are holding back.

use serde::{Deserialize, Serialize};

use super::keys::printable;
use crate::protect::{BreakerStatus, Position, TightenedKey};

/// Tripped breakers and tightened keys, each of which holds on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restrictions {
    /// The breakers that are not closed.
    pub breakers: Vec<Restricted<Tripped>>,
    /// The keys that are held near their usual demand.
    pub tightened: Vec<Restricted<Tightened>>,
}

/// One key under one rule on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restricted<T> {
    /// The node's name.
    pub node: String,
    /// The rule's name.
    pub rule: String,
    /// The key, as text without control characters.
    pub key: String,
    /// What is being done to it.
    #[serde(flatten)]
    pub how: T,
}

/// A breaker that is not closed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tripped {
    /// Where it stands.
    pub position: Position,
}

/// A key that is held near its usual demand.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tightened {
    /// The requests a second that it usually sends the node.
    pub usual: f64,
    /// The requests a second that the node allows it.
    pub allowed: u64,
    /// Whether it is only reported.
    pub shadow: bool,
}

impl<T: Copy> Restricted<T> {
    fn new(node: &str, rule: &str, key: &str, how: T) -> Self {
        Self { node: node.to_owned(), rule: rule.to_owned(), key: printable(key), how }
    }

    fn on(&self, node: &str) -> Self {
        Self::new(node, &self.rule, &self.key, self.how)
    }
}

impl Restrictions {
    /// The first `length` of each kind on one node.
    pub(super) fn new(
        node: &str,
        breakers: &[BreakerStatus],
        tightened: &[TightenedKey],
        length: usize,
    ) -> Self {
        let breakers = breakers.iter().flat_map(|BreakerStatus { rule, tripped, .. }| {
            tripped.iter().map(|&(ref key, position)| {
                Restricted::new(node, rule.as_str(), key, Tripped { position })
            })
        });
        let tightened = tightened.iter().map(|it| {
            let how = Tightened { usual: it.usual, allowed: it.allowed, shadow: it.shadow };
            Restricted::new(node, it.rule.as_str(), &it.key, how)
        });
        Self {
            breakers: breakers.take(length).collect(),
            tightened: tightened.take(length).collect(),
        }
    }

    /// Adds the first `length` of each kind that another node has reported.
    pub(super) fn extend(&mut self, node: &str, reported: &Self, length: usize) {
        self.breakers.extend(reported.breakers.iter().take(length).map(|it| it.on(node)));
        self.tightened.extend(reported.tightened.iter().take(length).map(|it| it.on(node)));
    }
}
