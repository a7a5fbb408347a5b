//! The counting that is on the path of a check.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use sluicegate_core::engine::Decided;
use sluicegate_core::{Charge, Fit, Key, Mode, Op, Operation, Verdict};
use thread_local::ThreadLocal;

use super::counter::Counter;
use super::keys::{Keys, Sample};
use super::{Counts, Decisions};
use crate::Timestamp;
use crate::clock::Clock;
use crate::histogram::Histogram;

/// The samples a second that all rules share: about 0.3% of one core.
const SAMPLES_SHARED: u64 = 20_000;
/// The most and the fewest samples a second of one kind of request, on one thread, under one rule.
const BUDGET_MAX: u64 = 1000;
const BUDGET_MIN: u64 = 32;
const KINDS: usize = Kind::PassedOver as usize + 1;

/// One thread's counters, on cache lines of their own.
#[repr(align(64))]
struct Counters<const N: usize>([Counter; N]);

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}

/// What is counted of whole requests, whichever rules match them.
pub(super) struct Totals {
    clock: Clock,
    threads: ThreadLocal<Arc<Counters<{ Decisions::KINDS }>>>,
    budget: AtomicU64,
    pub(super) latency: Histogram,
}

impl Totals {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            threads: ThreadLocal::new(),
            budget: AtomicU64::new(BUDGET_MAX),
            latency: Histogram::default(),
        }
    }

    #[cold]
    fn sample(&self, counter: &Counter, began: Timestamp) {
        self.latency.record_many(self.clock.now().wall.since(began), counter.sample(BUDGET_MAX));
    }

    pub(super) fn decisions(&self) -> Decisions {
        Decisions(std::array::from_fn(|kind| {
            self.threads.iter().map(|it| it.0[kind].requests()).sum()
        }))
    }

    /// Shares the coming second's samples out among the rules that have traffic.
    pub(super) fn pace(&self, busy_rules: u64) {
        let budget = (SAMPLES_SHARED / busy_rules.max(1)).clamp(BUDGET_MIN, BUDGET_MAX);
        self.budget.store(budget, Relaxed);
        self.threads.iter().flat_map(|it| &it.0).for_each(|counter| counter.pace(BUDGET_MAX));
    }
}

/// What a rule made of a request.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Allowed,
    Denied,
    ShadowDenied,
    DeniedElsewhere,
    Forced,
    PassedOver,
}

/// One rule's counts.
#[derive(Default)]
pub(super) struct Meter {
    threads: ThreadLocal<Arc<Counters<KINDS>>>,
    pub(super) keys: Mutex<Keys>,
}

impl Meter {
    fn sum(&self, kinds: &[Kind], read: fn(&Counter) -> u64) -> u64 {
        let counts =
            self.threads.iter().flat_map(|it| kinds.iter().map(|&kind| read(&it.0[kind as usize])));
        counts.fold(0, u64::wrapping_add)
    }

    pub(super) fn counts(&self) -> Counts {
        use Kind::*;
        let requests = |kind| self.sum(&[kind], Counter::requests);
        let issued = self.sum(&[Allowed, Forced], Counter::tokens);
        let refused = self.sum(&[Denied, ShadowDenied, DeniedElsewhere], Counter::tokens);
        Counts {
            allowed: requests(Allowed),
            denied: requests(Denied),
            shadow_denied: requests(ShadowDenied),
            denied_elsewhere: requests(DeniedElsewhere),
            passed_over: requests(PassedOver),
            tokens_demanded: issued.wrapping_add(refused),
            tokens_issued: issued,
        }
    }

    /// Called once a second.
    pub(super) fn pace(&self, totals: &Totals, now: Timestamp) {
        let budget = totals.budget.load(Relaxed);
        self.threads.iter().flat_map(|it| &it.0).for_each(|counter| counter.pace(budget));
        self.keys.lock().age(now);
    }
}

/// The meters of the rules in force, in their order.
#[derive(Clone, Default)]
pub(crate) struct RuleMeters {
    pub(super) meters: Arc<[Arc<Meter>]>,
}

/// The counters that one thread writes, under one set of rules.
pub(crate) struct ThreadCounters {
    totals: Arc<Totals>,
    decisions: Arc<Counters<{ Decisions::KINDS }>>,
    meters: RuleMeters,
    rules: Box<[OnceCell<Arc<Counters<KINDS>>>]>,
}

impl ThreadCounters {
    pub(super) fn new(totals: &Arc<Totals>, meters: &RuleMeters) -> Self {
        Self {
            totals: Arc::clone(totals),
            decisions: Arc::clone(totals.threads.get_or_default()),
            meters: meters.clone(),
            rules: meters.meters.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    /// Counts a request, unless it only looked or corrected what was used.
    #[inline(always)]
    pub(crate) fn record(&self, decided: &Decided<'_, impl Operation>) {
        let (reason, mut is_check) = (decided.ruling.reason(), decided.ops.is_empty());
        for op in decided.ops {
            is_check |= op.takes();
            let Some(rule) = op.rule() else { continue };
            let counters = &self.rules[rule as usize].get_or_init(|| self.join(rule)).0;
            if op.general().is_some_and(|op| op.passed_over) {
                counters[Kind::PassedOver as usize].count(0);
            }
            let kind = match (op.verdict().fit.fits(), reason) {
                _ if !op.takes() && matches!(op.op(), Op::Force) => Kind::Forced,
                _ if !op.takes() => continue,
                (true, None) => Kind::Allowed,
                (true, Some(_)) => Kind::DeniedElsewhere,
                (false, _) if op.mode() == Mode::Shadow => Kind::ShadowDenied,
                (false, _) => Kind::Denied,
            };
            if counters[kind as usize].count(op.tokens()) {
                self.sample(
                    &counters[kind as usize],
                    kind,
                    rule,
                    (op.key(), op.charge(), op.verdict(), op.is_degraded()),
                    decided.began,
                );
            }
        }
        let counter = &self.decisions.0[Decisions::kind(reason)];
        if is_check && counter.count(0) {
            self.totals.sample(counter, decided.began);
        }
    }

    #[cold]
    fn join(&self, rule: u32) -> Arc<Counters<KINDS>> {
        Arc::clone(self.meters.meters[rule as usize].threads.get_or_default())
    }

    #[cold]
    fn sample(
        &self,
        counter: &Counter,
        kind: Kind,
        rule: u32,
        (key, charge, verdict, is_degraded): (&[u8], Charge, Verdict, bool),
        at: Timestamp,
    ) {
        let weight = counter.sample(self.totals.budget.load(Relaxed));
        let fit = if kind == Kind::Forced { Fit::NOW } else { verdict.fit };
        let (verdict, presses) = (&Verdict { fit, ..verdict }, kind != Kind::DeniedElsewhere);
        let sample = Sample {
            key: &Key::from_bytes(key),
            charge: &charge,
            verdict,
            presses,
            is_degraded,
            weight,
            at,
        };
        self.meters.meters[rule as usize].keys.lock().add(&sample);
    }
}
