//! A request's list of operations. It is narrow for as long as [`Take`]s can say all that is asked, and
//! widens to the general form at the first rule, key or term that needs more.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;

use arrayvec::ArrayVec;

use super::Engine;
use super::sequel::Sequel;
use crate::memory::Memory;
use crate::op::{BucketOps, Take, push_with};
use crate::policy::Policy;
use crate::rules::Selected;
use crate::stage::{Context, Terms};
use crate::{
    Charge, Emergency, Family, Key, Micros, Op, Quota, Reason, RequestError, RuleName, Timestamp,
};

/// What `retry_after` says under a `deny-all` that has no end.
const DENY_ALL_RETRY: Micros = Micros::SECOND;

/// A request for more rules than this has the general form.
pub(super) const TAKES_MAX: usize = 6;

/// A request's list of operations, being put together. Its parts lie apart, so that the compiler can
/// keep a lone take in the registers.
pub struct List<'l, 'r, 'a> {
    pub(super) engine: &'r Engine,
    pub(super) policy: &'r Policy,
    pub(super) now: Timestamp,
    /// The operations until there is a `general`, and what each takes. A request of several items has none.
    pub(super) narrow: &'l mut ArrayVec<Narrow<'r>, TAKES_MAX>,
    pub(super) cost: u64,
    /// Room for one take's key that is not among the request's own bytes.
    pub(super) made_key: &'r OnceCell<Key<'a>>,
    /// Whether a fair share is to hear of it if a take's bucket runs low.
    pub(super) is_watched: bool,
    pub(super) general: &'l mut Option<General<'r>>,
}

/// A [`Take`] that has yet to be placed.
#[derive(Clone, Copy)]
pub(super) struct Narrow<'r> {
    rule: u32,
    bucket: RuleName,
    pub(super) quota: &'r Quota,
    key: &'r [u8],
}

impl<'r> Narrow<'r> {
    #[inline(always)]
    pub(super) fn take(self, memory: &Memory, cost: u64) -> Take<'r> {
        // A rule whose buckets are of another family has a stage that does more than watch.
        let id = memory.id(self.bucket, self.key, Family::Tokens);
        Take::new((self.rule, self.bucket), (self.key, id), self.quota, cost)
    }
}

/// The list in the general form.
pub(super) struct General<'r> {
    pub(super) policy: &'r Policy,
    pub(super) sequel: &'r Sequel,
    pub(super) ops: BucketOps<'r>,
    pub(super) context: Context,
    pub(super) item: u16,
    /// Whether a stage has had a say.
    pub(super) is_staged: bool,
    /// For how long the emergency switch refuses the request.
    pub(super) refusal: Option<Micros>,
    /// Whether the switch admits the item, so that it counts only towards `usage`.
    pub(super) is_waived: bool,
    /// Why the request is not valid.
    pub(super) error: Option<RequestError>,
}

impl<'r, 'a> List<'_, 'r, 'a> {
    /// Whether the emergency switch leaves the rules anything to do for the item.
    #[inline(always)]
    pub(super) fn is_ruled(&mut self, terms: Terms) -> bool {
        self.is_switch_off() || self.widen().obey_switch(terms)
    }

    #[inline(always)]
    pub(super) fn is_switch_off(&self) -> bool {
        self.policy.switch(self.now).0 == Emergency::Off
    }

    /// Adds the operations of one rule.
    #[inline(always)]
    pub(super) fn add(&mut self, mut selected: Selected<'r, 'a>, terms: Terms) {
        let Selected { index, quota, bucket, blocked_until, flow, .. } = selected;
        let rule = &self.policy.list[index];
        let only_takes =
            terms.only_take() && rule.only_takes && blocked_until.is_none() && flow.is_none();
        if only_takes
            && self.general.is_none()
            && !self.narrow.is_full()
            && let Some(key) = selected.key.lend(self.made_key)
        {
            self.narrow.push(Narrow { rule: index as u32, bucket, quota, key });
            let Some(stages) = &rule.stages else { return };
            self.is_watched |= stages.sharing.is_some();
            if let Some(restrain) = stages.watch(key, self.now) {
                let list = self.widen();
                list.is_staged = true;
                restrain(&mut list.ops);
            }
        } else {
            // The call is given copies, so that the other branch need keep nothing in memory.
            let (selected, terms) = &(selected, terms);
            self.widen().add(selected, terms);
        }
    }

    /// Changes to the general form, unless it has that.
    #[inline(always)]
    pub(super) fn widen(&mut self) -> &mut General<'r> {
        let Self { engine, policy, now, is_watched, .. } = *self;
        let general = self.general.get_or_insert_with(
            #[inline(always)]
            || General {
                policy,
                sequel: &engine.sequel,
                ops: BucketOps::new(),
                context: Context { now, id: None, node: engine.sequel.node },
                item: 0,
                is_staged: is_watched,
                refusal: None,
                is_waived: false,
                error: None,
            },
        );
        if !self.narrow.is_empty() {
            general.take_over(self.narrow, self.cost);
        }
        general
    }
}

