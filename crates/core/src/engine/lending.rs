//! A token server's own checks, while its clients hold standing shares of the buckets in its memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Engine;
use crate::op::{BucketOp, BucketOps};
use crate::policy::Policy;
use crate::shares::{CLAIMS, Call, OUT_MAX, Peers, RECALLS_TOPIC, Shares};
use crate::store::{BucketCharge, StoreRequest};
use crate::{Micros, Now, Op, Timestamp};

/// No share outlives its last renewal by this long.
const CLAIM_LIFE_MAX: Micros = Micros::from_secs(10);

/// Until when a client may hold a share, on the steady clock; 0 if none does.
#[derive(Default)]
pub(super) struct Lending(AtomicU64);

impl Lending {
    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub(super) fn watch(&self, charge: &BucketCharge, now: Now) {
        if matches!(charge.charge.op, Op::Hold(_)) && charge.bucket == *CLAIMS {
            self.0.store((now.steady + CLAIM_LIFE_MAX).0, Relaxed);
        }
    }
}

impl Engine {
    /// Applies a request in memory, under its quotas less the shares that are out.
    #[cold]
    pub(super) fn apply_beside_shares(&self, policy: &Policy, ops: &mut [BucketOp<'_>], now: Now) {
        let mut reduced = SmallVec::<[_; 2]>::new();
        for (position, op) in ops.iter_mut().enumerate() {
            if let Some(shares) = policy.shares(op.rule).filter(|it| it.covers(&op.charge.quota)) {
                reduced.push((position, shares, op.charge.quota));
                Shares::reduce(&mut op.charge, shares.reserved(&op.key, now.steady).size);
            }
        }
        self.memory.apply_general(ops, now.wall);
        for (position, shares, quota) in reduced {
            let op = &mut ops[position];
            op.charge.quota = quota;
            shares.review(&op.key, &op.charge, &mut op.verdict, now.steady);
        }
    }

    /// Counts the shares that are out, and recalls those that this node's own hot keys need.
    pub(super) fn count_shares(&self, policy: &Policy, now: Now) {
        if self.fleet.is_some() || !self.lending.is_on() {
            return;
        }
        let recalled = &BTreeSet::new();
        let peers = Peers { holders: 0, recalled, call_timeout: Micros::ZERO, node: 0 };
        let mut recalls = BTreeMap::new();
        for shares in policy.list.iter().filter_map(|rule| rule.shares.as_ref()) {
            let mut calls: Vec<(_, StoreRequest)> =
                vec![(Call::Count, [shares.guard(OUT_MAX)].into())];
            shares.poll(&peers, now.steady, |call, request| calls.push((call, request)));
            for (call, request) in calls {
                let mut ops: BucketOps<'_> = request.into_iter().map(|it| self.named(it)).collect();
                self.memory.apply_general(&mut ops, now.wall);
                shares.handle(call, &ops[0].verdict, now.steady, now.steady);
            }
            recalls.extend(
                Some((shares.rule.as_str(), shares.recalls())).filter(|it| !it.1.is_empty()),
            );
        }
        self.membership.publish(RECALLS_TOPIC, &recalls);
        _ = self
            .lending
            .0
            .fetch_update(Relaxed, Relaxed, |until| (Timestamp(until) <= now.steady).then_some(0));
    }
}
