//! One bucket that runs low, and the flows that draw on it.

use std::collections::BTreeMap;

use super::fill::{self, Plan};
use super::flow::{Allowance, SLOTS};
use super::report::{self, Listed, Report};
use super::supply::{Reading, Supply};
use crate::op::{BucketOp, FlowId};
use crate::{Key, Micros, Timestamp};

/// Overload, and running low, are over after this many windows without a sign of them.
const QUIET_WINDOWS: u64 = 2;

pub(super) struct Pool {
    pub(super) key: Key<'static>,
    /// Whether the log has been told that it sheds.
    pub(super) has_shed: bool,
    window: Micros,
    /// When each slot began, the latest first.
    slots: [Timestamp; SLOTS + 1],
    ticked_at: Timestamp,
    flows: BTreeMap<FlowId, Allowance>,
    supply: Supply,
    /// When this node last saw the bucket low, and last saw a request denied or shed.
    low_at: Option<Timestamp>,
    overloaded_at: Option<Timestamp>,
    /// What the last tick was told: the other nodes' reports, and the size of the fleet.
    others: Vec<Report>,
    nodes: u32,
    own: Option<Report>,
    /// The demand of each flow on all nodes, as of the last plan.
    known: BTreeMap<FlowId, f64>,
    /// How the bucket is shared out while it is overloaded, and its tokens a second.
    plan: Option<(Plan, f64)>,
}

impl Pool {
    pub(super) fn new(window: Micros, now: Timestamp) -> Self {
        Self {
            key: Key::SHARED,
            has_shed: false,
            window,
            slots: [now; SLOTS + 1],
            ticked_at: now,
            flows: BTreeMap::new(),
            supply: Supply::default(),
            low_at: None,
            overloaded_at: None,
            others: Vec::new(),
            nodes: 1,
            own: None,
            known: BTreeMap::new(),
            plan: None,
        }
    }

    pub(super) fn has(&self, id: FlowId) -> bool {
        self.flows.contains_key(&id)
    }

    pub(super) fn len(&self) -> usize {
        self.flows.len()
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.plan.is_some()
    }

    /// The highest priority that is being shed, the plan, and the bucket's tokens a second.
    pub(super) fn shed(&self) -> Option<(usize, &Plan, f64)> {
        let (plan, rate) = self.plan.as_ref()?;
        Some((plan.classes.iter().position(|class| class.demand > class.supply)?, plan, *rate))
    }

    /// What to tell the other nodes, if this one has had any demand.
    pub(super) fn report(&self) -> Option<Report> {
        self.own.clone()
    }

    /// Counts a request, and says how long it is refused for, if it is. A peek changes nothing.
    pub(super) fn ask(
        &mut self,
        id: FlowId,
        weight: u32,
        own: &BucketOp<'_>,
        now: Timestamp,
    ) -> Option<Micros> {
        let (cost, window) = (own.charge.tokens as f64, self.window.as_secs_f64());
        let share = self.plan.as_ref().map(|(plan, _)| share(plan, id, weight));
        let new = || {
            let elsewhere = self.known.get(&id).copied().unwrap_or(0.0);
            Allowance::new(id, (share.unwrap_or(0.0), elsewhere), cost, window, now)
        };
        let is_reserved = self
            .plan
            .as_ref()
            .is_some_and(|(plan, _)| self.supply.is_reserved(plan.unheld, window, now));
        if !own.takes {
            let mut copy = self.flows.get(&id).copied().unwrap_or_else(new);
            return share.and_then(|_| copy.take(cost, is_reserved, window, now));
        }
        let flow = self.flows.entry(id).or_insert_with(new);
        flow.count(weight, cost);
        share.and_then(|_| flow.take(cost, is_reserved, window, now))
    }

    /// Takes back a request that something else has denied, which is no demand on this bucket.
    pub(super) fn withdraw(&mut self, id: FlowId, tokens: u64, was_shed: bool) {
        if let Some(flow) = self.flows.get_mut(&id) {
            flow.asked.add(-(tokens as f64));
            flow.give_back(if was_shed { 0.0 } else { tokens as f64 });
        }
    }

    /// Learns from a request. The bucket's first denial starts the sharing, without waiting for a tick.
    pub(super) fn observe(&mut self, own: &BucketOp<'_>, reading: &Reading, now: Timestamp) {
        if self.key != own.key {
            self.key = own.key.clone().into_owned();
        }
        let is_refused = own.refusal > Micros::ZERO;
        self.supply.observe(reading, if is_refused { 0.0 } else { own.charge.tokens as f64 }, now);
        if reading.is_waived {
            (self.plan, self.overloaded_at) = (None, None);
        } else if reading.is_denied || is_refused && own.flow.is_some() {
            (self.low_at, self.overloaded_at) = (Some(now), Some(now));
            if self.plan.is_none() && !self.flows.is_empty() && self.others.is_empty() {
                self.share_out(&self.demands(now), now);
            }
        } else if reading.is_low {
            self.low_at = Some(now);
        }
    }

