//! A rule's adaptive limit, which is one limit for the whole fleet.
//!
//! Every node posts a running total of what it saw, and its copy of the controller. All take over the
//! copy that has made the most steps, and the node with the lowest id makes the next step from the sum
//! of the totals. So a node that joins inherits the limit, and one that leaves takes nothing with it.
//!
//! A new limit reaches the others within two heartbeats. Until then they charge the same bucket at the
//! previous rate, and usage is kept in tokens, so the fleet stays within the higher of the two.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::protect::{Adaptive, Cause, Controller, Load, Reading, Sample};
use crate::rules::{Rule, Scope};
use crate::{Charge, Fit, Key, Op, Quota};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thread_local::ThreadLocal;

use super::log::{Event, Log};
use crate::membership::NodeId;
use crate::memory::lock::Lock;
use crate::op::BucketOp;
use crate::{Micros, Operation, Reason, RuleName, Timestamp};

/// How many of a rule's quotas each thread keeps scaled.
const SCALED_QUOTAS_MAX: usize = 8;
/// How long a step waits for news from every node. Part of a fleet gives a skewed sample.
const REPORT_WAIT: Micros = Micros::from_millis(600);
/// More steps than any fleet makes. A node that followed such a count could never be overtaken.
const STEPS_MAX: u64 = 1 << 53;

/// Where an adaptive limit stands.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AdaptiveLimit {
    /// The rule.
    pub rule: RuleName,
    /// The limit now, in tokens a second.
    pub per_second: f64,
    /// The rule's own `limit`, in tokens a second.
    pub configured: f64,
    /// Why it last moved, if it has.
    pub reason: Option<String>,
}

/// What one node tells the others about one rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    total: Sample,
    load: Option<f64>,
    steps: u64,
    controller: Controller,
}

pub(super) struct Adapter {
    settings: Adaptive,
    quota: Quota,
    has_one_bucket: bool,
    pub(super) is_shared: bool,
    state: Arc<State>,
}

struct State {
    /// Rises whenever the controller may scale a quota differently.
    version: AtomicU64,
    threads: ThreadLocal<Lock<Local>>,
    control: Mutex<Control>,
}

/// One thread's part. Only the tick ever competes for its lock.
#[derive(Default)]
#[repr(align(64))]
struct Local {
    sample: Sample,
    version: u64,
    controller: Option<Controller>,
    scaled: Vec<(Quota, Quota)>,
}

struct Control {
    own: Report,
    load: Load,
    ticked_at: Option<Timestamp>,
    /// The time since the last step, and each node's total then.
    elapsed: Micros,
    counted: BTreeMap<NodeId, Sample>,
}

impl Adapter {
    /// `None` if the rule has no limit that could move.
    pub(super) fn new(rule: &Rule, earlier: Option<&Self>) -> Option<Self> {
        let (settings, base) = (rule.adaptive?, rule.quota.rate()?.per_second());
        let state =
            earlier.map_or_else(|| State::new(base).into(), |earlier| Arc::clone(&earlier.state));
        let mut control = state.control.lock();
        if control.own.controller.base() != base {
            control.own.controller = Controller::new(base);
        }
        control.own.controller.bound(&settings);
        state.version.fetch_add(1, Release);
        drop(control);
        Some(Self {
            settings,
            quota: rule.quota,
            has_one_bucket: rule.per.is_empty(),
            is_shared: rule.scope == Scope::Fleet,
            state,
        })
    }

    /// Scales the charge's quota as the limit is.
    #[inline]
    pub(super) fn scale(&self, charge: &mut Charge) {
        let written = charge.quota;
        charge.quota = self.state.scaled(&written);
        // A cost that the rule as written has room for may have to wait, but is never too large.
        let room = charge.tokens.min(written.limit().unwrap_or(0));
        match &mut charge.quota {
            Quota::TokenBucket(bucket) => bucket.burst = bucket.burst.max(room),
            Quota::SlidingWindow(window) => window.limit = window.limit.max(room),
            Quota::FixedWindow(window) => window.limit = window.limit.max(room),
            _ => {}
        }
    }

    #[inline(never)]
    pub(super) fn after(&self, op: &BucketOp<'_>, admitted: bool) {
        if !op.takes && op.charge.op != Op::Force {
            return;
        }
        let sample = &mut self.state.threads.get_or_default().lock().sample;
        if admitted {
            sample.admitted += op.charge.tokens as f64;
            sample.issued += u64::from(op.token.is_some());
        }
        let must_wait = matches!(op.fit(), Fit::RetryIn(_) | Fit::After(Micros(1..)));
        sample.held_back += u64::from(must_wait && op.cause == Reason::Limit);
    }

    #[inline(never)]
    pub(super) fn ended(&self, latency: Micros, failed: bool) {
        let mut local = self.state.threads.get_or_default().lock();
        local.sample.end(latency, self.settings.target_latency, failed);
    }

    pub(super) fn is_slow(&self, latency: Micros) -> bool {
        latency > self.settings.target_latency
    }

    pub(super) fn post_load(&self, figure: f64) {
        let mut control = self.state.control.lock();
        control.load.post(figure);
        control.own.total.load_posts += 1;
    }

