//! From a request's attributes to the buckets that it is charged to.

use std::ops::ControlFlow;

use super::matching::{Attribute, Request};
use super::selector::{Selector, Shortcut};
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
    /// Visits each rule that applies to a request, in file order. Of two attributes with one name,
    /// the first counts.
    #[inline(always)]
    pub fn select<'r, 'v>(
        &'r self,
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>,
        now: Timestamp,
        mut visit: impl FnMut(Selected<'r, 'v>),
    ) {
        let mut request = Request::new();
        request.read(&self.names, attributes);
        self.look_up(&mut request, &[]);
        self.selectors.each_fitting(
            &request,
            #[inline(always)]
            |index, selector| {
                // With one call for both cases the result would be copied, which costs more than making it.
                match request.borrowed_key(&selector.per) {
                    Some(key) if selector.is_uniform && !selector.singles_out_keys() => {
                        visit(Selected::plain(index, selector, Key::from_bytes(key)));
                    }
                    _ => visit(self.selected(index, selector, &request, now)),
                }
                ControlFlow::<()>::Continue(())
            },
        );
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
        match self.select_plain(index, value) {
            Some(selected) => Ok(selected),
            None => self.select_value(index, value, now),
        }
    }

    /// The same, where the value needs no reading and the rule has one quota for all.
    #[inline(always)]
    pub(crate) fn select_plain<'r, 'v>(
        &'r self,
        index: usize,
        value: &'v [u8],
    ) -> Option<Selected<'r, 'v>> {
        let selector = self.selectors.items().get(index)?;
        let key = match selector.shortcut {
            _ if selector.singles_out_keys() => return None,
            Shortcut::ValueIsKey if Key::is_verbatim(value) => value,
            Shortcut::SharedKey => Key::SHARED_BYTES,
            _ => return None,
        };
        Some(Selected::plain(index, selector, Key::from_bytes(key)))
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
