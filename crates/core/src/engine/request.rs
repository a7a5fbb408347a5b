//! The first step of the pipeline: matching a request, which gives its list of bucket operations.

use std::collections::hash_map::Entry;

use super::Picks;
use super::sequel::Sequel;
use crate::memory::Memory;
use crate::op::{BucketOp, BucketOps, push_with};
use crate::policy::Policy;
use crate::rules::Selected;
use crate::stage::{Action, Context, Terms};
use crate::{Charge, Emergency, Key, Micros, Op, Quota, Reason, RequestError, RuleName};

/// What `retry_after` says under a `deny-all` that has no end.
const DENY_ALL_RETRY: Micros = Micros::SECOND;

/// An attribute's name and value.
pub type Attribute<'a> = (&'a [u8], &'a [u8]);

/// Something that the engine can decide.
pub trait Request<'a> {
    /// Adds its buckets to the picks, if all that it does is take its cost from them.
    #[inline(always)]
    fn pick<'r>(&self, _picks: &mut Picks<'r>) -> Option<()>
    where
        'a: 'r,
    {
        None
    }

    /// Adds its operations to the list.
    fn add_to(self, list: &mut List<'_, 'a>) -> Result<(), RequestError>;
}

/// A request for every rule that matches these attributes.
pub struct Matching<I>(pub I, pub Terms);

/// A request for the rule at this position, if there is one, with the value of its one `per` attribute.
pub struct OneRule<'a>(pub usize, pub &'a [u8], pub Terms);

/// One of the parts of a request that are decided together.
#[derive(Clone, Debug)]
pub struct Item<'a> {
    target: Target<'a>,
    terms: Terms,
}

#[derive(Clone, Debug)]
enum Target<'a> {
    Matching(&'a [Attribute<'a>]),
    Bucket(RuleName, Key<'a>, Quota),
}

impl<'a> Item<'a> {
    /// `cost`, for every rule that matches the attributes.
    #[inline]
    pub fn new(attributes: &'a [Attribute<'a>], cost: u64) -> Self {
        Self { target: Target::Matching(attributes), terms: Terms::take(cost) }
    }

    /// `cost`, for a bucket that no rule describes: the caller brings its quota, which must be
    /// [valid](Quota::is_valid). Cost 0 is charged as it stands.
    #[doc(hidden)]
    #[inline]
    pub fn for_bucket(name: RuleName, key: Key<'a>, quota: Quota, cost: u64) -> Self {
        Self { target: Target::Bucket(name, key, quota), terms: Terms::take(cost) }
    }

    /// Does this with the cost instead of taking it.
    #[must_use]
    #[inline]
    pub fn action(mut self, action: Action) -> Self {
        self.terms.action = action;
        self
    }

    /// For a caller that cannot end a ticket: concurrency limits and breakers are passed over, and
    /// the metrics count that.
    #[must_use]
    #[inline]
    pub fn without_ticket(mut self) -> Self {
        self.terms.ends_tickets = false;
        self
    }

    /// Only asks what the rules would say, even while the emergency switch answers in their place.
    #[must_use]
    pub fn ignoring_switch(mut self) -> Self {
        (self.terms.action, self.terms.obeys_switch) = (Action::Peek, false);
        self
    }

    /// For a caller with a deadline: a leaky bucket denies it rather than have it wait longer.
    #[must_use]
    #[inline]
    pub fn max_wait(mut self, max_wait: Micros) -> Self {
        self.terms.max_wait = max_wait;
        self
    }
}

/// A request's list of operations, being put together.
pub struct List<'r, 'a> {
    pub(super) policy: &'r Policy,
    pub(super) memory: &'r Memory,
    pub(super) sequel: &'r Sequel,
    pub(super) ops: &'r mut BucketOps<'a>,
    pub(super) context: Context,
    pub(super) item: u16,
    /// Whether a stage has had a say.
    pub(super) is_staged: bool,
    /// For how long the emergency switch refuses the request.
    pub(super) refusal: Option<Micros>,
    /// Whether the switch admits the item, so that it counts only towards `usage`.
    pub(super) is_waived: bool,
}

