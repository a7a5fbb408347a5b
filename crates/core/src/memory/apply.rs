//! Applying a request's operations to the shards, all or nothing.

use super::lock::Guard;
use super::shard::Shard;
use super::{GRACE, Memory, SHARDS, shard_of};
use crate::algorithm::{Judgement, Packed, Usage};
use crate::op::{BucketId, BucketOp, common_wait, join_queue};
use crate::{Charge, Family, Fit, Key, Micros, Op, Quota, RuleName, Timestamp, Verdict};

/// One operation on its way through a request.
#[derive(Default)]
struct Step<'a> {
    /// The lock of its shard, unless an earlier step holds that.
    guard: Option<Guard<'a, Shard>>,
    /// The step that holds the lock.
    holder: usize,
    /// For a take that needed no unpacking: its slot, and what goes there if the request is admitted.
    packed: Option<(usize, Packed)>,
}

#[inline(always)]
fn shard<'s>(steps: &'s mut [Step<'_>], step: usize) -> &'s mut Shard {
    // Saying that the first step holds its own lock keeps a list of one in the registers.
    let holder = if step == 0 { 0 } else { steps[step].holder };
    steps[holder].guard.as_deref_mut().expect("a holder has its lock")
}

impl Memory {
    /// Applies a request's operations all or nothing, and says whether it is admitted.
    #[inline(always)]
    pub(crate) fn apply(&self, ops: &mut [BucketOp<'_>], now: Timestamp) -> bool {
        match ops {
            [_] => self.apply_with(&mut ops[..1], &mut [Step::default()], now),
            _ => self.apply_several(ops, now),
        }
    }

    /// Applies a request of one charge.
    #[inline]
    pub(crate) fn apply_one(
        &self,
        bucket: RuleName,
        id: BucketId,
        charge: Charge,
        now: Timestamp,
    ) -> Verdict {
        let mut ops = [BucketOp::new(bucket, Key::SHARED, id, charge)];
        self.apply(&mut ops, now);
        ops[0].verdict
    }

    /// The usual lengths get a copy of their own, in which the loops are unrolled.
    #[inline(never)]
    fn apply_several(&self, ops: &mut [BucketOp<'_>], now: Timestamp) -> bool {
        match ops.len() {
            2 => self.apply_with(&mut ops[..2], &mut <[Step<'_>; 2]>::default(), now),
            3 => self.apply_with(&mut ops[..3], &mut <[Step<'_>; 3]>::default(), now),
            length => {
                let mut steps = smallvec::SmallVec::<[Step<'_>; 8]>::new();
                steps.resize_with(length, Step::default);
                self.apply_with(ops, &mut steps, now)
            }
        }
    }

    #[inline(always)]
    fn apply_with<'a>(
        &'a self,
        ops: &mut [BucketOp<'_>],
        steps: &mut [Step<'a>],
        now: Timestamp,
    ) -> bool {
        self.lock_all(ops, steps);
        let (mut admitted, mut all_packed) = (true, true);
        for (step, op) in ops.iter_mut().enumerate() {
            let shard = shard(steps, step);
            if let Charge { quota: Quota::TokenBucket(bucket), op: Op::Take, tokens, .. } =
                &op.charge
                && let Some(position) = shard.table.find(op.id)
                && let Some((verdict, after)) =
                    shard.table.usage(position).after_take(bucket, *tokens, now)
            {
                (op.verdict, steps[step].packed) = (verdict, Some((position, after)));
            } else {
                op.verdict.fit = self.assess(shard, op, now);
                all_packed = false;
            }
            admitted &= !op.charge.denies(op.verdict.fit);
        }
        if admitted && !all_packed && ops.len() > 1 {
            admitted = self.align_queues(ops, steps, now);
        }
        // These writes come before any bucket is added, which may move the slots.
        for (step, op) in ops.iter().enumerate() {
            if let Some((position, after)) = steps[step].packed
                && admitted
                && op.verdict.fit.fits()
            {
                shard(steps, step).table.write(position, after);
            }
        }
        for (step, op) in ops.iter_mut().enumerate() {
            if steps[step].packed.is_none() || (!admitted && op.verdict.fit.fits()) {
                let judgement = Judgement { fit: op.verdict.fit, admitted };
                match op.charge.quota.family() {
                    Family::Records => self.commit_record(shard(steps, step), op, judgement, now),
                    _ => op.verdict = self.commit(shard(steps, step), op, judgement, now),
                }
            }
        }
        admitted
    }

    /// Locks in the order of the request while no lock has to be waited for, and otherwise from the
    /// lowest shard up, so that requests never wait for each other in a ring.
    #[inline(always)]
    fn lock_all<'a>(&'a self, ops: &[BucketOp<'_>], steps: &mut [Step<'a>]) {
        let mut is_locked = true;
        for (step, op) in ops.iter().enumerate() {
            let index = shard_of(op.id);
            let holder = (0..step).find(|&other| shard_of(ops[other].id) == index).unwrap_or(step);
            steps[step].holder = holder;
            if step == 0 {
                steps[0].guard = Some(self.lock(index));
            } else if holder == step && is_locked {
                steps[step].guard = self.shards[index].0.try_lock();
                is_locked = steps[step].guard.is_some();
            }
        }
        if !is_locked {
            self.lock_in_order(ops, steps);
        }
    }

    #[cold]
    fn lock_in_order<'a>(&'a self, ops: &[BucketOp<'_>], steps: &mut [Step<'a>]) {
        let mut holders = [None; SHARDS];
        for (op, step) in ops.iter().zip(&mut *steps) {
            (step.guard, holders[shard_of(op.id)]) = (None, Some(step.holder));
        }
        for (index, holder) in holders.into_iter().enumerate() {
            if let Some(holder) = holder {
                steps[holder].guard = Some(self.lock(index));
            }
        }
    }

    /// Has each leaky bucket judge the turn at which the request really goes, and says whether all can.
    #[inline(never)]
    fn align_queues(
        &self,
        ops: &mut [BucketOp<'_>],
        steps: &mut [Step<'_>],
        now: Timestamp,
    ) -> bool {
        let (wait, mut admitted) = (common_wait(ops), true);
        for (step, op) in ops.iter_mut().enumerate() {
            if wait > Micros::ZERO && join_queue(op, wait) {
                op.verdict.fit = self.assess(shard(steps, step), op, now);
                admitted &= !op.charge.denies(op.verdict.fit);
            }
        }
        admitted
    }

    #[inline(never)]
    fn assess(&self, shard: &mut Shard, op: &BucketOp<'_>, now: Timestamp) -> Fit {
        match shard.table.find(op.id).filter(|_| op.charge.quota.counts()) {
            Some(position) => shard.update(position, |usage| usage.assess(&op.charge, now)),
            None => self.first_usage(shard, op).assess(&op.charge, now.max(shard.floor)),
        }
    }

    #[inline(never)]
    fn commit(
        &self,
        shard: &mut Shard,
        op: &BucketOp<'_>,
        judgement: Judgement,
        now: Timestamp,
    ) -> Verdict {
        let charge = &op.charge;
        let apply = |usage: &mut Usage, now| usage.apply(charge, judgement, now);
        if !charge.quota.counts() {
            return apply(&mut Usage::default(), now);
        }
        let lowers = matches!(
            charge.op,
            Op::Refund
                | Op::Undo { .. }
                | Op::Redate { .. }
                | Op::Reset
                | Op::Return { .. }
                | Op::Clear
        );
        let changes = !charge.op.is_admission()
            || (charge.op.takes() && judgement.admitted && judgement.fit.fits());
        let shared = self.correct_overflow(shard, op, judgement, now);
        if let Some(position) = shard.table.find(op.id) {
            let verdict = shard.update(position, |usage| apply(usage, now));
            if changes {
                shard.table.mark_changed(position);
            }
            if lowers {
                shard.note_lowered(op.id);
            }
            return verdict;
        }
        if let Some(verdict) = shared {
            return verdict;
        }
        let (mut usage, now) = (self.first_usage(shard, op), now.max(shard.floor));
        let verdict = apply(&mut usage, now);
        if !changes || usage.is_recovered_by(now) {
            return verdict;
        }
        if self.claim_slot(shard, op, now) {
            self.release_slots(shard.insert(op.id, usage, now - GRACE));
        } else if !lowers {
            // Tokens are never handed back to a shared bucket, where they could be another key's.
            self.overflow(shard, op, usage, judgement, now);
        }
        verdict
    }

    /// The usage that a bucket without a slot starts from.
    fn first_usage(&self, shard: &mut Shard, op: &BucketOp<'_>) -> Usage {
        // An override may have been counted in its rule's bucket before it had its own.
        let family = op.charge.quota.family();
        let parent =
            op.bucket.parent().map(|parent| op.id ^ op.bucket.salt(family) ^ parent.salt(family));
        let earlier =
            parent.and_then(|id| shard.table.find(id)).map(|position| shard.copy(position));
        let earlier = earlier.filter(|usage| usage.drains_as(&op.charge.quota));
        earlier.or_else(|| self.overflow_usage(shard, op)).unwrap_or_default()
    }
}
