//! Receipts: what an admitted request still holds, and what its rules want to hear of its end.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Engine;
use crate::op::{BreakerToken, BucketOp, BucketOps, Place};
use crate::policy::Policy;
use crate::protect::Call;
use crate::rules::Scope;
use crate::stage::Outcome;
use crate::{Charge, Concurrency, HoldId, Key, Micros, Op, Quota, RuleName, Timestamp};

/// A release reads nothing from its quota but the family.
const HOLDS: Quota = Quota::Concurrency(Concurrency { limit: 0, hold: Micros::SECOND });

/// All that finishing an admitted request needs.
pub struct Receipt {
    /// Names the request's holds.
    pub id: HoldId,
    /// When the request began.
    pub issued_at: Timestamp,
    ops: SmallVec<[BucketOp<'static>; 1]>,
}

/// One rule's part of a receipt, in a form that means the same on every node.
#[derive(Serialize, Deserialize)]
pub struct Part<'a> {
    /// The name of its bucket.
    pub bucket: &'a str,
    /// The key.
    #[serde(borrow)]
    pub key: Key<'a>,
    /// The date of its hold, if it has one.
    pub held: Option<Timestamp>,
    /// Where it was charged.
    pub place: Place,
    /// What its breaker said, if a stage wants the outcome.
    pub token: Option<BreakerToken>,
}

fn holds(op: &BucketOp<'_>) -> bool {
    matches!(op.charge.op, Op::Hold(_)) && op.has_taken()
}

impl Receipt {
    /// The receipt of an admitted request, if any of its operations needs one.
    pub(super) fn of(ops: &[BucketOp<'_>], id: HoldId, issued_at: Timestamp) -> Option<Box<Self>> {
        let mut receipt = Box::new(Self { id, issued_at, ops: SmallVec::new() });
        for op in ops.iter().filter(|op| holds(op) || op.token.is_some()) {
            receipt.ops.push(op.to_owned());
        }
        (!receipt.ops.is_empty()).then_some(receipt)
    }

    /// Its parts, to be carried to another node.
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.ops.iter().map(|op| Part {
            bucket: op.bucket.as_str(),
            key: Key::from_bytes(op.key.as_bytes()),
            held: holds(op).then_some(op.verdict.at),
            place: op.place,
            token: op.token,
        })
    }

    /// The longest that any of its rules lets it stay open.
    pub fn hold(&self, policy: &Policy) -> Micros {
        let rules = self.ops.iter().filter_map(|op| policy.index_of(op.rule_name()));
        rules.map(|index| policy.rules().list()[index].hold).max().unwrap_or(Micros::SECOND)
    }

    /// The operations that free its holds.
    pub(super) fn releases(&self) -> BucketOps<'_> {
        let mut releases = BucketOps::new();
        for op in self.ops.iter().filter(|op| holds(op)) {
            let key = Key::from_bytes(op.key.as_bytes());
            let mut release = BucketOp::new(op.bucket, key, op.id, op.reversal(Micros::ZERO));
            (release.scope, release.place) = (op.scope, op.place);
            releases.push(release);
        }
        releases
    }

    /// Tells the rules' stages how the call ended. Without a `latency` it took until `now`.
    pub fn report(
        &self,
        policy: &Policy,
        outcome: Outcome,
        latency: Option<Micros>,
        now: Timestamp,
    ) {
        let call = Call {
            admitted_at: self.issued_at,
            latency: latency.unwrap_or(now.since(self.issued_at)),
            failed: outcome == Outcome::Error,
        };
        for op in self.ops.iter().filter(|op| op.token.is_some()) {
            if let Some(stages) = policy.find(op.rule_name()).and_then(|rule| rule.stages.as_ref())
            {
                stages.finish(op, outcome, call, now);
            }
        }
    }
}

impl Engine {
    /// The receipt that these [parts](Receipt::parts) were of, but for rules that this process has
    /// never had.
    pub fn receipt<'a>(
        &self,
        id: HoldId,
        issued_at: Timestamp,
        parts: impl Iterator<Item = Part<'a>>,
    ) -> Receipt {
        let op = |Part { bucket, key, held, place, token }: Part<'_>| {
            let bucket = RuleName::known(bucket)?;
            let charge =
                Charge::new(HOLDS, 0, if held.is_some() { Op::Hold(id) } else { Op::Peek });
            let bucket_id = self.memory.id(bucket, &key, HOLDS.family());
            let mut op = BucketOp::new(bucket, key.into_owned(), bucket_id, charge);
            (op.verdict.at, op.place, op.token) = (held.unwrap_or_default(), place, token);
            op.scope = if place == Place::Memory { Scope::Node } else { Scope::Fleet };
            Some(op)
        };
        Receipt { id, issued_at, ops: parts.filter_map(op).collect() }
    }
}
