//! From a request's attributes to the buckets that it is charged to.

use std::cell::OnceCell;
use std::ops::ControlFlow;

use super::Unit;
use super::matching::Condition;
use super::matching::{Attribute, Request};
use super::selector::{Allowance, Selector, Shortcut};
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

/// A [`Selected`] that is only a bucket.
#[derive(Clone, Copy)]
pub(crate) struct Pick<'r> {
    pub(crate) index: u32,
    pub(crate) allowance: &'r Allowance,
    pub(crate) key: &'r [u8],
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
        let Selected { index, quota, key, flow, .. } = selected;
        let selector = &self.selectors.items()[*index];
        let is_used = |allowance: &Allowance| std::ptr::eq(&allowance.quota, *quota);
        let reads = |condition: &Condition| condition.attributes(&self.names).next().is_some();
        let mut overrides = selector.overrides.items().iter();
        (cost == 1 || self.list[*index].unit == Unit::Requests)
            && [Key::SHARED, Key::MISSING].contains(key)
            && flow.is_none()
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
        mut visit: impl FnMut(Selected<'r, 'v>),
    ) {
        self.each_selector(
            attributes,
            #[inline(always)]
            |index, selector, request| {
                // With one call for both cases the result would be copied, which costs more than making it.
                match request.borrowed_key(&selector.per) {
                    Some(key) if selector.is_uniform && !selector.singles_out_keys() => {
                        visit(Selected::plain(index, selector, Key::from_bytes(key)));
                    }
                    _ => visit(self.selected(index, selector, request, now)),
                }
                Some(())
            },
        );
    }

    /// As [`select`](Self::select), until `add` gives `None` or a rule has more to say than a [`Pick`]
    /// holds. One key that has to be made is kept in `made_key`.
    #[inline(always)]
    pub(crate) fn pick<'r, 'v: 'r>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        made_key: &'r OnceCell<Key<'static>>,
        now: Timestamp,
        mut add: impl FnMut(Pick<'r>) -> Option<()>,
    ) -> Option<()> {
        self.each_selector(
            attributes,
            #[inline(always)]
            |index, selector, request| {
                let key = match request.borrowed_key(&selector.per) {
                    Some(key) => key,
                    None => Self::make_key(selector, request, made_key)?,
                };
                let allowance = match selector.overrides.items() {
                    [] if !selector.singles_out_keys() => &selector.own,
                    _ => self.lasting_allowance(selector, request, now)?,
                };
                add(Pick { index: index as u32, allowance, key })
            },
        )
    }

    #[inline(never)]
    fn make_key<'r>(
        selector: &Selector,
        request: &Request<'_>,
        room: &'r OnceCell<Key<'static>>,
    ) -> Option<&'r [u8]> {
        let is_free = room.get().is_none();
        is_free.then(|| room.get_or_init(|| request.joined_key(&selector.per)).as_bytes())
    }

    /// The key's allowance, unless that is a block with an end.
    #[inline(never)]
    fn lasting_allowance<'r>(
        &self,
        selector: &'r Selector,
        request: &Request<'_>,
        now: Timestamp,
    ) -> Option<&'r Allowance> {
        let (allowance, blocked_until) = selector.allowance(request, self.tables.secret(), now);
        blocked_until.is_none().then_some(allowance)
    }

    /// Reads a request and visits the rules that apply to it, until `visit` gives `None`.
    #[inline(always)]
    fn each_selector<'r, 'v>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        mut visit: impl FnMut(usize, &'r Selector, &Request<'v>) -> Option<()>,
    ) -> Option<()> {
        let mut request = Request::new();
        request.read(&self.names, attributes);
        self.look_up(&mut request, &[]);
        let stopped = self.selectors.each_fitting(
            &request,
            #[inline(always)]
            |index, selector| {
                visit(index, selector, &request)
                    .map_or(ControlFlow::Break(()), ControlFlow::Continue)
            },
        );
        stopped.is_none().then_some(())
    }

    /// As [`select`](Self::select), for a request that is within the [limits](RequestError::check).
    /// For any other it visits nothing.
    #[inline(always)]
    pub fn try_select<'r, 'v>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])> + Clone,
        cost: u64,
        now: Timestamp,
        visit: impl FnMut(Selected<'r, 'v>),
    ) -> Result<(), RequestError> {
        RequestError::check(attributes.clone(), cost)?;
        self.select(attributes, now, visit);
        Ok(())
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
        self.selected(index, selector, &request, now)
    }

    /// As [`select_rule`](Self::select_rule), for a request whose only attribute is the rule's one
    /// `per` attribute. A rule without `per` ignores `value`.
    ///
    /// # Errors
    /// If the value is too long, or the rule counts per several attributes.
    #[inline(always)]
    pub fn try_select_one<'r, 'v>(
        &'r self,
        index: usize,
        value: &'v [u8],
        now: Timestamp,
    ) -> Result<Selected<'r, 'v>, RequestError> {
        match self.plain_key(index, value) {
            Some((selector, key)) => Ok(Selected::plain(index, selector, Key::from_bytes(key))),
            None => self.select_value(index, value, now),
        }
    }

    /// The same, where the value needs no reading and the rule has one quota for all.
    #[inline(always)]
    pub(crate) fn pick_one<'r>(&'r self, index: usize, value: &'r [u8]) -> Option<Pick<'r>> {
        let (selector, key) = self.plain_key(index, value)?;
        Some(Pick { index: index as u32, allowance: &selector.own, key })
    }

    #[inline(always)]
    fn plain_key<'v>(&self, index: usize, value: &'v [u8]) -> Option<(&Selector, &'v [u8])> {
        let selector = self.selectors.items().get(index)?;
        let key = match selector.shortcut {
            _ if selector.singles_out_keys() => return None,
            Shortcut::ValueIsKey if Key::is_verbatim(value) => value,
            Shortcut::SharedKey => Key::SHARED_BYTES,
            _ => return None,
        };
        Some((selector, key))
    }

    #[inline(never)]
    fn select_value<'r, 'v>(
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
        Ok(self.selected(index, selector, &request, now))
    }

    /// Whether the rule at `index` is a concurrency limit, even if only a temporary limit gives it a size.
    pub(crate) fn limits_concurrency(&self, index: usize) -> bool {
        self.selectors.items()[index].shape.as_ref().is_some_and(|shape| shape.is_concurrency())
    }

    /// Whether the rule at `index` has no `match` and no `unless`.
    pub(crate) fn applies_to_all(&self, index: usize) -> bool {
        let selector = &self.selectors.items()[index];
        selector.matches.0.is_empty() && selector.unless.items().is_empty()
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

    #[inline(never)]
    fn selected<'r, 'v>(
        &'r self,
        index: usize,
        selector: &'r Selector,
        request: &Request<'v>,
        now: Timestamp,
    ) -> Selected<'r, 'v> {
        let secret = self.tables.secret();
        let flow = selector.flows.as_ref().map(|flows| flows.of(request));
        let (allowance, blocked_until) = selector.allowance(request, secret, now);
        let (quota, bucket) = (&allowance.quota, allowance.bucket);
        match request.borrowed_key(&selector.per) {
            Some(key) => {
                Selected { index, quota, key: Key::from_bytes(key), bucket, blocked_until, flow }
            }
            None => Selected {
                index,
                quota,
                key: request.joined_key(&selector.per),
                bucket,
                blocked_until,
                flow,
            },
        }
    }
}

impl<'r, 'v> Selected<'r, 'v> {
    #[inline(always)]
    fn plain(index: usize, selector: &'r Selector, key: Key<'v>) -> Self {
        let (quota, bucket) = (&selector.own.quota, selector.own.bucket);
        Self { index, quota, key, bucket, blocked_until: None, flow: None }
    }
}
