//! Breakers, adaptive limits and anomaly detection, as a limiter runs them.
//!
//! ```
//! use sluicegate::{Limiter, Outcome, Reason, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: bank, breaker: {window: 1min}}]")?);
//! for _ in 0..5 {
//!     limiter.check(&[("api", "pay")]).take_ticket().unwrap().done(Outcome::Error, None);
//! }
//! assert_eq!(limiter.check(&[("api", "pay")]).reason(), Some(Reason::BreakerOpen));
//! assert_eq!(limiter.protections().changes()[0].reason, "5 of 5 calls failed");
//! # Ok::<(), sluicegate::Error>(())
//! ```

mod adaptive;
mod anomaly;
mod breaker;
mod keyed;
mod log;
mod protection;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
pub use sluicegate_core::protect::Position;
use sluicegate_core::rules::Rule;

pub use self::adaptive::AdaptiveLimit;
use self::adaptive::Report;
pub use self::anomaly::TightenedKey;
pub use self::breaker::BreakerStatus;
pub use self::log::{Change, Event};
pub(crate) use self::protection::Protection;
use crate::store::Membership;
use crate::{RuleName, Timestamp};

/// The board's topic for adaptive limits; the number is the version of its format.
const ADAPTIVE_TOPIC: &str = "adaptive.1";
/// Load may overshoot 1, but a figure above this is a percentage by mistake.
const LOAD_MAX: f64 = 2.0;

/// Why a load figure was not taken.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoadError {
    /// The figure is out of range.
    #[error("the load is {0}, and must be a share such as 0.85 for 85%, from 0 to {LOAD_MAX}")]
    NotAShare(f64),
    /// No adaptive rule has this name.
    #[error("no adaptive rule is named {0:?}")]
    UnknownRule(String),
    /// There is no adaptive rule at all.
    #[error("no rule is adaptive, so nothing would use the load")]
    NoRule,
}

/// The protections of all of a limiter's rules. Their state outlives a reload, under the rule's name.
#[derive(Default)]
pub struct Protections {
    /// In the order of the rules.
    list: ArcSwap<Vec<Arc<Protection>>>,
    ticked_at: AtomicU64,
    /// Whether the board holds reports of this node.
    has_posted: AtomicBool,
}

impl Protections {
    /// Tells the named adaptive rule, or all of them, how loaded the backend is: its CPU, pool use or
    /// the like, where 1 is full. In a fleet the highest figure that is current on any node counts.
    pub fn post_load(&self, rule: Option<&str>, load: f64) -> Result<(), LoadError> {
        if !(0.0..=LOAD_MAX).contains(&load) {
            return Err(LoadError::NotAShare(load));
        }
        let told = self.collect(|name, protection| {
            let is_meant = rule.is_none_or(|rule| rule == name.as_str());
            protection.adapter.as_ref().filter(|_| is_meant).map(|adapter| adapter.post_load(load))
        });
        match rule {
            _ if !told.is_empty() => Ok(()),
            Some(rule) => Err(LoadError::UnknownRule(rule.to_owned())),
            None => Err(LoadError::NoRule),
        }
    }

    /// Where each adaptive limit stands.
    pub fn limits(&self) -> Vec<AdaptiveLimit> {
        self.collect(|name, protection| Some(protection.adapter.as_ref()?.status(name)))
    }

    /// The breakers of each rule that has any.
    pub fn breakers(&self) -> Vec<BreakerStatus> {
        let now = Timestamp(self.ticked_at.load(Relaxed));
        self.collect(|name, protection| Some(protection.breakers.as_ref()?.status(name, now)))
    }

    /// The keys that are tightened now.
    pub fn tightened(&self) -> Vec<TightenedKey> {
        let of_rule = |name, protection: &Protection| {
            Some(protection.anomalies.as_ref()?.tightened(name).collect::<Vec<_>>())
        };
        self.collect(of_rule).concat()
    }

    /// The last 256 changes of each rule, oldest first.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = self.collect(|_, protection| Some(protection.log.changes())).concat();
        changes.sort_by_key(|change| change.at);
        changes
    }

    fn collect<T>(&self, mut read: impl FnMut(RuleName, &Protection) -> Option<T>) -> Vec<T> {
        self.list
            .load()
            .iter()
            .filter_map(|protection| read(protection.log.rule, protection))
            .collect()
    }

    /// The protection of each of these rules, which replace the earlier ones; `None` where it has none.
    pub(crate) fn install(&self, rules: &[(RuleName, &Rule)]) -> Vec<Option<Arc<Protection>>> {
        let list = self.list.load();
        let earlier: foldhash::HashMap<_, _> =
            list.iter().map(|protection| (protection.log.rule, &**protection)).collect();
        let installed: Vec<_> = rules
            .iter()
            .map(|&(name, rule)| {
                Protection::of(name, rule, earlier.get(&name).copied()).map(Arc::new)
            })
            .collect();
        self.list.store(Arc::new(installed.iter().flatten().cloned().collect()));
        installed
    }

    /// Called every 100 ms of the limiter's clock, as far as that clock moves.
    pub(crate) fn tick(&self, board: &Membership, now: Timestamp) {
        self.ticked_at.store(now.0, Relaxed);
        let (mut heard, mut told) = (None, BTreeMap::new());
        for protection in self.list.load().iter() {
            protection.tick(now);
            let (Some(adapter), log) = (&protection.adapter, &protection.log) else { continue };
            let posts =
                heard.get_or_insert_with(|| board.read::<BTreeMap<String, Report>>(ADAPTIVE_TOPIC));
            let others = posts
                .iter_mut()
                .filter(|(node, _)| adapter.is_shared && **node != board.node())
                .filter_map(|(&node, post)| Some((node, post.remove(log.rule.as_str())?)));
            let report = adapter.tick(board.node(), others.collect(), log, now);
            told.extend(adapter.is_shared.then_some((log.rule.as_str(), report)));
        }
        if self.has_posted.swap(!told.is_empty(), Relaxed) || !told.is_empty() {
            board.publish(ADAPTIVE_TOPIC, &told);
        }
    }
}
