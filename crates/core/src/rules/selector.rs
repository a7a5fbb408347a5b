//! The part of a rule that picks requests, their keys and their quotas.

use std::ops::ControlFlow;
use std::sync::Arc;

use elsa::sync::FrozenMap;

use super::canonical::Form;
use super::error::Place;
use super::matching::{Attribute, Clause, Condition, Filter, Indexed, Request};
use super::read::Shape;
use super::schedule::Schedule;
use super::table::{OnCheck, Table, TemporaryLimit};
use super::units::Limit;
use super::{Flow, Rule};
use crate::{Digest, FleetSecret, Key, Quota, RuleName, Timestamp};

/// The fields that every check reads come first, in one order, so that they share cache lines.
#[derive(Clone, Debug)]
#[repr(C)]
pub(super) struct Selector {
    pub shortcut: Shortcut,
    /// Whether the rule treats all requests alike: it has no overrides and no flows.
    pub is_uniform: bool,
    /// Limits for single keys, which outrank the overrides.
    pub temporary: Arc<Table<TemporaryLimit>>,
    pub resets: Arc<Table<OnCheck>>,
    pub flows: Option<Box<Flows>>,
    pub own: Allowance,
    pub per: Vec<Attribute>,
    pub matches: Condition,
    pub unless: Indexed<Condition>,
    pub overrides: Indexed<Override>,
    /// Turns a limit into a quota; `None` for a rule that has only a breaker.
    pub shape: Option<Shape>,
    /// What each temporary limit that a check has met comes to. Nothing is removed until the rules
    /// go, so a check may keep a reference while the limit itself is cleared.
    resolved: Arc<Resolved>,
    /// Of the names in `per`.
    per_digest: Digest,
}

type Resolved = FrozenMap<(Limit, Option<u64>), Box<Option<Allowance>>>;

/// What is left to do for a rule's one `per` value, when the rule treats all requests alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortcut {
    ValueIsKey,
    SharedKey,
    None,
}

#[derive(Clone, Debug)]
pub(super) struct Override {
    pub when: Condition,
    pub schedule: Schedule,
    pub allowance: Allowance,
    pub place: Place,
}

/// A quota, and the bucket that it counts in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub bucket: RuleName,
    pub quota: Quota,
}

/// An allowance, with its end if it blocks for a time.
pub(super) type Chosen<'r> = (&'r Allowance, Option<Timestamp>);

impl Selector {
    pub fn new(
        rule: &Rule,
        shape: Option<Shape>,
        matches: Condition,
        unless: Vec<Condition>,
        per: Vec<Attribute>,
        overrides: Vec<Override>,
        flows: Option<Flows>,
    ) -> Self {
        let is_uniform = overrides.is_empty() && flows.is_none();
        let shortcut = match per[..] {
            _ if !is_uniform => Shortcut::None,
            [] => Shortcut::SharedKey,
            [Attribute { form: Form::Text, .. }] => Shortcut::ValueIsKey,
            _ => Shortcut::None,
        };
        Self {
            shortcut,
            is_uniform,
            temporary: Arc::default(),
            resets: Arc::default(),
            flows: flows.map(Box::new),
            own: Allowance::new(rule.quota, RuleName::new(&rule.name)),
            per,
            matches,
            unless: Indexed::new(unless),
            overrides: Indexed::new(overrides),
            shape,
            resolved: Arc::default(),
            per_digest: FleetSecret::default().digest(rule.per.join("\n").as_bytes()),
        }
    }

    #[inline(always)]
    pub fn singles_out_keys(&self) -> bool {
        self.temporary.len() | self.resets.len() != 0
    }