impl<'r> General<'r> {
    #[inline(never)]
    fn take_over(&mut self, narrow: &mut ArrayVec<Narrow<'r>, TAKES_MAX>, cost: u64) {
        for op in narrow.drain(..) {
            self.policy.push_general(&mut self.ops, &op.take(&self.sequel.memory, cost), op.key);
        }
    }

    /// Notes what the switch, which is not off, makes of an item, and says whether that is for the rules.
    #[inline(always)]
    fn obey_switch(&mut self, terms: Terms) -> bool {
        let now = self.context.now;
        self.is_waived = false;
        match self.policy.switch(now) {
            _ if !terms.obeys_switch => true,
            (Emergency::DenyAll, until) if terms.is_admission() => {
                self.refusal = Some(until.map_or(DENY_ALL_RETRY, |until| until.since(now)));
                false
            }
            (Emergency::AllowAll, _) => {
                self.is_waived = terms.is_admission();
                !self.is_waived || (self.policy.has_meters && terms.action.op().takes())
            }
            _ => true,
        }
    }

    /// Adds a rule's own operation, and lets its stages have their say.
    #[inline(never)]
    pub(super) fn add(&mut self, selected: &Selected<'_, 'r>, terms: &Terms) {
        if terms.is_nested && self.policy.rules().is_blind_to(selected, terms.cost) {
            return;
        }
        let Selected { index, quota, ref key, bucket, blocked_until, flow } = *selected;
        let rule = &self.policy.list[index];
        let (tokens, op) = match terms.cost {
            0 if terms.is_admission() => (1, Op::Peek),
            cost => (cost, terms.action.op()),
        };
        let id = self.sequel.memory.id(bucket, key.as_bytes(), quota.family());
        let op = push_with(
            &mut self.ops,
            #[inline(always)]
            || rule.op(index, bucket, key.clone(), id, Charge::new(*quota, tokens, op)),
        );
        op.item = self.item;
        if self.is_waived {
            return self.waive(index);
        }
        if let Quota::LeakyBucket(queue) = &mut op.charge.quota {
            queue.max_wait = queue.max_wait.min(terms.max_wait);
        }
        if let Some(until) = blocked_until {
            self.block(until.since(self.context.now));
        }
        if let Some(stages) = &rule.stages {
            self.is_staged = true;
            stages.before(&mut self.ops, terms, flow, self.policy.rules(), &mut self.context);
        }
    }

    /// Drops the last operation, unless its rule keeps totals.
    #[cold]
    fn waive(&mut self, rule: usize) {
        match self.policy.list[rule].stages.as_ref().filter(|stages| stages.meter.is_some()) {
            Some(stages) => {
                self.is_staged = true;
                stages.only_meter(&mut self.ops, self.policy.rules(), self.context.now);
            }
            None => _ = self.ops.pop(),
        }
    }

    #[cold]
    fn block(&mut self, lasts: Micros) {
        self.is_staged = true;
        self.ops.last_mut().expect("it was just added").refuse(lasts, Reason::Blocked);
    }

    /// Makes several operations safe to apply together. Where items share a bucket, its first operation
    /// takes for all of them and the others only ask whether that total fits their quota.
    #[inline(never)]
    pub(super) fn reconcile(&mut self) {
        let mut firsts = foldhash::HashMap::default();
        let mut repeats = Vec::new();
        for (position, op) in self.ops.iter_mut().enumerate() {
            if matches!(op.charge.op, Op::Borrow { .. }) {
                op.charge.op = Op::Take;
            }
            if op.charge.op.takes() && op.charge.quota.counts() {
                match firsts.entry(op.id) {
                    Entry::Occupied(first) => repeats.push((*first.get(), position)),
                    Entry::Vacant(first) => _ = first.insert(position),
                }
            }
        }
        for &(first, repeat) in &repeats {
            let more = self.ops[repeat].charge.tokens;
            let total = &mut self.ops[first].charge.tokens;
            *total = total.saturating_add(more);
        }
        for (first, repeat) in repeats {
            self.ops[first].needs_store = true;
            let tokens = self.ops[first].charge.tokens;
            let repeat = &mut self.ops[repeat];
            (repeat.charge.tokens, repeat.takes, repeat.needs_store) = (tokens, false, true);
            repeat.only_peek();
        }
    }
}
