//! From a request's attributes to the buckets that it is charged to.

use std::convert::identity;
use std::ops::ControlFlow;

use super::Unit;
use super::matching::Condition;
use super::matching::{Attribute, Request};
use super::selector::{Allowance, Chosen, Selector, Shortcut};
use super::{RequestError, Rules};
use crate::{FixedWindow, Key, Micros, Quota, RuleName, Span, Timestamp};

/// The bucket that one rule charges a request to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selected<'r, 'v> {
    /// The rule's place in [`Rules::list`].
    pub index: usize,
    /// What the bucket allows, after overrides.
    pub quota: &'r Quota,
    /// Which of the rule's keys it is.
    pub key: Key<'v>,
    /// What usage is kept under: the rule's name, or a [variant](RuleName::variant) of it for an
    /// override or a temporary limit that has a bucket of its own.
    pub bucket: RuleName,
    /// When the block ends, if an override or a temporary limit blocks the key for a time.
    pub blocked_until: Option<Timestamp>,
    /// Where the request stands under overload, if the rule has `priorities` or `fair`.
    pub flow: Option<Flow>,
}

/// A request's place among those that share a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The first of the rule's `priorities` that fits, from 0; their number if none does.
    pub priority: u32,
    /// A quick hash of the values of `fair.per`, the same on every node; 0 without `fair`. It hides no
    /// secret, so only a [digest](crate::FleetSecret::digest) of it may leave the process.
    pub key: u64,
    /// The first of the `weights` that fits, or 1.
    pub weight: u32,
}

impl Rules {
    /// Whether a rule that applies to a call has read none of its attributes, nor a cost of its own.
    /// Such a rule has counted the request that the call is part of, and can add nothing to that.
    #[cold]
    pub(crate) fn is_blind_to(&self, selected: &Selected<'_, '_>, cost: u64) -> bool {
        let Selected { index, quota, key, .. } = selected;
        let selector = &self.selectors.items()[*index];
        let is_used = |allowance: &Allowance| std::ptr::eq(&allowance.quota, *quota);
        let reads = |condition: &Condition| condition.attributes(&self.names).next().is_some();
        let mut overrides = selector.overrides.items().iter();
        (cost == 1 || self.list[*index].unit == Unit::Requests)
            && [Key::SHARED, Key::MISSING].contains(key)
            && selector.flows.is_none()
            && !reads(&selector.matches)
            && selector.unless.items().is_empty()
            && (is_used(&selector.own)
                || !overrides.any(|own| is_used(&own.allowance) && reads(&own.when)))
    }

