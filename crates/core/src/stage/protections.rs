//! The stages of all of a limiter's rules, as an operator sees them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;

use super::adaptive::Report;
use super::fair::Reports;
use super::{AdaptiveLimit, BreakerStatus, Change, Shedding, Stages, TightenedKey};
use crate::membership::Membership;
use crate::rules::Rules;
use crate::{RuleName, Timestamp};

/// The membership's topic for adaptive limits; the number is the version of its format.
const ADAPTIVE_TOPIC: &str = "adaptive.1";
/// The same for priorities and fair shares.
const FAIR_TOPIC: &str = "fair.1";
/// Load may overshoot 1, but a figure above this is a percentage by mistake.
const LOAD_MAX: f64 = 2.0;

/// Why a load figure was not taken.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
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
    list: ArcSwap<Vec<Arc<Stages>>>,
    /// Says how keys may be shown.
    rules: ArcSwap<Rules>,
    ticked_at: AtomicU64,
    /// Whether the membership holds reports of this node on adaptive limits, and on fair shares.
    has_reported: [AtomicBool; 2],
}

impl Protections {
    /// Tells the named adaptive rule, or all of them, how loaded the backend is: its CPU, pool use or
    /// the like, where 1 is full. In a fleet the highest figure that is current on any node counts.
    pub fn post_load(&self, rule: Option<&str>, load: f64) -> Result<(), LoadError> {
        if !(0.0..=LOAD_MAX).contains(&load) {
            return Err(LoadError::NotAShare(load));
        }
        let told = self.collect(|name, stages| {
            let is_meant = rule.is_none_or(|rule| rule == name.as_str());
            stages.adapter.as_ref().filter(|_| is_meant).map(|adapter| adapter.post_load(load))
        });
        match rule {
            _ if !told.is_empty() => Ok(()),
            Some(rule) => Err(LoadError::UnknownRule(rule.to_owned())),
            None => Err(LoadError::NoRule),
        }
    }

    /// Where each adaptive limit stands.
    pub fn limits(&self) -> Vec<AdaptiveLimit> {
        self.collect(|name, stages| Some(stages.adapter.as_ref()?.status(name)))
    }

    /// The breakers of each rule that has any.
    pub fn breakers(&self) -> Vec<BreakerStatus> {
        let now = Timestamp(self.ticked_at.load(Relaxed));
        self.collect(|name, stages| {
            Some(stages.breakers.as_ref()?.status(name, &self.rules.load(), now))
        })
    }

    /// The keys that are tightened now.
    pub fn tightened(&self) -> Vec<TightenedKey> {
        let of_rule = |name, stages: &Stages| {
            Some(stages.anomalies.as_ref()?.tightened(name, &self.rules.load()).collect::<Vec<_>>())
        };
        self.collect(of_rule).concat()
    }

    /// The buckets that shed requests by `priorities` and `fair` now.
    pub fn shedding(&self) -> Vec<Shedding> {
        self.collect(|name, stages| Some(stages.sharing.as_ref()?.status(name, &self.rules.load())))
            .concat()
    }

    /// How many keys the breakers, the anomaly detection and the fair shares of all rules remember.
    pub fn keys(&self) -> usize {
        let of_rule = |_, stages: &Stages| {
            let circuits = stages.breakers.iter().map(|it| it.circuits.len());
            let histories = stages.anomalies.iter().map(|it| it.seen.keys.len());
            let flows = stages.sharing.iter().map(|it| it.len());
            Some(circuits.chain(histories).chain(flows).sum::<usize>())
        };
        self.collect(of_rule).into_iter().sum()
    }

    /// The last 256 changes of each rule, oldest first.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes =
            self.collect(|_, stages| Some(stages.log.changes(&self.rules.load()))).concat();
        changes.sort_by_key(|change| change.at);
        changes
    }

    fn collect<T>(&self, mut read: impl FnMut(RuleName, &Stages) -> Option<T>) -> Vec<T> {
        self.list.load().iter().filter_map(|stages| read(stages.log.rule, stages)).collect()
    }

    /// The stages of each of these rules, which replace the earlier ones; `None` where it has none.
    pub(crate) fn install(
        &self,
        rules: &Arc<Rules>,
        names: &[RuleName],
    ) -> Vec<Option<Arc<Stages>>> {
        let list = self.list.load();
        let earlier: foldhash::HashMap<_, _> = list.iter().map(|it| (it.log.rule, &**it)).collect();
        let stages = |(index, &name): (usize, &RuleName)| {
            let holds = rules.limits_concurrency(index);
            Stages::of(name, &rules.list()[index], holds, earlier.get(&name).copied()).map(Arc::new)
        };
        let installed: Vec<_> = names.iter().enumerate().map(stages).collect();
        self.rules.store(Arc::clone(rules));
        self.list.store(Arc::new(installed.iter().flatten().cloned().collect()));
        installed
    }

    /// Called every 100 ms of the limiter's clock, as far as that clock moves, in a fleet of `nodes`.
    pub(crate) fn tick(&self, membership: &Membership, nodes: u32, now: Timestamp) {
        self.ticked_at.store(now.0, Relaxed);
        self.share_out(membership, nodes, now);
        let (mut heard, mut told) = (None, BTreeMap::new());
        for stages in self.list.load().iter() {
            stages.tick(now);
            let (Some(adapter), log) = (&stages.adapter, &stages.log) else { continue };
            let posts = heard
                .get_or_insert_with(|| membership.read::<BTreeMap<String, Report>>(ADAPTIVE_TOPIC));
            let others = posts
                .iter_mut()
                .filter(|(node, _)| adapter.is_shared && **node != membership.node())
                .filter_map(|(&node, post)| Some((node, post.remove(log.rule.as_str())?)));
            let report = adapter.tick(membership.node(), others.collect(), log, now);
            told.extend(adapter.is_shared.then_some((log.rule.as_str(), report)));
        }
        if self.has_reported[0].swap(!told.is_empty(), Relaxed) || !told.is_empty() {
            membership.publish(ADAPTIVE_TOPIC, &told);
        }
    }

    fn share_out(&self, membership: &Membership, nodes: u32, now: Timestamp) {
        let (mut heard, mut told) = (None, BTreeMap::new());
        for stages in self.list.load().iter() {
            let (Some(sharing), log) = (&stages.sharing, &stages.log) else { continue };
            let posts = heard
                .get_or_insert_with(|| membership.read::<BTreeMap<String, Reports>>(FAIR_TOPIC));
            let others = posts
                .iter_mut()
                .filter(|(node, _)| sharing.is_shared && **node != membership.node())
                .filter_map(|(_, post)| post.remove(log.rule.as_str()));
            let reports = sharing.tick(others.collect(), nodes, log, now);
            if sharing.is_shared && !reports.is_empty() {
                told.insert(log.rule.as_str(), reports);
            }
        }
        if self.has_reported[1].swap(!told.is_empty(), Relaxed) || !told.is_empty() {
            membership.publish(FAIR_TOPIC, &told);
        }
    }
}
