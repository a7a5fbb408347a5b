//! One rule's meter, with what is kept from second to second.

use std::sync::Arc;

use sluicegate_core::Key;
use sluicegate_core::engine::Engine;
use sluicegate_core::rules::{Rule, Scope};

use super::meter::Meter;
use super::report::{KEYS, PackedKeys, RuleReport};
use super::{Counts, KeyUse, Limit, TopKeys};
use crate::protect::AdaptiveLimit;
use crate::{RuleName, Rules, Timestamp};

pub(super) struct RuleState {
    pub(super) name: RuleName,
    rule: Rule,
    /// The rules that it is among, which say how its keys may be shown.
    rules: Arc<Rules>,
    pub(super) meter: Arc<Meter>,
    /// The counts at the start of this second.
    total: Counts,
    /// The part of those that came in the last second.
    pub(super) recent: Counts,
    /// The seconds since the first count that is in no report yet.
    unreported_seconds: u64,
}

impl RuleState {
    /// Carries on from an `earlier` rule of the same name.
    pub(super) fn new(rule: &Rule, rules: &Arc<Rules>, earlier: Option<Self>) -> Self {
        let (rule, rules) = (rule.clone(), Arc::clone(rules));
        let Some(earlier) = earlier else {
            let (name, meter, none) =
                (RuleName::new(&rule.name), Arc::default(), Counts::default());
            return Self {
                name,
                rule,
                rules,
                meter,
                total: none,
                recent: none,
                unreported_seconds: 0,
            };
        };
        if earlier.rule.quota != rule.quota {
            earlier.meter.keys.lock().forget_fills();
        }
        Self { rule, rules, ..earlier }
    }

    /// Says whether the rule had traffic in the second that ends.
    pub(super) fn close_second(&mut self) -> bool {
        let before = std::mem::replace(&mut self.total, self.meter.counts());
        self.recent = self.total.since(&before);
        let is_busy = self.total != before;
        self.unreported_seconds += u64::from(is_busy || self.unreported_seconds > 0);
        is_busy
    }

    /// `None` if there is nothing to tell.
    pub(super) fn report(
        &self,
        engine: &Engine,
        adapted: &[AdaptiveLimit],
        now: Timestamp,
    ) -> Option<RuleReport> {
        let has_news = self.unreported_seconds > 0 || !self.meter.keys.lock().is_empty();
        has_news.then(|| RuleReport {
            name: self.name.to_string(),
            limit: self.limit(engine, adapted),
            total: self.total.pack(),
            recent: self.recent.pack(),
            seconds: self.unreported_seconds,
            keys: PackedKeys::new(self.top_keys(now)),
        })
    }

    pub(super) fn mark_reported(&mut self) {
        self.unreported_seconds = 0;
    }

    pub(super) fn limit(&self, engine: &Engine, adapted: &[AdaptiveLimit]) -> Limit {
        let Rule { quota, per_client, per_client_divisor, .. } = &self.rule;
        let clients = per_client.as_ref().map(|namespace| engine.clients(namespace));
        let quota = clients.map_or(*quota, |count| quota.scaled(count.max(1), *per_client_divisor));
        Limit::new(&self.rule, &quota, adapted.iter().find(|limit| limit.rule == self.name))
    }

    pub(super) fn top_keys(&self, now: Timestamp) -> TopKeys {
        let keys = self.meter.keys.lock().top(KEYS, &|key| self.show(key), now);
        TopKeys { fullest: self.scoped(keys.fullest), ..keys }
    }

    pub(super) fn fullest(&self, now: Timestamp) -> Vec<KeyUse> {
        self.scoped(self.meter.keys.lock().fullest(KEYS, &|key| self.show(key), now))
    }

    fn show(&self, key: &Key<'_>) -> String {
        self.rules.show_key_of(self.name.as_str(), key)
    }

    /// Where each node has buckets of its own, the nodes' paces must not be added up.
    fn scoped(&self, mut uses: Vec<KeyUse>) -> Vec<KeyUse> {
        if self.rule.scope == Scope::Node {
            uses.iter_mut().for_each(|used| (used.pace, used.fill) = (0.0, used.share()));
        }
        uses
    }
}
