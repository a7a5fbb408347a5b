//! A rule's anomaly detection. Each node judges, and tightens, the share of a key that it sees.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::protect::{Anomaly, KeyBaseline, RuleBaseline, Shift};
use crate::rules::{Rules, Scope};
use crate::{Charge, Key, Mode, Op, Quota, Rate, TokenBucket};
use arc_swap::ArcSwap;
use serde::Serialize;
use thread_local::ThreadLocal;

use super::keyed::{Entry, Keyed};
use super::log::{Event, Log};
use crate::op::{BucketOp, BucketOps};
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
    /// Its second, which is all that most requests need of it.
    second: AtomicU64,
    requests: ThreadLocal<Count>,
}

/// One thread's requests from keys that are not tightened, and how many of them the tick has seen.
#[derive(Default)]
#[repr(align(64))]
struct Count {
    counted: AtomicU64,
    seen: AtomicU64,
}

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

    /// Counts the request of the last operation, and adds one that holds its key back if that is tightened.
    #[inline(never)]
    pub(super) fn watch(&self, ops: &mut BucketOps<'_>, log: &Log, now: Timestamp) {
        let Some(own) = ops.last() else { return };
        let allowance = if own.takes {
            self.count(own.key.as_bytes(), log, now)
        } else {
            self.seen.keys.if_marked(&own.key, |baseline| baseline.allowance()).flatten()
        };
        if let Some(allowance) = allowance {
            self.restrain(ops, allowance);
        }
    }

    /// Counts a request, and gives the requests a second that its key is held to, if it is tightened.
    #[inline(never)]
    pub(super) fn count(&self, key: &[u8], log: &Log, now: Timestamp) -> Option<u64> {
        let (key, seen) = (&Key::from_bytes(key), &*self.seen);
        let (second, mut shift) = (seen.second.load(Acquire), None);
        let count = |baseline: &mut KeyBaseline| {
            if baseline.second() < second {
                shift = baseline.catch_up(&self.settings, &seen.rule_baseline.load());
            }
            baseline.count();
            baseline.allowance().unwrap_or(0)
        };
        let new = || KeyBaseline::new(&seen.rule_baseline.load());
        let allowance = seen.keys.update(key, new, count).filter(|&it| it > 0);
        if let Some(shift) = shift {
            report(log, key, shift, now);
        }
        if allowance.is_none() {
            let requests = &seen.requests.get_or_default().counted;
            requests.store(requests.load(Relaxed) + 1, Relaxed);
        }
        allowance
    }

    /// Adds the operation that holds the key of the last to its `allowance`.
    #[cold]
    pub(super) fn restrain(&self, ops: &mut BucketOps<'_>, allowance: u64) {
        let (Some(own), Some(rate)) = (ops.last(), Rate::new(allowance, Micros::SECOND)) else {
            return;
        };
        let quota = Quota::TokenBucket(TokenBucket { rate, burst: allowance });
        let op = if own.takes { Op::Take } else { Op::Peek };
        let restraint =
            own.secondary(self.buckets, Charge { quota, tokens: 1, op, mode: self.settings.mode });
        ops.push(BucketOp { scope: Scope::Node, ..restraint });
    }

    pub(super) fn tick(&self, log: &Log, now: Timestamp) {
        let Seen { keys, rule_baseline: shared, requests, .. } = &*self.seen;
        let (mut rule_baseline, second) = (**shared.load(), now.0 / Micros::SECOND.0);
        if second > rule_baseline.second() {
            let new = |count: &Count| {
                let counted = count.counted.load(Relaxed);
                counted.saturating_sub(count.seen.fetch_max(counted, Relaxed))
            };
            let requests = requests.iter().map(new).sum();
            rule_baseline.advance(&self.settings, requests, second);
            shared.store(Arc::new(rule_baseline));
            self.seen.second.store(second, Release);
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
