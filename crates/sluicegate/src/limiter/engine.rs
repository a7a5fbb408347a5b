//! Taking a request from its lines, through the store, to a decision.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sluicegate_core::{Fit, Mode, Quota};
use thread_local::ThreadLocal;

use super::acquire::Queues;
use super::active::{Active, Switch};
use super::gather::{Facts, Request};
use super::housekeeper::TICK;
use crate::clock::Clock;
use crate::memory::Memory;
use crate::metrics::Meters;
use crate::protect::{Protection, Protections};
use crate::store::{Line, Lines, Membership, Node, Shared};
use crate::{Decision, Emergency, Micros, Pending, Reason, RuleName, Rules, Ticket, Timestamp};

/// The board's topic for the number of Sentinel clients in each namespace.
const CLIENTS_TOPIC: &str = "clients";

/// All that the clones of a limiter, its handles and its tickets share.
pub(crate) struct Engine {
    pub(crate) clock: Clock,
    pub(crate) memory: Arc<Memory>,
    pub(crate) shared: Option<Arc<dyn Shared>>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) logs: sluicegate_core::changelog::MemoryLogs,
    pub(crate) metrics: Meters,
    pub(crate) protections: Protections,
    pub(super) queues: Queues,
    active: ArcSwap<Active>,
    /// The version of `active`. Each thread keeps its own reference until this changes, so a check
    /// reads the rules without writing to anything shared.
    version: AtomicU32,
    cached: ThreadLocal<RefCell<Arc<Active>>>,
    /// Held while `active` is replaced; holds this node's Sentinel clients.
    changing: Mutex<BTreeMap<String, u64>>,
    /// When a manual clock next owes the protections a tick.
    next_tick: AtomicU64,
}

impl Engine {
    pub(super) fn new(
        Node { clock, memory, membership }: Node,
        shared: Option<Arc<dyn Shared>>,
    ) -> Self {
        Self {
            metrics: Meters::new(&clock),
            clock,
            memory,
            shared,
            membership,
            logs: Default::default(),
            protections: Protections::default(),
            queues: Queues::default(),
            active: ArcSwap::default(),
            version: AtomicU32::new(0),
            cached: ThreadLocal::new(),
            changing: Mutex::default(),
            next_tick: AtomicU64::new(0),
        }
    }

    /// The time. Reading a manual clock also drives what the housekeeper would, so that replays are
    /// the same on every run.
    #[inline(always)]
    pub(crate) fn now(&self) -> Timestamp {
        let now = self.clock.now();
        if matches!(self.clock, Clock::Manual(_)) && now.0 >= self.next_tick.load(Relaxed) {
            self.tick_manually(now);
        }
        now
    }

    #[cold]
    fn tick_manually(&self, now: Timestamp) {
        self.next_tick.store((now + TICK).0 - now.0 % TICK.0, Relaxed);
        self.protections.tick(&self.membership, now);
    }

    pub(crate) fn active(&self) -> Arc<Active> {
        self.active.load_full()
    }

