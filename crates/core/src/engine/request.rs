//! The first step of the pipeline: matching a request, which gives its list of bucket operations.

pub use super::list::List;
use crate::op::BucketOp;
use crate::stage::{Action, Terms};
use crate::{Charge, Key, Micros, Quota, RequestError, RuleName};

/// An attribute's name and value.
pub type Attribute<'a> = (&'a [u8], &'a [u8]);

/// Something that the engine can decide.
pub trait Request<'a> {
    /// Adds its operations to the list.
    fn add_to(self, list: &mut List<'_, '_, 'a>) -> Result<(), RequestError>;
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

impl<'a, I: Iterator<Item = Attribute<'a>> + Clone> Request<'a> for Matching<I> {
    #[inline(always)]
    fn add_to(self, list: &mut List<'_, '_, 'a>) -> Result<(), RequestError> {
        let (Self(attributes, terms), policy) = (self, list.policy);
        list.cost = terms.cost;
        RequestError::check(attributes.clone(), terms.cost)?;
        if list.is_ruled(terms) {
            policy.rules().select_for(
                attributes,
                list.now,
                |rule| policy.needs_flow(rule),
                #[inline(always)]
                |selected| list.add(selected, terms),
            );
        }
        Ok(())
    }
}

impl<'a> Request<'a> for OneRule<'a> {
    #[inline(always)]
    fn add_to(self, list: &mut List<'_, '_, 'a>) -> Result<(), RequestError> {
        let (Self(index, value, terms), policy) = (self, list.policy);
        list.cost = terms.cost;
        RequestError::check(std::iter::empty(), terms.cost)?;
        if list.is_switch_off()
            && let Some(selected) = policy.rules().select_plainly(index, value)
        {
            list.add(selected, terms);
        } else if index < policy.list.len() && list.is_ruled(terms) {
            let (selected, terms) =
                &(policy.rules().try_select_one(index, value, list.now)?, terms);
            list.widen().add(selected, terms);
        }
        Ok(())
    }
}

impl<'a> Request<'a> for &[Item<'a>] {
    #[inline(always)]
    fn add_to(self, list: &mut List<'_, '_, 'a>) -> Result<(), RequestError> {
        if let [Item { target: Target::Matching(attributes), terms }] = *self
            && terms.only_take()
        {
            return Matching(attributes.iter().copied(), terms).add_to(list);
        }
        // No stage may have taken anything, such as a breaker's probe, when an item is refused.
        for item in self.iter().skip(1) {
            if let Target::Matching(attributes) = item.target {
                RequestError::check(attributes.iter().copied(), item.terms.cost)?;
            }
        }
        for (position, &Item { ref target, terms }) in self.iter().enumerate() {
            list.widen().item = position.try_into().unwrap_or(u16::MAX);
            match *target {
                Target::Matching(attributes) => {
                    Matching(attributes.iter().copied(), terms).add_to(list)?
                }
                Target::Bucket(name, ref key, quota) => {
                    let id = list.engine.memory.id(name, key.as_bytes(), quota.family());
                    let charge = Charge::new(quota, terms.cost, terms.action.op());
                    let (is_ruled, list) = (list.is_ruled(terms), list.widen());
                    if is_ruled && !list.is_waived {
                        let op = BucketOp::new(name, key.clone(), id, charge);
                        list.ops.push(BucketOp { item: list.item, ..op });
                    }
                }
            }
        }
        if let Some(list) = list.general
            && list.ops.len() > 1
            && (self.len() > 1 || matches!(self[0].terms.action, Action::Borrow(_)))
        {
            list.reconcile();
        }
        Ok(())
    }
}
