//! Receipts: what an admitted request still holds, and what its rules want to hear of its end.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Engine;
use crate::fleet::Marker;
use crate::op::{BreakerToken, BucketOp, BucketOps, Place, Role, hand_back, push_with};
use crate::policy::Policy;
use crate::protect::Call;
use crate::record::{from_payload, to_payload};
use crate::rules::{OnFailure, Scope};
use crate::stage::Outcome;
use crate::store::marker;
use crate::{
    Charge, Concurrency, HoldId, Key, Level, Micros, Now, Op, Operation, Quota, RuleName, Timestamp,
};

/// How far the clocks of two nodes are taken to differ at most.
const CLOCKS_APART_MAX: Micros = Micros::from_secs(300);
/// A release reads nothing from its quota but the family.
const HOLDS: Quota = Quota::Concurrency(Concurrency { limit: 0, hold: Micros::SECOND });

/// All that finishing an admitted request needs.
pub struct Receipt {
    /// Names the request's holds.
    pub id: HoldId,
    /// When the request began.
    pub issued_at: Timestamp,
    ops: SmallVec<[BucketOp<'static>; 1]>,
    /// Whether it was put together from parts, so that there may be copies of it.
    is_copy: bool,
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
    /// What it was charged under `count: errors`.
    pub attempt: Option<Attempt>,
}

/// A charge that is handed back if its call goes well.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Attempt {
    quota: Quota,
    tokens: u64,
    at: Timestamp,
    level: Level,
    /// That of its entry in a journal, if it was admitted without the store.
    marker: Option<Marker>,
}

fn attempts(op: &BucketOp<'_>) -> bool {
    op.role == Role::Attempt && op.has_taken()
}

fn holds(op: &BucketOp<'_>) -> bool {
    matches!(op.charge.op, Op::Hold(_)) && op.has_taken()
}

impl Receipt {
    /// The receipt of an admitted request, if any of its operations needs one.
    pub(super) fn of(ops: &[BucketOp<'_>], id: HoldId, issued_at: Timestamp) -> Option<Box<Self>> {
        let is_kept = |op: &&BucketOp<'_>| holds(op) || attempts(op) || op.token.is_some();
        let mut kept = ops.iter().filter(is_kept).peekable();
        kept.peek()?;
        let mut receipt = Box::write(
            Box::new_uninit(),
            Self { id, issued_at, ops: SmallVec::new(), is_copy: false },
        );
        kept.for_each(|op| _ = push_with(&mut receipt.ops, || op.to_owned()));
        Some(receipt)
    }

    /// Its parts, to be carried to another node.
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.ops.iter().map(|op| Part {
            bucket: op.bucket.as_str(),
            key: Key::from_bytes(op.key.as_bytes()),
            held: holds(op).then_some(op.verdict.at),
            place: op.place,
            token: op.token,
            attempt: attempts(op).then_some(Attempt {
                quota: op.charge.quota,
                tokens: op.charge.tokens,
                at: op.verdict.at,
                level: op.verdict.level,
                marker: op.payload().and_then(from_payload),
            }),
        })
    }

    /// The longest that any of its rules lets it stay open.
    pub fn hold(&self, policy: &Policy) -> Micros {
        let rules = self.ops.iter().filter_map(|op| policy.index_of(op.rule_name()));
        rules.map(|index| policy.rules().list()[index].hold).max().unwrap_or(Micros::SECOND)
    }

