//! One flow on one node: what it asks for, and what it may have.

use crate::op::FlowId;
use crate::{Micros, Timestamp};

/// A window is measured in this many slots, and one more is being filled.
pub(super) const SLOTS: usize = 10;
/// The requests by which a flow may run ahead of its share: so many on each node, and so many in the
/// fleet. Random arrivals at nine tenths of a share stay within them.
const SLACK_ON_NODE: f64 = 2.0;
const SLACK_IN_FLEET: f64 = 14.0;
/// A node that seldom sees a flow may still give it this part of what it has not asked for.
const UNASKED_PART_MIN: f64 = 0.25;
/// A silent flow is dropped after this many slots, or after the second number if it is in debt.
const IDLE_SLOTS: usize = 5 * SLOTS;
const INDEBTED_SLOTS: usize = 60 * SLOTS;
/// The longest wait to suggest, in windows. Shares move too much for a longer one to mean anything.
const WAIT_WINDOWS_MAX: f64 = 10.0;

/// The tokens counted in each slot of a window, the latest first.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts([f32; SLOTS + 1]);

impl Counts {
    pub(super) fn add(&mut self, tokens: f64) {
        self.0[0] += tokens as f32;
    }

    /// Starts so many new slots.
    pub(super) fn advance(&mut self, slots: usize) {
        self.0.rotate_right(slots);
        self.0[..slots].fill(0.0);
    }

    pub(super) fn sum(&self) -> f64 {
        self.0.iter().sum::<f32>().max(0.0).into()
    }

    fn peak(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f32::max).into()
    }
}

/// A flow's demand, and a token bucket that fills at this node's part of its share.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub(super) weight: u32,
    pub(super) asked: Counts,
    idle_slots: usize,
    /// Its latest request's.
    cost: f64,
    /// Tokens a second.
    rate: f64,
    burst: f64,
    /// A request passes while this is above zero, so that any cost can.
    credit: f64,
    /// What it may still take until the next tick whatever its credit, as it has asked for less than
    /// its share.
    unasked: f64,
    /// Whether it asks for more than its share.
    is_held: bool,
    /// From 0 to 1. Many small flows that all started with the same credit would come due in waves.
    phase: f64,
    at: Timestamp,
}

impl Allowance {
    /// The allowance of a flow that starts here now, with its `share` and its demand `elsewhere`.
    pub(super) fn new(
        id: FlowId,
        (share, elsewhere): (f64, f64),
        cost: f64,
        window: f64,
        now: Timestamp,
    ) -> Self {
        let phase = fastrand::Rng::with_seed(id.key() ^ now.0).f64();
        let mut allowance = Self { cost, phase, at: now, ..Self::default() };
        allowance.allot(share, (0.0, elsewhere), window, now);
        let credit = if allowance.is_held { -phase } else { 1.0 - phase } * cost;
        Self { credit: credit.min(allowance.burst), ..allowance }
    }

    /// Gives it this node's part of a `share`, by its demand `here` and `everywhere`.
    pub(super) fn allot(
        &mut self,
        share: f64,
        (here, everywhere): (f64, f64),
        window: f64,
        now: Timestamp,
    ) {
        let part = if everywhere > 0.0 { here / everywhere } else { 1.0 };
        let slack = (SLACK_ON_NODE + SLACK_IN_FLEET * part) * self.cost;
        self.earn(now);
        self.rate = share * part;
        self.burst = self.asked.peak().min(self.rate * window) + slack.min(share * window);
        self.credit = self.credit.min(self.burst);
        self.unasked = (share - everywhere) * window * part.max(UNASKED_PART_MIN);
        if everywhere > share && !self.is_held {
            self.credit = self.credit.max(-(self.rate * window).max(self.phase * self.cost));
        }
        self.is_held = everywhere > share;
    }

    /// Starts it with full credit if it is within its share, and with none otherwise.
    pub(super) fn open(&mut self) {
        self.credit = if self.is_held { -self.phase * self.cost } else { self.burst };
    }

    fn earn(&mut self, now: Timestamp) {
        self.credit = self.burst.min(self.credit + self.rate * now.since(self.at).as_secs_f64());
        self.at = self.at.max(now);
    }

    /// Counts a request as demand.
    pub(super) fn count(&mut self, weight: u32, cost: f64) {
        (self.weight, self.cost, self.idle_slots) = (weight, cost, 0);
        self.asked.add(cost);
    }

    /// Takes `cost`, or says how long that is likely to be impossible. A bucket that `is_reserved` is
    /// only for flows within their shares.
    pub(super) fn take(
        &mut self,
        cost: f64,
        is_reserved: bool,
        window: f64,
        now: Timestamp,
    ) -> Option<Micros> {
        self.earn(now);
        if is_reserved && self.is_held && self.credit > 0.0 {
            // Credit that piled up meanwhile would be spent in a clump, and empty the bucket again.
            let slot = window / SLOTS as f64;
            self.credit = self.credit.min(self.rate * slot / 2.0 + cost);
            return Some(Micros((slot * 1e6) as u64));
        }
        if self.credit > 0.0 || self.unasked >= cost {
            self.credit = (self.credit - cost).max(-self.burst.max(cost));
            self.unasked -= cost;
            return None;
        }
        let seconds = if self.rate > 0.0 { -self.credit / self.rate } else { window };
        Some(Micros((seconds.min(WAIT_WINDOWS_MAX * window) * 1e6) as u64 + 1))
    }

    /// Gives back what a request has taken.
    pub(super) fn give_back(&mut self, cost: f64) {
        (self.credit, self.unasked) = (self.credit + cost, self.unasked + cost);
    }

    /// Starts so many new slots, and says whether the flow is worth keeping.
    pub(super) fn advance(&mut self, slots: usize) -> bool {
        self.asked.advance(slots);
        self.idle_slots += slots;
        self.idle_slots < if self.credit < 0.0 { INDEBTED_SLOTS } else { IDLE_SLOTS }
    }
}
