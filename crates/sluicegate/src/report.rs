//! A decision with each rule's part in it.

use std::sync::Arc;

use sluicegate_core::engine::{Conclude, Decided, Ruling};
use sluicegate_core::{BucketOp, Mode, Operation, Policy, Reason, RuleName};

use crate::decision::{Decision, ToDecision};
use crate::node::{Deliver, Node};

/// A decision with what each matching rule made of the request.
#[derive(Debug)]
pub struct Report {
    /// The decision on the whole request.
    pub decision: Decision,
    pub(crate) ops: Vec<BucketOp<'static>>,
    ruling: Ruling,
    rules: Arc<crate::Rules>,
}

/// What one rule made of one item.
#[derive(Debug)]
#[non_exhaustive]
pub struct RuleResult {
    /// The rule.
    pub rule: RuleName,
    /// The key for people to read, with secret values hidden.
    pub key: String,
    /// The position of the item in the request.
    pub item: usize,
    /// Whether the rule is in shadow mode.
    pub shadow: bool,
    /// Whether one of its protections is, and would have denied the request.
    pub flagged: bool,
    /// What it would have decided alone, and if enforced.
    pub decision: Decision,
}

/// Delivers a [`Report`].
#[derive(Clone, Copy)]
pub(crate) struct ToReport;

impl Deliver for ToReport {
    type Output = Report;

    fn deliver(
        self,
        node: &Arc<Node>,
        policy: &Policy,
        decided: Decided<'_, impl Operation>,
    ) -> Report {
        let report = |decided: Decided<'_>| {
            let (ops, ruling) =
                (decided.ops.iter().map(BucketOp::to_owned).collect(), decided.ruling);
            let decision = ToDecision.deliver(node, policy, decided);
            Report { decision, ops, ruling, rules: Arc::clone(policy.rules()) }
        };
        report.conclude(policy, decided)
    }

    fn discard(mut report: Report) {
        report.decision.abandon();
    }
}

impl Report {
    /// One result for each item and rule that applies to it, in that order.
    pub fn rules(&self) -> impl Iterator<Item = RuleResult> {
        self.ops.iter().map(|op| RuleResult {
            rule: op.rule_name(),
            key: self.rules.show_key_of(op.rule_name().as_str(), &op.key),
            item: op.item.into(),
            shadow: op.charge.mode == Mode::Shadow,
            flagged: op.flagged,
            decision: Decision::of(Ruling::of_one(op)),
        })
    }

    /// The engine's own record of the same.
    #[doc(hidden)]
    pub fn operations(&self) -> &[BucketOp<'static>] {
        &self.ops
    }

    /// What the rules made of one of the request's items, by its position.
    pub fn item(&self, item: usize) -> Decision {
        Decision::of(match self.ruling.reason() {
            Some(Reason::Emergency | Reason::Invalid) => self.ruling,
            _ => Ruling::of(self.ops.iter().filter(|op| usize::from(op.item) == item)),
        })
    }
}