    /// Visits each rule that applies to a request, in file order. Of two attributes with one name,
    /// the first counts.
    #[inline(always)]
    pub fn select<'r, 'v>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        now: Timestamp,
        visit: impl FnMut(Selected<'r, 'v>),
    ) {
        self.select_for(attributes, now, |_| true, visit);
    }

    /// As [`select`](Self::select), with a flow only for the rules that need one.
    #[inline(always)]
    pub(crate) fn select_for<'r, 'v>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        now: Timestamp,
        needs_flow: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Selected<'r, 'v>),
    ) {
        let mut request = Request::new();
        request.read(&self.names, attributes);
        self.look_up(&mut request, &[]);
        self.selectors.each_fitting(
            &request,
            #[inline(always)]
            |index, selector| {
                self.choose((index, selector), &request, now, &needs_flow, &mut visit);
                ControlFlow::<()>::Continue(())
            },
        );
    }

    /// Gives `visit` the key and the quota that a request has under one rule.
    #[inline(always)]
    fn choose<'r, 'v, R>(
        &'r self,
        (index, selector): (usize, &'r Selector),
        request: &Request<'v>,
        now: Timestamp,
        needs_flow: &impl Fn(usize) -> bool,
        visit: &mut impl FnMut(Selected<'r, 'v>) -> R,
    ) -> R {
        let (mut chosen, mut flow) = ((&selector.own, None), None);
        if !selector.is_uniform || selector.singles_out_keys() {
            if !selector.overrides.items().is_empty() || selector.singles_out_keys() {
                chosen = selector.allowance(request, self.tables.secret(), now);
            }
            flow = selector.flows.as_ref().filter(|_| needs_flow(index)).map(|it| it.of(request));
        }
        // With one call for both cases the key would be copied, which costs more than making it.
        match request.borrowed_key(&selector.per) {
            Some(key) => visit(Selected::new(index, chosen, Key::from_bytes(key), flow)),
            None => visit(Selected::new(index, chosen, request.joined_key(&selector.per), flow)),
        }
    }

    /// The bucket of the rule at `index`, whatever its `match` and `unless` say. A `per` attribute
    /// that comes from a table may be given in place of the one that the table is read by.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn select_rule<'r, 'v>(
        &'r self,
        index: usize,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        now: Timestamp,
    ) -> Selected<'r, 'v> {
        let (selector, mut request) = (&self.selectors.items()[index], Request::new());
        request.read(&self.names, attributes);
        self.look_up(&mut request, &selector.per);
        self.choose((index, selector), &request, now, &|_| true, &mut identity)
    }

    /// As [`select_rule`](Self::select_rule), for a request whose only attribute is the rule's one
    /// `per` attribute. A rule without `per` ignores `value`.
    ///
    /// # Errors
    /// If the value is too long, or the rule counts per several attributes.
    #[inline(never)]
    pub fn try_select_one<'r, 'v>(
        &'r self,
        index: usize,
        value: &'v [u8],
        now: Timestamp,
    ) -> Result<Selected<'r, 'v>, RequestError> {
        let (selector, mut request) = (&self.selectors.items()[index], Request::new());
        match selector.per[..] {
            [] => {}
            [_] if value.len() > RequestError::VALUE_BYTES_MAX => {
                return Err(RequestError::LongValue(self.list[index].per[0].as_str().into()));
            }
            [only] => request.add(only, value),
            _ => return Err(RequestError::SeveralAttributes(selector.own.bucket)),
        }
        self.look_up(&mut request, &selector.per);
        Ok(self.choose((index, selector), &request, now, &|_| true, &mut identity))
    }

    /// What [`try_select_one`](Self::try_select_one) gives, where the value needs no reading and the rule
    /// has one quota for all.
    #[inline(always)]
    pub(crate) fn select_plainly<'v>(
        &self,
        index: usize,
        value: &'v [u8],
    ) -> Option<Selected<'_, 'v>> {
        let selector = self.selectors.items().get(index)?;
        let key = match selector.shortcut {
            _ if selector.singles_out_keys() => return None,
            Shortcut::ValueIsKey if Key::is_verbatim(value) => value,
            Shortcut::SharedKey => Key::SHARED_BYTES,
            _ => return None,
        };
        Some(Selected::new(index, (&selector.own, None), Key::from_bytes(key), None))
    }

    /// Whether the rule at `index` is a concurrency limit, even if only a temporary limit gives it a size.
    pub(crate) fn limits_concurrency(&self, index: usize) -> bool {
        self.selectors.items()[index].shape.as_ref().is_some_and(|shape| shape.is_concurrency())
    }

    /// Every name that the rule at `index` keeps usage under, its own first, each with a quota that
    /// reaches that usage. A key is reset in all of them.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn buckets(&self, index: usize) -> Vec<(RuleName, Quota)> {
        // A rule that is blocked or unlimited for now may have usage, which any token quota reaches.
        const ANY: Quota =
            Quota::FixedWindow(FixedWindow { limit: 1, span: Span::Every(Micros::SECOND) });
        let selector = &self.selectors.items()[index];
        let counting = || selector.allowances().filter(|allowance| allowance.quota.counts());
        let own = counting().find(|allowance| allowance.bucket == selector.own.bucket);
        let mut buckets = vec![(selector.own.bucket, own.map_or(ANY, |own| own.quota))];
        let mut listed = foldhash::HashSet::from_iter([selector.own.bucket]);
        let others = counting().filter(|allowance| listed.insert(allowance.bucket));
        buckets.extend(others.map(|allowance| (allowance.bucket, allowance.quota)));
        buckets
    }

    #[inline(always)]
    fn look_up(&self, request: &mut Request<'_>, givable: &[Attribute]) {
        if !self.lookups.is_empty() {
            self.look_up_all(request, givable);
        }
    }

    #[inline(never)]
    fn look_up_all(&self, request: &mut Request<'_>, givable: &[Attribute]) {
        for lookup in &self.lookups {
            let is_given = givable.contains(&lookup.attribute)
                && request.value(lookup.attribute.id).is_some()
                && request.value(lookup.by.id).is_none();
            if !is_given {
                lookup.apply(request, self.tables.secret());
            }
        }
    }
}

impl<'r, 'v> Selected<'r, 'v> {
    #[inline(always)]
    fn new(index: usize, chosen: Chosen<'r>, key: Key<'v>, flow: Option<Flow>) -> Self {
        let (Allowance { bucket, quota }, blocked_until) = chosen;
        Self { index, quota, key, bucket: *bucket, blocked_until, flow }
    }
}
