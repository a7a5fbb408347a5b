//! Requests that name their buckets: an operator's, and those of a token server's clients.
//!
//! They join the pipeline after matching, so neither the switch nor a stage can refuse them.

use std::sync::Arc;

use super::{Begun, Decided, Engine, RequestState};
use crate::op::{BucketOp, BucketOps};
use crate::policy::Policy;
use crate::rules::{OnFailure, Scope, Selected};
use crate::store::{BucketCharge, StoreRequest, unseal};
use crate::{Charge, Key, Now, Op, Operation, RuleName};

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
        self.run_named(policy, &mut ops, now, done)
    }

    /// Places operations that no stage has a say in.
    pub(super) fn run_named<T>(
        &self,
        policy: &Arc<Policy>,
        ops: &mut [BucketOp<'_>],
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Begun<T> {
        match ops {
            [list]
                if list.charge.op == Op::List
                    && (self.fleet.is_none() || list.scope == Scope::Node) =>
            {
                self.memory.list(list, now.wall);
                Begun::Done(done(Decided::of(ops, None, now.wall)))
            }
            _ => self.run(policy, ops, RequestState::plain(now), done),
        }
    }

    pub(super) fn named(
        &self,
        BucketCharge { bucket, key, charge, payload }: BucketCharge,
    ) -> BucketOp<'static> {
        let family = charge.quota.family();
        let id = match unseal(&key) {
            Some((hash, _)) => hash ^ bucket.salt(family),
            None => self.memory.id(bucket, key.as_bytes(), family),
        };
        BucketOp { payload, ..BucketOp::new(bucket, key, id, charge) }
    }

    fn of_rule<'a>(
        &self,
        policy: &Policy,
        bucket: RuleName,
        key: &'a Key<'_>,
        charge: Charge,
    ) -> BucketOp<'a> {
        let id = self.memory.id(bucket, key.as_bytes(), charge.quota.family());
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
        let mut ops = BucketOps::new();
        ops.push(self.of_rule(policy, key.bucket, &key.key, Charge::new(*key.quota, 1, Op::Peek)));
        let stages = policy.find(ops[0].rule_name()).and_then(|rule| rule.stages.as_ref());
        if let Some(stages) = stages {
            stages.scale(&mut ops[0].charge);
            stages.add_readings(&mut ops, 0, policy.rules(), now.wall);
        }
        ops.iter_mut().for_each(|op| op.needs_store = true);
        let state = RequestState::new(now, ops.len() > 1);
        self.run(policy, &mut ops, state, done)
    }

    /// The operations that reset a key's bucket, and lift its lock.
    fn resets<'a>(&self, policy: &Policy, key: &'a Selected<'_, '_>) -> BucketOps<'a> {
        let mut resets = BucketOps::new();
        resets.push(self.of_rule(
            policy,
            key.bucket,
            &key.key,
            Charge::new(*key.quota, 0, Op::Reset),
        ));
        if let Some(stages) =
            policy.find(resets[0].rule_name()).and_then(|rule| rule.stages.as_ref())
        {
            stages.add_resets(&mut resets);
        }
        resets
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
        self.run(policy, &mut self.resets(policy, key), RequestState::plain(now), done)
    }

    /// Drops all that this node holds of a key's bucket: what its stages know, its lease, its shares and,
    /// under `scope: node`, its usage. It never waits, and may be called while matching.
    pub fn forget(&self, policy: &Policy, key: &Selected<'_, '_>, now: Now) {
        for op in self.resets(policy, key) {
            if let Some(stages) = policy.find(op.rule_name()).and_then(|rule| rule.stages.as_ref())
            {
                stages.forget(&op.key);
            }
            match &self.fleet {
                _ if op.scope == Scope::Node => _ = self.memory.apply(&mut [op], now.wall),
                Some(fleet) => fleet.forget(&op, now),
                None => {}
            }
        }
    }
}
