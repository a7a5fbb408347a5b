//! Turning a request into lines: which buckets it touches, and what it asks of each.

use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;

use sluicegate_core::rules::{OnFailure, Selected, Unit, Warming};
use sluicegate_core::{Charge, Family, Fit, HoldId, Key, Micros, Op, Quota, WarmUp};

use super::active::{Active, ActiveRule};
use crate::item::{Target, Terms};
use crate::store::{Line, Lines};
use crate::{Action, Attribute, Emergency, Item, RuleName, Timestamp};

/// What `retry_after` says under a `deny-all` that has no end.
const DENY_ALL_RETRY: Micros = Micros::SECOND;

/// A request being put together.
pub(crate) struct Request<'r, 'a> {
    active: &'r Active,
    lines: &'r mut Lines<'a>,
    emergency: Emergency,
    item: u16,
    pub(super) facts: Facts,
}

/// What concluding a request needs to know besides its lines.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub(super) now: Timestamp,
    /// The id of its holds and its ticket, if it may need one.
    pub(super) id: Option<HoldId>,
    /// Whether every line is a plain rule's own.
    pub(super) is_plain: bool,
    /// Set if the emergency switch denies the request.
    pub(super) refusal: Option<Fit>,
}

impl<'r, 'a> Request<'r, 'a> {
    #[inline]
    pub(super) fn new(active: &'r Active, lines: &'r mut Lines<'a>, now: Timestamp) -> Self {
        let facts = Facts { now, id: None, is_plain: true, refusal: None };
        Self { active, lines, emergency: active.switch.at(now).0, item: 0, facts }
    }

    /// Whether the switch leaves the item to the rules.
    #[inline]
    fn is_ruled(&mut self, terms: Terms) -> bool {
        if self.emergency == Emergency::DenyAll && terms.asks() {
            let until = self.active.switch.until;
            self.facts.refusal = Some(Fit::RetryIn(
                until.map_or(DENY_ALL_RETRY, |until| until.since(self.facts.now)),
            ));
        }
        !(matches!(self.emergency, Emergency::AllowAll | Emergency::DenyAll) && terms.asks())
    }

    #[inline]
    pub(super) fn add_matching(
        &mut self,
        attributes: impl Iterator<Item = Attribute<'a>>,
        terms: Terms,
    ) {
        if self.is_ruled(terms) {
            self.active
                .rules
                .select(attributes, self.facts.now, |selected| self.add(selected, terms));
        }
    }