    /// Adds the operations that free its holds.
    #[inline]
    pub(super) fn add_releases<'a>(&'a self, ops: &mut BucketOps<'a>) {
        for op in self.ops.iter().filter(|op| holds(op)) {
            let key = || Key::from_bytes(op.key.as_bytes());
            let release = push_with(ops, || {
                BucketOp::new(op.bucket, key(), op.id, op.reversal(Micros::ZERO))
            });
            (release.scope, release.place) = (op.scope, op.place);
        }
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
            if let Some(stages) = policy.rule_of(op).and_then(|rule| rule.stages.as_ref()) {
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
        let op = |Part { bucket, key, held, place, token, attempt }: Part<'_>| {
            let bucket = RuleName::known(bucket)?;
            let charge =
                Charge::new(HOLDS, 0, if held.is_some() { Op::Hold(id) } else { Op::Peek });
            let charge = attempt.map_or(charge, |it| Charge::new(it.quota, it.tokens, Op::Take));
            let bucket_id = self.memory.id(bucket, key.as_bytes(), charge.quota.family());
            let mut op = BucketOp::new(bucket, key.into_owned(), bucket_id, charge);
            (op.verdict.at, op.place, op.token) = (held.unwrap_or_default(), place, token);
            if let Some(Attempt { at, level, marker, .. }) = attempt {
                (op.role, op.verdict.at, op.verdict.level) = (Role::Attempt, at, level);
                op.payload = marker.as_ref().map(to_payload);
            }
            op.scope = if place == Place::Memory { Scope::Node } else { Scope::Fleet };
            Some(op)
        };
        Receipt { id, issued_at, ops: parts.filter_map(op).collect(), is_copy: true }
    }

    /// Adds the operations that end a receipt's attempts, and says whether there are any. One that has
    /// gone well is handed back. Any other stays charged, and counts towards a lock unless it was
    /// abandoned: an end that nobody has stated may be a wrong PIN's.
    pub(super) fn end_attempts<'a>(
        &self,
        policy: &Policy,
        receipt: &'a Receipt,
        outcome: Outcome,
        ops: &mut BucketOps<'a>,
        now: Now,
    ) -> bool {
        let Some(first) = receipt.ops.iter().find(|op| attempts(op)) else { return false };
        let (age, hold) = (now.wall.since(receipt.issued_at), receipt.hold(policy));
        if receipt.is_copy {
            // The marker outlives the ticket, even by the clock of a node that is behind.
            let marker = self.named(marker(&receipt.id.0, hold + CLOCKS_APART_MAX));
            let mut marker =
                BucketOp { role: Role::Marker, scope: first.scope, needs_store: true, ..marker };
            marker.on_failure = OnFailure::Allow;
            if age > hold {
                marker.charge.quota = Quota::Blocked;
                ops.push(marker);
                return true;
            }
            ops.push(marker);
        }
        for attempt in receipt.ops.iter().filter(|op| attempts(op)) {
            let Some(index) = policy.index_of(attempt.rule_name()) else { continue };
            let clears = policy.rules().list()[index].reset_on_success;
            let back = hand_back(attempt.charge, attempt.verdict.at, attempt.verdict.level, age);
            let (op, on_errors) = match outcome {
                Outcome::Ok if clears => (Op::Clear, Some(Op::Clear)),
                Outcome::Ok => (back.op, None),
                Outcome::Error | Outcome::Unstated => {
                    (Op::Backdate { age: Micros::ZERO }, Some(Op::Backdate { age: Micros::ZERO }))
                }
                Outcome::Abandoned => (Op::Backdate { age: Micros::ZERO }, None),
            };
            let mut own = attempt.secondary(attempt.bucket, Charge { op, ..attempt.charge });
            (own.rule, own.is_secondary, own.needs_store) = (Some(index as u32), false, true);
            let has_failed = outcome != Outcome::Ok;
            let fleet = self.fleet.as_ref().filter(|_| attempt.is_degraded());
            if let Some(fleet) = fleet {
                fleet.end_attempt_on_outage_share(
                    policy,
                    BucketOp { rule: own.rule, ..attempt.clone() },
                    (op, receipt.is_copy.then_some(receipt.issued_at)),
                    now,
                );
            }
            if outcome == Outcome::Abandoned {
                continue;
            }
            // An error has been charged already, and the store has no attempt that was made without it.
            if has_failed || (fleet.is_some() && !clears) {
                own.charge.quota = Quota::Unlimited;
            }
            let lockout =
                policy.list[index].stages.as_ref().and_then(|stages| stages.lockout.as_ref());
            let errors =
                lockout.zip(on_errors).and_then(|(lockout, op)| lockout.on_errors(attempt, op));
            let errors = errors.map(|errors| BucketOp { rule: own.rule, ..errors });
            ops.extend([own].into_iter().chain(errors));
        }
        true
    }
}
