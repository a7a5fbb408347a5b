//! A rule's anomaly detection. Each node judges, and tightens, the share of a key that it sees.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::protect::{Anomaly, KeyBaseline, RuleBaseline, Shift};
use crate::rules::{Rules, Scope};
use crate::{Charge, Key, Mode, Op, Quota, Rate, TokenBucket};
use arc_swap::ArcSwap;
use serde::Serialize;
use thread_local::ThreadLocal;

use super::keyed::{Entry, Keyed};
use super::log::{Event, Log};
use crate::op::BucketOp;
use crate::{Micros, RuleName, Timestamp};

/// A key that is held near its usual demand.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TightenedKey {
    /// The rule.
    pub rule: RuleName,
    /// The key as text.
    pub key: String,
    /// The requests a second that it usually sends this node.
    pub usual: f64,
    /// The requests a second that this node allows it.
    pub allowed: u64,
    /// Whether it is only reported.
    pub shadow: bool,
}

impl Entry for KeyBaseline {
    #[inline]
    fn is_marked(&self) -> bool {
        self.allowance().is_some()
    }

    fn worth(&self) -> f64 {
        self.evidence()
    }
}

pub(super) struct Anomalies {
    settings: Anomaly,
    /// The name that tightened keys' buckets are kept under.
    buckets: RuleName,
    pub(super) seen: Arc<Seen>,
}

#[derive(Default)]
pub(super) struct Seen {
    pub(super) keys: Keyed<KeyBaseline>,
    /// Only the tick writes it.
    rule_baseline: ArcSwap<RuleBaseline>,
    /// Each thread's requests in this second, from keys that are not tightened.
    requests: ThreadLocal<Count>,
}

#[derive(Default)]
#[repr(align(64))]
struct Count(AtomicU64);

impl Anomalies {
    pub(super) fn new(
        mut settings: Anomaly,
        rule: (RuleName, Mode),
        earlier: Option<&Self>,
    ) -> Self {
        if rule.1 == Mode::Shadow {
            settings.mode = Mode::Shadow;
        }
        Self {
            settings,
            buckets: RuleName::new(&format!("sluicegate:anomaly:{}", rule.0)),
            seen: earlier.map(|earlier| Arc::clone(&earlier.seen)).unwrap_or_default(),
        }
    }

    /// Counts the operation's request, and returns the operation that holds its key back if that is tightened.
    #[inline]
    pub(super) fn watch<'a>(
        &self,
        own: &BucketOp<'a>,
        log: &Log,
        now: Timestamp,
    ) -> Option<BucketOp<'a>> {
        if !own.takes {
            let allowance =
                self.seen.keys.if_marked(&own.key, |baseline| baseline.allowance())??;
            return self.restraint(own, allowance, Op::Peek);
        }
        let rule_baseline = self.seen.rule_baseline.load();
        let count = |baseline: &mut KeyBaseline| {
            let shift = baseline.catch_up(&self.settings, &rule_baseline);
            baseline.count();
            (shift, baseline.allowance())
        };
        let (shift, allowance) = self
            .seen
            .keys
            .update(&own.key, || KeyBaseline::new(&rule_baseline), count)
            .unwrap_or_default();
        if let Some(shift) = shift {
            report(log, &own.key, shift, now);
        }
        if allowance.is_none() {
            self.seen.requests.get_or_default().0.fetch_add(1, Relaxed);
        }
        self.restraint(own, allowance?, Op::Take)
    }

    #[cold]
    fn restraint<'a>(&self, own: &BucketOp<'a>, allowance: u64, op: Op) -> Option<BucketOp<'a>> {
        let bucket = TokenBucket { rate: Rate::new(allowance, Micros::SECOND)?, burst: allowance };
        let charge =
            Charge { quota: Quota::TokenBucket(bucket), tokens: 1, op, mode: self.settings.mode };
        let mut restraint = own.secondary(self.buckets, charge);
        restraint.scope = Scope::Node;
        Some(restraint)
    }

    pub(super) fn tick(&self, log: &Log, now: Timestamp) {
        let Seen { keys, rule_baseline: shared, requests } = &*self.seen;
        let (mut rule_baseline, second) = (**shared.load(), now.0 / Micros::SECOND.0);
        if second > rule_baseline.second() {
            let requests = requests.iter().map(|count| count.0.swap(0, Relaxed)).sum();
            rule_baseline.advance(&self.settings, requests, second);
            shared.store(Arc::new(rule_baseline));
            // A tightened key that has gone silent is released all the same.
            for (key, shift) in
                keys.each_marked(|baseline| baseline.catch_up(&self.settings, &rule_baseline))
            {
                report(log, &key, shift, now);
            }
        }
        keys.sweep_some(|baseline| baseline.is_stale(&self.settings, &rule_baseline));
    }

    pub(super) fn tightened(
        &self,
        rule: RuleName,
        rules: &Rules,
    ) -> impl Iterator<Item = TightenedKey> {
        let shadow = self.settings.mode == Mode::Shadow;
        let keys =
            self.seen.keys.each_marked(|baseline| Some((baseline.usual(), baseline.allowance()?)));
        keys.into_iter().map(move |(key, (usual, allowed))| TightenedKey {
            rule,
            key: rules.show_key_of(rule.as_str(), &key),
            usual,
            allowed,
            shadow,
        })
    }
}

fn report(log: &Log, key: &Key<'_>, shift: Shift, now: Timestamp) {
    let event = if shift == Shift::Released { Event::KeyReleased } else { Event::KeyTightened };
    log.record(key, event, shift, now);
}