    /// Adds one rule, if it is still there, with the key and quota that `select` picks from its index.
    #[inline]
    pub(super) fn add_rule(
        &mut self,
        name: RuleName,
        terms: Terms,
        select: impl FnOnce(&'r Active, usize) -> Selected<'r, 'a>,
    ) {
        if let Some(&index) = self.active.index_of.get(&name)
            && self.is_ruled(terms)
        {
            self.add(select(self.active, index), terms);
        }
    }

    #[inline]
    pub(super) fn add_items(&mut self, items: &[Item<'a>]) {
        for (position, &Item { ref target, terms }) in items.iter().enumerate() {
            self.item = position.try_into().unwrap_or(u16::MAX);
            match *target {
                Target::Matching(attributes) => {
                    self.add_matching(attributes.iter().copied(), terms)
                }
                Target::Bucket(name, ref key, quota) => {
                    self.add_bucket(name, key.clone(), quota, terms)
                }
            }
        }
        if self.lines.len() > 1 {
            self.reconcile();
        }
    }

    #[inline]
    fn add_bucket(&mut self, name: RuleName, key: Key<'a>, quota: Quota, terms: Terms) {
        if self.is_ruled(terms) {
            let line = Line::new(name, key, Charge::new(quota, terms.cost, op(terms.action)));
            self.lines.push(Line {
                item: self.item,
                on_failure: self.on_failure(line.on_failure),
                ..line
            });
        }
    }

    #[inline]
    fn on_failure(&self, usual: OnFailure) -> OnFailure {
        match self.emergency {
            Emergency::FailOpen => OnFailure::Allow,
            Emergency::FailClosed => OnFailure::Deny,
            _ => usual,
        }
    }

    #[inline(always)]
    fn add(&mut self, Selected { index, quota, key, .. }: Selected<'r, 'a>, terms: Terms) {
        let active = &self.active.list[index];
        let rule = &active.rule;
        let (tokens, op) = match terms.cost {
            0 if terms.asks() => (1, Op::Peek),
            cost if rule.unit == Unit::Requests => (cost.min(1), op(terms.action)),
            cost => (cost, op(terms.action)),
        };
        self.lines.push(Line {
            scope: rule.scope,
            on_failure: self.on_failure(rule.on_failure),
            item: self.item,
            index: Some(index as u32),
            ..Line::new(active.name, key, Charge { quota: *quota, tokens, op, mode: rule.mode })
        });
        if !active.is_plain {
            self.elaborate(active, terms);
        }
    }

    /// Applies whatever a rule has beyond a quota to its line, which is the last.
    #[inline(never)]
    fn elaborate(&mut self, active: &ActiveRule, terms: Terms) {
        self.facts.is_plain = false;
        let rule = &active.rule;
        let own = self.lines.len() - 1;
        let charge = &mut self.lines[own].charge;
        if rule.per_client.is_some() {
            charge.quota = charge.quota.scaled(active.clients.load(Relaxed), 1);
        }
        let holds = charge.quota.family() == Family::Holds;
        if !terms.ends_tickets && (holds || rule.breaker.is_some()) {
            active.meter.pass_over();
        }
        if holds && !terms.ends_tickets {
            charge.quota = Quota::Unlimited;
        } else if terms.ends_tickets && charge.op.takes() && (holds || active.protection.is_some())
        {
            let id =
                *self.facts.id.get_or_insert_with(|| HoldId(rand::random::<u128>().to_le_bytes()));
            if holds {
                charge.op = Op::Hold(id);
            }
        }
        if let Some(protection) = &active.protection {
            protection.before(self.lines, terms, self.facts.now);
        }
        let line = &self.lines[own];
        if let Some(pace) = rule.warm_up.and_then(|warming| pace(&line.charge.quota, warming))
            && line.charge.op != Op::Reset
        {
            self.lines.push(line.extra(Charge { quota: Quota::WarmUp(pace), ..line.charge }));
        }
    }

    /// Makes several lines safe to settle together. Where items share a bucket, its first line takes
    /// for all of them and the others only ask whether that total fits their quota.
    fn reconcile(&mut self) {
        for line in self.lines.iter_mut().filter(|line| matches!(line.charge.op, Op::Borrow { .. }))
        {
            line.charge.op = Op::Take;
        }
        if self.item == 0 {
            return;
        }
        let mut firsts = foldhash::HashMap::default();
        let mut repeats = Vec::new();
        for (position, line) in self.lines.iter().enumerate() {
            if line.charge.op.takes() && line.charge.quota.counts() {
                match firsts.entry((
                    line.rule,
                    line.scope as u8,
                    line.charge.quota.family(),
                    line.key.as_bytes(),
                )) {
                    Entry::Occupied(first) => repeats.push((*first.get(), position)),
                    Entry::Vacant(first) => _ = first.insert(position),
                }
            }
        }
        for &(first, repeat) in &repeats {
            let more = self.lines[repeat].charge.tokens;
            let total = &mut self.lines[first].charge.tokens;
            *total = total.saturating_add(more);
        }
        for (first, repeat) in repeats {
            let tokens = self.lines[first].charge.tokens;
            let charge = &mut self.lines[repeat].charge;
            *charge = Charge { tokens, op: Op::Peek, ..*charge };
        }
    }
}

#[inline]
fn op(action: Action) -> Op {
    match action {
        Action::Take => Op::Take,
        Action::Borrow(max_wait) => Op::Borrow { max_wait },
        Action::Peek => Op::Peek,
        Action::Force => Op::Force,
        Action::Refund => Op::Refund,
        Action::Reset => Op::Reset,
    }
}

/// The pace that warms `quota` up; `None` if it has no rate.
fn pace(quota: &Quota, Warming { period, cold_factor_permille }: Warming) -> Option<WarmUp> {
    let (saves, max_wait) = match quota {
        Quota::LeakyBucket(queue) => (Micros::ZERO, queue.max_wait),
        _ => (quota.period()?, Micros::ZERO),
    };
    Some(WarmUp { rate: quota.rate()?, period, cold_factor_permille, saves, max_wait })
}
