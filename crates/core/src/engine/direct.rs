//! Requests that name their buckets: an operator's, and those of a token server's clients.
//!
//! They join the pipeline after matching, so neither the switch nor a stage can refuse them.

use std::sync::Arc;

use super::{Begun, Decided, Engine, RequestState};
use crate::op::{BucketOp, BucketOps};
use crate::policy::Policy;
use crate::rules::{OnFailure, Scope, Selected};
use crate::store::{BucketCharge, StoreRequest, unseal};
use crate::{Charge, Key, Now, Op, RuleName};

impl Engine {
    /// Applies charges that another node made from its rules, whose quotas must be
    /// [valid](crate::Quota::is_valid). If this node's own store fails, nothing is charged.
    pub fn apply<T>(
        &self,
        policy: &Arc<Policy>,
        request: StoreRequest,
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Begun<T> {
        let op = |charge: BucketCharge| {
            self.lending.watch(&charge, now);
            let mut op = self.named(charge);
            (op.on_failure, op.needs_store) = (OnFailure::Deny, true);
            op
        };
        let mut ops: BucketOps<'_> = request.into_iter().map(op).collect();
        self.run(policy, &mut ops, RequestState::plain(now), done)
    }

    pub(super) fn named(
        &self,
        BucketCharge { bucket, key, charge }: BucketCharge,
    ) -> BucketOp<'static> {
        let family = charge.quota.family();
        let id = match unseal(&key) {
            Some((hash, _)) => hash ^ bucket.salt(family),
            None => self.memory.id(bucket, &key, family),
        };
        BucketOp::new(bucket, key, id, charge)
    }

    fn of_rule<'a>(
        &self,
        policy: &Policy,
        bucket: RuleName,
        key: &'a Key<'_>,
        charge: Charge,
    ) -> BucketOp<'a> {
        let id = self.memory.id(bucket, key, charge.quota.family());
        let mut op = BucketOp::new(bucket, Key::from_bytes(key.as_bytes()), id, charge);
        op.rule = policy.index_of(op.rule_name()).map(|index| index as u32);
        op.scope = policy.find(op.rule_name()).map_or(Scope::Fleet, |rule| rule.scope);
        op.needs_store = true;
        op
    }

    /// Asks whether one token fits a key's bucket, under the quota that its rule's stages give it now.
    pub fn inspect<T>(
        &self,
        policy: &Arc<Policy>,
        key: &Selected<'_, '_>,
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Begun<T> {
        let mut op =
            self.of_rule(policy, key.bucket, &key.key, Charge::new(*key.quota, 1, Op::Peek));
        if let Some(stages) = policy.find(op.rule_name()).and_then(|rule| rule.stages.as_ref()) {
            stages.scale(&mut op.charge);
        }
        self.run(policy, &mut [op], RequestState::plain(now), done)
    }

    /// Forgets the usage in a key's bucket, here and at the store.
    pub fn reset<T>(
        &self,
        policy: &Arc<Policy>,
        key: &Selected<'_, '_>,
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Begun<T> {
        self.forget(policy, key, now);
        let reset =
            self.of_rule(policy, key.bucket, &key.key, Charge::new(*key.quota, 0, Op::Reset));
        self.run(policy, &mut [reset], RequestState::plain(now), done)
    }

    /// Drops all that this node holds of a key's bucket: what its stages know, its lease, its shares and,
    /// under `scope: node`, its usage. It never waits, and may be called while matching.
    pub fn forget(&self, policy: &Policy, key: &Selected<'_, '_>, now: Now) {
        let op = self.of_rule(policy, key.bucket, &key.key, Charge::new(*key.quota, 0, Op::Reset));
        if let Some(stages) = policy.find(op.rule_name()).and_then(|rule| rule.stages.as_ref()) {
            stages.forget(&op.key);
        }
        match &self.fleet {
            _ if op.scope == Scope::Node => _ = self.memory.apply(&mut [op], now.wall),
            Some(fleet) => fleet.forget(&op, now),
            None => {}
        }
    }
}