    /// Shares the bucket out anew if it is overloaded, lists so many flows in its report, and says
    /// whether it still needs watching.
    pub(super) fn tick(
        &mut self,
        others: Vec<Report>,
        (nodes, listed): (u32, usize),
        now: Timestamp,
    ) -> bool {
        if now + self.window < self.ticked_at {
            return false;
        }
        let windows = now.since(self.ticked_at).as_secs_f64() / self.window.as_secs_f64();
        self.advance(now);
        // In an outage the reports are stale, and this node has a share to itself.
        (self.others, self.nodes) =
            (if self.supply.is_degraded() { Vec::new() } else { others }, nodes);
        let is_recent = |at: Option<Timestamp>| {
            at.is_some_and(|at| now.since(at).0 < QUIET_WINDOWS * self.window.0)
        };
        let demands = self.demands(now);
        let mut own = Report::of(&demands, listed);
        (own.is_low, own.is_overloaded) = (is_recent(self.low_at), is_recent(self.overloaded_at));
        own.admitted = (self.supply.admitted.sum() / self.span(now)) as f32;

        let all = || self.others.iter().chain([&own]);
        let lasts = all().any(|report| report.is_low);
        if all().any(|report| report.is_overloaded) {
            let admitted = all().map(|report| f64::from(report.admitted)).sum();
            self.supply.adjust(windows.min(1.0), mean_part(&self.others), admitted, nodes);
            self.share_out(&demands, now);
        } else {
            (self.plan, self.supply.part) = (None, None);
        }
        own.part = self.supply.part.map(|part| part as f32);
        self.own = (own.is_low || own.demand() > 0.0).then_some(own);
        lasts
    }

    /// Starts the slots that have begun since the last tick.
    fn advance(&mut self, now: Timestamp) {
        let slot = self.window.0 / SLOTS as u64;
        let passed = (now.0 / slot).saturating_sub(self.ticked_at.0 / slot);
        let slots = passed.min(SLOTS as u64 + 1) as usize;
        self.ticked_at = self.ticked_at.max(now);
        self.slots.rotate_right(slots);
        for (earlier, began) in (0..).zip(&mut self.slots[..slots]) {
            *began = now - Micros(earlier * slot);
        }
        self.supply.advance(slots);
        self.flows.retain(|_, flow| flow.advance(slots));
    }

    /// The seconds that the counts cover. A clump at one instant counts as a hundredth of a window.
    fn span(&self, now: Timestamp) -> f64 {
        now.since(self.slots[SLOTS]).as_secs_f64().max(self.window.as_secs_f64() / 100.0)
    }

    fn demands(&self, now: Timestamp) -> Vec<Listed> {
        let span = self.span(now);
        let listed = |(&id, it): (_, &Allowance)| (id, it.weight, (it.asked.sum() / span) as f32);
        self.flows.iter().map(listed).collect()
    }

    fn share_out(&mut self, demands: &[Listed], now: Timestamp) {
        let window = self.window.as_secs_f64();
        let Some((rate, nudge)) = self.supply.rate(self.nodes, window, now) else { return };
        let sum = report::add_up(demands, &self.others);
        let plan = fill::plan(sum.classes, rate, nudge);
        for (flow, &(id, weight, here)) in self.flows.values_mut().zip(demands) {
            flow.allot(share(&plan, id, weight), (here.into(), sum.flows[&id]), window, now);
            if self.plan.is_none() {
                flow.open();
            }
        }
        self.known = sum.flows;
        self.plan = Some((plan, rate));
    }
}

/// A flow's tokens a second on all nodes.
fn share(plan: &Plan, id: FlowId, weight: u32) -> f64 {
    let class = &plan.classes[id.priority()];
    if id.is_regular() { class.level * f64::from(weight) } else { class.newcomers }
}

/// The part of the bucket's rate that the nodes draw on, each counting by what it admits.
fn mean_part(reports: &[Report]) -> Option<f64> {
    let parts = || reports.iter().filter_map(|report| Some((report.part?, report.admitted)));
    let admitted: f32 = parts().map(|(_, admitted)| admitted).sum();
    let weighted: f32 = parts().map(|(part, admitted)| part * admitted).sum();
    (admitted > 0.0).then(|| f64::from(weighted / admitted))
}
