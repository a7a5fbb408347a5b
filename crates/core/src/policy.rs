//! The rules in force, with all that a check needs of each at hand.

use std::sync::Arc;

use foldhash::HashMap;

use crate::inlining::out_of_line;
use crate::op::{BucketId, BucketOp, BucketOps, Operation, push_with};
use crate::rules::{OnFailure, Rules, Scope};
use crate::shares::Shares;
use crate::stage::{Protections, Stages};
use crate::{Charge, Emergency, Key, Mode, RuleName, Timestamp};

/// The rules and the emergency switch at one moment. A change makes a new one.
#[derive(Clone, Default)]
pub struct Policy {
    rules: Arc<Rules>,
    /// In the order of `rules`.
    pub(crate) list: Arc<[CompiledRule]>,
    index_of: Arc<HashMap<RuleName, usize>>,
    switch: (Emergency, Option<Timestamp>),
    /// While the node waits for rules, what becomes of a request that none of those here limits.
    pub(crate) awaiting_rules: Option<OnFailure>,
    /// Whether any rule has `usage`, and whether any has `priorities` or `fair`.
    pub(crate) has_meters: bool,
    pub(crate) has_fair_shares: bool,
}

pub(crate) struct CompiledRule {
    name: RuleName,
    pub(crate) mode: Mode,
    pub(crate) scope: Scope,
    pub(crate) on_failure: OnFailure,
    /// Whether it is enforced, and any stages that it has only watch.
    pub(crate) only_takes: bool,
    pub(crate) stages: Option<Arc<Stages>>,
    pub(crate) shares: Option<Arc<Shares>>,
}

impl CompiledRule {
    /// An operation of this rule, which is at `index`.
    #[inline(always)]
    pub(crate) fn op<'a>(
        &self,
        index: usize,
        bucket: RuleName,
        key: Key<'a>,
        id: BucketId,
        charge: Charge,
    ) -> BucketOp<'a> {
        let mut op = BucketOp::new(bucket, key, id, Charge { mode: self.mode, ..charge });
        (op.rule, op.scope, op.on_failure) = (Some(index as u32), self.scope, self.on_failure);
        op
    }
}

impl Policy {
    /// The same switch with other rules, whose stages take over from those of the same name.
    pub(crate) fn with_rules(&self, rules: Arc<Rules>, protections: &Protections) -> Self {
        let names: Vec<_> = rules.list().iter().map(|rule| RuleName::new(&rule.name)).collect();
        let stages = protections.install(&rules, &names);
        let compile = |((&name, rule), stages): ((&RuleName, &crate::rules::Rule), _)| {
            let shares = Shares::of(name, rule).map(|fresh| {
                let earlier = self.find(name).and_then(|rule| rule.shares.clone());
                earlier.filter(|it| it.suits(&fresh)).unwrap_or_else(|| Arc::new(fresh))
            });
            CompiledRule {
                name,
                mode: rule.mode,
                scope: rule.scope,
                on_failure: rule.on_failure,
                only_takes: rule.mode == Mode::Enforce
                    && Option::as_deref(&stages).is_none_or(|it: &Stages| it.only_watch),
                stages,
                shares,
            }
        };
        let list: Arc<[_]> = names.iter().zip(rules.list()).zip(stages).map(compile).collect();
        Self {
            has_fair_shares: list
                .iter()
                .flat_map(|rule| &rule.stages)
                .any(|it| it.sharing.is_some()),
            has_meters: rules.list().iter().any(|rule| rule.usage.is_some()),
            list,
            index_of: Arc::new(names.into_iter().zip(0..).collect()),
            rules,
            ..self.clone()
        }
    }

    /// The same rules with the switch in another position, for good or `until` a time.
    #[must_use]
    pub fn with_switch(&self, mode: Emergency, until: Option<Timestamp>) -> Self {
        Self { switch: (mode, until), ..self.clone() }
    }

    /// The same, for a node that waits for rules and meanwhile decides so, or that has them all.
    #[must_use]
    pub fn awaiting_rules(&self, awaiting_rules: Option<OnFailure>) -> Self {
        Self { awaiting_rules, ..self.clone() }
    }

    /// The rules.
    #[inline(always)]
    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    /// The position among the rules of the one with this name.
    pub fn index_of(&self, name: RuleName) -> Option<usize> {
        self.index_of.get(&name).copied()
    }

    pub(crate) fn find(&self, name: RuleName) -> Option<&CompiledRule> {
        Some(&self.list[self.index_of(name)?])
    }

    /// The rule of an operation, which may have been made under other rules.
    #[inline(always)]
    pub(crate) fn rule_of(&self, op: &BucketOp<'_>) -> Option<&CompiledRule> {
        let unmoved = op.rule.and_then(|index| self.list.get(index as usize));
        unmoved.filter(|rule| rule.name == op.rule_name()).or_else(|| self.find(op.rule_name()))
    }

    /// Whether the rule at this position has a fair share that wants to know each request's flow now.
    #[inline]
    pub(crate) fn needs_flow(&self, rule: usize) -> bool {
        self.list[rule].stages.as_ref().is_some_and(|stages| stages.needs_flow())
    }

    /// Where an operation's bucket is counted.
    #[inline(always)]
    pub(crate) fn scope_of(&self, op: &impl Operation) -> Scope {
        let of_rule = || op.rule().map_or(Scope::Fleet, |rule| self.list[rule as usize].scope);
        op.general().map_or_else(of_rule, |op| op.scope)
    }

    /// The position of the switch at `now`, and when it goes back to off.
    #[inline(always)]
    pub fn switch(&self, now: Timestamp) -> (Emergency, Option<Timestamp>) {
        match self.switch {
            (Emergency::Off, _) => (Emergency::Off, None),
            (_, Some(until)) if until <= now => (Emergency::Off, None),
            switch => switch,
        }
    }

    /// Gives `then` the operations in the general form: themselves if they have it, and otherwise copies.
    #[inline(always)]
    pub(crate) fn widen<O: Operation, R>(
        &self,
        ops: &mut [O],
        then: impl FnOnce(&mut [BucketOp<'_>]) -> R,
    ) -> R {
        if O::all_general(ops).is_some() {
            return O::with_all_general(ops, then).expect("they have the general form");
        }
        // What is called is given a copy of a lone take, so that the take itself can stay in the registers.
        let copy;
        let takes = match ops {
            [only] => {
                copy = only.clone();
                std::slice::from_ref(&copy)
            }
            _ => ops,
        };
        out_of_line(move || {
            let mut ops = BucketOps::new();
            takes.iter().for_each(|take| self.push_general(&mut ops, take, take.key()));
            then(&mut ops)
        })
    }

    /// Adds a take, whose key this is, to `ops` with what has come of it so far.
    pub(crate) fn push_general<'a>(
        &self,
        ops: &mut BucketOps<'a>,
        take: &impl Operation,
        key: &'a [u8],
    ) {
        let index = take.rule().expect("a take has a rule") as usize;
        let (rule, key) = (&self.list[index], || Key::from_bytes(key));
        let op = push_with(ops, || rule.op(index, take.bucket(), key(), take.id(), take.charge()));
        (op.verdict, op.place) = (take.verdict(), take.place());
    }

    /// The standing shares of the rule at this position, if it has any.
    #[inline]
    pub(crate) fn shares(&self, rule: Option<u32>) -> Option<&Arc<Shares>> {
        self.list[rule? as usize].shares.as_ref()
    }
}