impl<'a, I: Iterator<Item = Attribute<'a>> + Clone> Request<'a> for Matching<I> {
    #[inline(always)]
    fn pick<'r>(&self, picks: &mut Picks<'r>) -> Option<()>
    where
        'a: 'r,
    {
        let Self(attributes, terms) = self;
        picks.cost = terms.plain_cost().filter(|_| picks.policy.may_only_take)?;
        RequestError::check(attributes.clone(), terms.cost).ok()?;
        picks.policy.rules().pick(
            attributes.clone(),
            picks.made_key,
            picks.now,
            #[inline(always)]
            |pick| picks.add(pick),
        )
    }

    #[inline(always)]
    fn add_to(self, list: &mut List<'_, 'a>) -> Result<(), RequestError> {
        let Self(attributes, terms) = self;
        if !list.is_ruled(&terms) {
            return RequestError::check(attributes, terms.cost);
        }
        let (rules, now) = (list.policy.rules(), list.context.now);
        rules.try_select(
            attributes,
            terms.cost,
            now,
            #[inline(always)]
            |selected| list.add(selected, &terms),
        )
    }
}

impl<'a> Request<'a> for OneRule<'a> {
    #[inline(always)]
    fn pick<'r>(&self, picks: &mut Picks<'r>) -> Option<()>
    where
        'a: 'r,
    {
        let Self(index, value, terms) = *self;
        picks.cost = terms.plain_cost()?;
        picks.add(picks.policy.rules().pick_one(index, value)?)
    }

    #[inline(always)]
    fn add_to(self, list: &mut List<'_, 'a>) -> Result<(), RequestError> {
        let Self(index, value, terms) = self;
        RequestError::check(std::iter::empty(), terms.cost)?;
        if index < list.policy.list.len() && list.is_ruled(&terms) {
            list.add(list.policy.rules().try_select_one(index, value, list.context.now)?, &terms);
        }
        Ok(())
    }
}

impl<'a> Request<'a> for &[Item<'a>] {
    #[inline(always)]
    fn pick<'r>(&self, picks: &mut Picks<'r>) -> Option<()>
    where
        'a: 'r,
    {
        let [Item { target: Target::Matching(attributes), terms }] = **self else { return None };
        Matching(attributes.iter().copied(), terms).pick(picks)
    }

    #[inline(always)]
    fn add_to(self, list: &mut List<'_, 'a>) -> Result<(), RequestError> {
        // No stage may have taken anything, such as a breaker's probe, when an item is refused.
        for item in self.iter().skip(1) {
            if let Target::Matching(attributes) = item.target {
                RequestError::check(attributes.iter().copied(), item.terms.cost)?;
            }
        }
        for (position, Item { target, terms }) in self.iter().enumerate() {
            list.item = position.try_into().unwrap_or(u16::MAX);
            match *target {
                Target::Matching(attributes) => {
                    Matching(attributes.iter().copied(), *terms).add_to(list)?
                }
                Target::Bucket(name, ref key, quota) if list.is_ruled(terms) && !list.is_waived => {
                    let id = list.memory.id(name, key.as_bytes(), quota.family());
                    let charge = Charge::new(quota, terms.cost, terms.action.op());
                    list.ops.push(BucketOp {
                        item: list.item,
                        ..BucketOp::new(name, key.clone(), id, charge)
                    });
                }
                Target::Bucket(..) => {}
            }
        }
        if list.ops.len() > 1
            && (self.len() > 1 || matches!(self[0].terms.action, Action::Borrow(_)))
        {
            list.reconcile();
        }
        Ok(())
    }
}

impl<'a> List<'_, 'a> {
    /// Whether the emergency switch leaves the rules anything to do for the item.
    #[inline(always)]
    fn is_ruled(&mut self, terms: &Terms) -> bool {
        let now = self.context.now;
        self.is_waived = false;
        match self.policy.switch(now) {
            (Emergency::Off, _) => true,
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

    #[inline(always)]
    fn add(&mut self, selected: Selected<'_, 'a>, terms: &Terms) {
        if terms.is_nested && self.policy.rules().is_blind_to(&selected, terms.cost) {
            return;
        }
        let Selected { index, quota, key, bucket, blocked_until, flow } = selected;
        let rule = &self.policy.list[index];
        let (tokens, op) = match terms.cost {
            0 if terms.is_admission() => (1, Op::Peek),
            cost => (cost, terms.action.op()),
        };
        let id = self.memory.id(bucket, key.as_bytes(), quota.family());
        let op = push_with(
            self.ops,
            #[inline(always)]
            || rule.op(index, bucket, id, Charge::new(*quota, tokens, op)),
        );
        op.key.set(key);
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
            stages.before(self.ops, terms, flow, self.policy.rules(), &mut self.context);
        }
    }

    /// Drops the last operation, unless its rule keeps totals.
    #[cold]
    fn waive(&mut self, rule: usize) {
        match self.policy.list[rule].stages.as_ref().filter(|stages| stages.meter.is_some()) {
            Some(stages) => {
                self.is_staged = true;
                stages.only_meter(self.ops, self.policy.rules(), self.context.now);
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
    fn reconcile(&mut self) {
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