    /// The one choice of a key's quota: its temporary limit, the first override that fits, or the
    /// rule's own.
    #[inline(never)]
    pub fn allowance(
        &self,
        request: &Request<'_>,
        secret: &FleetSecret,
        now: Timestamp,
    ) -> Chosen<'_> {
        if self.singles_out_keys()
            && let Some(temporary) = self.temporary_allowance(request, secret, now)
        {
            return temporary;
        }
        let found =
            self.overrides.each_fitting(request, |_, Override { schedule, allowance, .. }| {
                if !schedule.holds_at(now) {
                    return ControlFlow::Continue(());
                }
                let end = allowance.blocks().then(|| schedule.end_after(now));
                ControlFlow::Break((allowance, end.flatten()))
            });
        found.unwrap_or((&self.own, None))
    }

    /// Also carries out a reset that waits for this key.
    #[inline(never)]
    fn temporary_allowance(
        &self,
        request: &Request<'_>,
        secret: &FleetSecret,
        now: Timestamp,
    ) -> Option<Chosen<'_>> {
        let key = &request.key(&self.per);
        let digest = self.key_digest(key, secret);
        // Looking first spares the other keys a write lock.
        if self.resets.read(digest, |_| ()).is_some()
            && let Some(reset) = self.resets.remove(digest)
        {
            reset(key);
        }
        let limit = self.temporary.get(digest)?;
        let allowance = self.resolve(&limit).filter(|_| now < limit.until())?;
        Some((allowance, allowance.blocks().then(|| limit.until())))
    }

    /// `None` if the rule cannot take the limit.
    pub fn resolve(&self, limit: &TemporaryLimit) -> Option<&Allowance> {
        let written = (limit.limit, limit.burst);
        let add = || self.resolved.insert(written, Box::new(self.allowance_for(limit).ok()));
        self.resolved.get(&written).unwrap_or_else(add).as_ref()
    }

    pub fn allowance_for(&self, limit: &TemporaryLimit) -> Result<Allowance, String> {
        let shape = self.shape.as_ref().ok_or("the rule has no limit to replace")?;
        let quota = shape.quota(&limit.limit, limit.burst)?;
        Ok(Allowance::new(quota, shape.bucket(self.own.bucket, &limit.limit, None)))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let of_flows = self.flows.iter().flat_map(|flows| {
            flows.priorities.items().iter().chain(flows.weights.items().iter().map(|own| &own.when))
        });
        std::iter::once(&self.matches)
            .chain(self.unless.items())
            .chain(self.overrides.items().iter().map(|own| &own.when))
            .chain(of_flows)
    }

    /// The allowances of the rule, of its overrides and of the temporary limits it has or has had.
    pub fn allowances(&self) -> impl Iterator<Item = &Allowance> {
        self.temporary.for_each(|_, limit| _ = self.resolve(limit));
        let temporary = self.resolved.keys_cloned().into_iter();
        std::iter::once(&self.own)
            .chain(self.overrides.items().iter().map(|found| &found.allowance))
            .chain(temporary.filter_map(|written| self.resolved.get(&written)?.as_ref()))
    }

    #[inline]
    pub fn key_digest(&self, key: &Key<'_>, secret: &FleetSecret) -> Digest {
        Digest(secret.digest(key.as_bytes()).0 ^ self.per_digest.0)
    }
}

impl Allowance {
    pub fn new(quota: Quota, bucket: RuleName) -> Self {
        Self { bucket, quota }
    }

    #[inline]
    fn blocks(&self) -> bool {
        matches!(self.quota, Quota::Blocked)
    }
}

/// A rule's `priorities` and `fair`.
#[derive(Clone, Debug)]
pub(super) struct Flows {
    pub priorities: Indexed<Condition>,
    /// Empty without `fair`.
    pub per: Vec<Attribute>,
    pub weights: Indexed<Weight>,
}

#[derive(Clone, Debug)]
pub(super) struct Weight {
    pub when: Condition,
    pub weight: u32,
}

impl Flows {
    #[inline(never)]
    pub fn of(&self, request: &Request<'_>) -> Flow {
        let priority = self.priorities.each_fitting(request, |level, _| ControlFlow::Break(level));
        let weight = self.weights.each_fitting(request, |_, own| ControlFlow::Break(own.weight));
        Flow {
            priority: priority.unwrap_or(self.priorities.items().len()) as u32,
            key: match self.per[..] {
                [] => 0,
                _ => xxhash_rust::xxh3::xxh3_128(request.key(&self.per).as_bytes()) as u64,
            },
            weight: weight.unwrap_or(1),
        }
    }
}

impl Filter for Selector {
    #[inline(always)]
    fn fits(&self, request: &Request<'_>) -> bool {
        self.matches.fits(request)
            && (self.unless.items().is_empty() || !self.unless.any_fits(request))
    }

    fn clauses(&self) -> Vec<Clause<'_>> {
        self.matches.clauses()
    }
}

impl Filter for Override {
    #[inline(always)]
    fn fits(&self, request: &Request<'_>) -> bool {
        self.when.fits(request)
    }

    fn clauses(&self) -> Vec<Clause<'_>> {
        self.when.clauses()
    }
}

impl Filter for Weight {
    #[inline]
    fn fits(&self, request: &Request<'_>) -> bool {
        self.when.fits(request)
    }

    fn clauses(&self) -> Vec<Clause<'_>> {
        self.when.clauses()
    }
}