    /// The rules in force, as this thread holds them.
    #[inline(always)]
    pub(super) fn cached(&self) -> Ref<'_, Arc<Active>> {
        if let Some(cached) = self.cached.get() {
            let active = cached.borrow();
            if active.version == self.version.load(Acquire) {
                return active;
            }
        }
        self.refresh()
    }

    #[cold]
    fn refresh(&self) -> Ref<'_, Arc<Active>> {
        let cached = self.cached.get_or_default();
        // A check made from inside another's observer finishes on the same rules as that one.
        if let Ok(mut active) = cached.try_borrow_mut() {
            *active = self.active();
        }
        cached.borrow()
    }

    fn change(&self, change: impl FnOnce(&Active) -> Active) {
        let _changing = self.changing.lock();
        let current = self.active();
        let version = current.version.wrapping_add(1);
        let next = Active { version, ..change(&current) };
        self.count_clients(&next);
        self.active.store(Arc::new(next));
        self.version.store(version, Release);
    }

    pub(crate) fn set_rules(&self, rules: Arc<Rules>) {
        self.change(|active| active.with_rules(rules, &self.metrics, &self.protections));
        self.forget();
    }

    pub(crate) fn emergency(&self) -> (Emergency, Option<Timestamp>) {
        self.active().switch.at(self.clock.now())
    }

    pub(crate) fn set_emergency(&self, mode: Emergency, until: Option<Timestamp>) {
        self.change(|active| Active { switch: Switch { mode, until }, ..active.clone() });
    }

    /// Turns a switch that has run out to off, which lets checks take the direct way again.
    pub(super) fn expire_emergency(&self, now: Timestamp) {
        if self.active().switch.until.is_some_and(|until| until <= now) {
            self.change(|active| {
                let (mode, until) = active.switch.at(now);
                Active { switch: Switch { mode, until }, ..active.clone() }
            });
        }
    }

    /// Drops leases and remembered denials.
    pub(crate) fn forget(&self) {
        if let Some(shared) = &self.shared {
            shared.forget();
        }
    }

    pub(super) fn set_clients(&self, namespace: &str, count: u64) -> u64 {
        let mut clients = self.changing.lock();
        match count {
            0 => clients.remove(namespace),
            _ => clients.insert(namespace.to_owned(), count),
        };
        self.membership.publish(CLIENTS_TOPIC, &*clients);
        self.count_clients(&self.active());
        self.clients(namespace)
    }

    pub(crate) fn clients(&self, namespace: &str) -> u64 {
        let nodes = self.membership.read::<BTreeMap<String, u64>>(CLIENTS_TOPIC);
        nodes
            .values()
            .filter_map(|clients| clients.get(namespace))
            .fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// Brings the multiplier of each `per_client` rule up to date.
    pub(super) fn count_clients(&self, active: &Active) {
        let mut counted = BTreeMap::new();
        for rule in active.list.iter() {
            if let Some(namespace) = &rule.rule.per_client {
                let clients = *counted.entry(namespace).or_insert_with(|| self.clients(namespace));
                rule.clients.store(clients.max(1), Relaxed);
            }
        }
    }

    pub(crate) fn protection(&self, rule: RuleName) -> Option<Arc<Protection>> {
        self.cached().find(rule)?.protection.clone()
    }

    /// The longest `hold` among these rules.
    pub(crate) fn longest_hold(&self, rules: impl Iterator<Item = RuleName>) -> Micros {
        let active = self.cached();
        rules.filter_map(|rule| Some(active.find(rule)?.rule.hold)).max().unwrap_or(Micros::SECOND)
    }

    /// Hands lines to the store. `None` means that they are settled.
    #[inline(always)]
    fn settle_at(
        &self,
        lines: &mut [Line<'_>],
        now: Timestamp,
    ) -> Option<BoxFuture<'static, Vec<Line<'static>>>> {
        match &self.shared {
            _ if lines.is_empty() => None,
            Some(shared) => shared.settle(lines, now),
            None => {
                self.memory.settle(lines, now);
                None
            }
        }
    }

    pub(crate) fn settle(
        &self,
        lines: &mut [Line<'_>],
    ) -> Option<BoxFuture<'static, Vec<Line<'static>>>> {
        self.settle_at(lines, self.now())
    }

    pub(crate) fn settle_owned(&self, mut lines: Vec<Line<'_>>) -> Pending<Vec<Line<'static>>> {
        match self.settle(&mut lines) {
            Some(later) => Pending::Later(later),
            None => Pending::Ready(lines.into_iter().map(Line::into_owned).collect()),
        }
    }

    /// Decides the request that `gather` puts together, and gives `finish` the decision and the lines.
    #[inline(always)]
    pub(super) fn run<'a, T>(
        self: &Arc<Self>,
        gather: impl FnOnce(&mut Request<'_, 'a>),
        finish: impl FnOnce(Decision, &[Line<'_>]) -> T + Send + 'static,
    ) -> Pending<T> {
        let (now, mut lines) = (self.now(), Lines::new());
        let active = self.cached();
        let facts = gathered(&active, &mut lines, now, gather);
        match self.settle_at(&mut lines, now) {
            None => {
                let (decision, lines) = self.conclude(&active, &mut lines, facts);
                Pending::Ready(finish(decision, lines))
            }
            Some(later) => {
                let (engine, active) = (Arc::clone(self), Arc::clone(&active));
                Pending::Later(Box::pin(later.map(move |mut lines| {
                    let (decision, lines) = engine.conclude(&active, &mut lines, facts);
                    finish(decision, lines)
                })))
            }
        }
    }

    /// As [`run`](Self::run), but blocks, so that `observe` may borrow.
    #[inline(always)]
    pub(super) fn run_observed<'a>(
        self: &Arc<Self>,
        gather: impl FnOnce(&mut Request<'_, 'a>),
        observe: impl FnMut(&Line<'_>),
    ) -> Decision {
        let (now, mut lines) = (self.now(), Lines::new());
        let active = self.cached();
        let facts = gathered(&active, &mut lines, now, gather);
        if let Some(later) = self.settle_at(&mut lines, now) {
            lines = pollster::block_on(later).into_iter().map(|line: Line<'a>| line).collect();
        }
        let (decision, lines) = self.conclude(&active, &mut lines, facts);
        lines.iter().for_each(observe);
        decision
    }

    /// Turns settled lines into a decision, and tells the meters and protections. Returns the rules'
    /// own lines.
    #[inline]
    fn conclude<'l, 'k>(
        self: &Arc<Self>,
        active: &Active,
        lines: &'l mut [Line<'k>],
        facts: Facts,
    ) -> (Decision, &'l [Line<'k>]) {
        let lines: &[Line<'_>] = if facts.is_plain { lines } else { fold_extras(lines) };
        let mut decision = match facts.refusal {
            Some(fit) => Decision::unruled(fit, Reason::Emergency),
            None => Decision::of_lines(lines.iter()),
        };
        let admitted = decision.is_allowed();
        for line in lines {
            let Some(rule) = line.index.map(|index| &active.list[index as usize]) else { continue };
            rule.meter.record(line, admitted, facts.now);
            if let Some(protection) = &rule.protection {
                protection.after(line, admitted, facts.now);
            }
        }
        if admitted && let Some(id) = facts.id {
            decision.ticket = Ticket::issue(self, lines, id, facts.now);
        }
        self.metrics.record(&decision, lines, facts.now);
        (decision, lines)
    }
}

#[inline(always)]
fn gathered<'a>(
    active: &Active,
    lines: &mut Lines<'a>,
    now: Timestamp,
    gather: impl FnOnce(&mut Request<'_, 'a>),
) -> Facts {
    let mut request = Request::new(active, lines, now);
    gather(&mut request);
    request.facts
}

/// Folds each extra line into its rule's own, and returns those.
fn fold_extras<'l, 'k>(lines: &'l mut [Line<'k>]) -> &'l [Line<'k>] {
    let mut kept = 0;
    for position in 0..lines.len() {
        let line = &mut lines[position];
        line.verdict.fit = line.refusal.unwrap_or(line.verdict.fit);
        if !line.is_extra {
            lines.swap(kept, position);
            kept += 1;
            continue;
        }
        let [own, extra] = lines
            .get_disjoint_mut([kept - 1, position])
            .expect("an extra line follows its rule's own");
        if extra.charge.mode == Mode::Shadow && own.charge.mode == Mode::Enforce {
            own.flagged |= !extra.verdict.fit.fits();
            continue;
        }
        if extra.verdict.fit > own.verdict.fit {
            (own.verdict.fit, own.cause) = (extra.verdict.fit, extra.cause);
        }
        if !matches!(extra.charge.quota, Quota::Unlimited) {
            own.verdict.level.remaining =
                own.verdict.level.remaining.min(extra.verdict.level.remaining);
        }
        if let Fit::RetryIn(wait) = own.verdict.fit {
            own.verdict.level.reset = own.verdict.level.reset.max(wait);
        }
        own.degraded |= extra.degraded;
    }
    &lines[..kept]
}