    /// Follows or leads the `others`, and returns what to tell them.
    pub(super) fn tick(
        &self,
        node: NodeId,
        mut others: BTreeMap<NodeId, Report>,
        log: &Log,
        now: Timestamp,
    ) -> Report {
        let mut seen = Sample::default();
        for local in &self.state.threads {
            seen.add(&std::mem::take(&mut local.lock().sample));
        }
        let mut control = self.state.control.lock();
        let before = control.own.controller.clone();
        control.watch(seen, now);
        // A node with another `limit` has yet to hear of an edit, or this one has. JSON may round.
        others.retain(|_, other| (other.controller.base() / before.base() - 1.0).abs() < 1e-9);
        control.follow(&others, &self.settings);
        self.lead(&mut control, node, &others);
        let own = control.own.clone();
        drop(control);

        if own.controller != before {
            self.state.version.fetch_add(1, Release);
        }
        let (from, to) = (before.limit(), own.controller.limit());
        if (to / from - 1.0).abs() > 1e-9 {
            let cause = own.controller.cause().unwrap_or(Cause::Quiet);
            log.record(&Key::SHARED, Event::LimitMoved { from, to }, cause, now);
        }
        own
    }

    /// Makes a step if one is due. A follower only keeps count, so that it can take over at any time.
    fn lead(&self, control: &mut Control, node: NodeId, others: &BTreeMap<NodeId, Report>) {
        let Control { own, elapsed, counted, .. } = control;
        let reports = || others.iter().map(|(&id, report)| (id, report)).chain([(node, &*own)]);
        counted.retain(|id, _| *id == node || others.contains_key(id));
        counted.entry(node).or_default();
        let (mut sample, mut is_whole) = (Sample::default(), true);
        for (id, report) in reports() {
            let earlier = counted.entry(id).or_insert_with(|| report.total.clone());
            is_whole &= report.total.seconds > earlier.seconds;
            sample.add(&report.total.since(earlier));
        }
        let reading = Reading {
            sample: &sample,
            elapsed: *elapsed,
            load: reports().filter_map(|(_, report)| report.load).reduce(f64::max),
            sharers: self.has_one_bucket.then_some(others.len() + 1),
        };
        if (!is_whole && *elapsed < REPORT_WAIT) || !Controller::is_due(&self.settings, &reading) {
            return;
        }
        *counted = reports().map(|(id, report)| (id, report.total.clone())).collect();
        *elapsed = Micros::ZERO;
        if others.keys().all(|&other| node < other) {
            own.controller.step(&self.settings, &self.quota, &reading);
            own.steps += 1;
        }
    }

    pub(super) fn status(&self, rule: RuleName) -> AdaptiveLimit {
        let controller = &self.state.control.lock().own.controller;
        AdaptiveLimit {
            rule,
            per_second: controller.limit(),
            configured: controller.base(),
            reason: controller.cause().map(|cause| cause.to_string()),
        }
    }
}

impl State {
    fn new(base: f64) -> Self {
        let controller = Controller::new(base);
        let control = Control {
            own: Report { total: Sample::default(), load: None, steps: 0, controller },
            load: Load::default(),
            ticked_at: None,
            elapsed: Micros::ZERO,
            counted: BTreeMap::new(),
        };
        Self { version: AtomicU64::new(0), threads: ThreadLocal::new(), control: control.into() }
    }

    #[inline]
    fn scaled(&self, quota: &Quota) -> Quota {
        let mut local = self.threads.get_or_default().lock();
        let version = self.version.load(Acquire);
        if local.version == version
            && let Some((_, scaled)) = local.scaled.iter().find(|(written, _)| written == quota)
        {
            return *scaled;
        }
        self.scale_anew(&mut local, version, quota)
    }

    #[cold]
    fn scale_anew(&self, local: &mut Local, version: u64, quota: &Quota) -> Quota {
        if local.version != version {
            (local.version, local.controller) = (version, None);
            local.scaled.clear();
        }
        let latest = || self.control.lock().own.controller.clone();
        let scaled = local.controller.get_or_insert_with(latest).scale(quota);
        if local.scaled.len() < SCALED_QUOTAS_MAX {
            local.scaled.push((*quota, scaled));
        }
        scaled
    }
}

impl Control {
    /// Adds what this node has `seen` since the last tick.
    fn watch(&mut self, mut seen: Sample, now: Timestamp) {
        let passed = self.ticked_at.replace(now).map_or(Micros::ZERO, |last| now.since(last));
        seen.seconds = passed.as_secs_f64();
        seen.allowed = seen.seconds * self.own.controller.limit();
        self.own.total.add(&seen);
        self.own.load = self.load.after(passed);
        self.elapsed = self.elapsed + passed;
    }

    fn follow(&mut self, others: &BTreeMap<NodeId, Report>, settings: &Adaptive) {
        let later = self.own.steps + 1..STEPS_MAX;
        let ahead = others.values().filter(|other| later.contains(&other.steps));
        if let Some(latest) = ahead.max_by_key(|other| other.steps) {
            self.own.steps = latest.steps;
            self.own.controller.follow(&latest.controller);
            self.own.controller.bound(settings);
        }
    }
}
