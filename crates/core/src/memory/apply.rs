//! Applying a request's operations to the shards, all or nothing.

use super::lock::Guard;
use super::shard::Shard;
use super::table::Entry;
use super::{GRACE, Memory, SHARDS, Target, shard_of};
use crate::algorithm::{Judgement, Packed, Usage};
use crate::inlining::out_of_line;
use crate::op::{BucketId, BucketOp, Operation, Take, common_wait, join_queue};
use crate::record::RecordOp;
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
    /// For any other operation, its slot if it has one.
    position: Option<usize>,
}

#[inline(always)]
fn shard<'s>(steps: &'s mut [Step<'_>], step: usize) -> &'s mut Shard {
    // Saying that the first step holds its own lock keeps a list of one in the registers.
    let holder = if step == 0 { 0 } else { steps[step].holder };
    steps[holder].guard.as_deref_mut().expect("a holder has its lock")
}

/// Carries out a lone take, if that needs no unpacking.
#[inline(always)]
fn take_in_place(entry: Entry<'_>, quota: &Quota, tokens: u64, now: Timestamp) -> Option<Verdict> {
    #[inline(always)]
    fn take(entry: Entry<'_>, quota: &Quota, tokens: u64, now: Timestamp) -> Option<Verdict> {
        let (verdict, after) = entry.usage.after_take(quota, tokens, now)?;
        if verdict.fit.fits() {
            entry.write(after);
        }
        Some(verdict)
    }
    // Only a token bucket's copy is inlined, and it shares no place with the others'.
    match quota {
        Quota::TokenBucket(_) => take(entry, quota, tokens, now),
        Quota::FixedWindow(_) => out_of_line(move || take(entry, quota, tokens, now)),
        _ => None,
    }
}

/// Whether an operation that fits like this changes its bucket's usage.
#[inline(always)]
fn changes(op: Op, fit: Fit, judgement: Option<Judgement>) -> bool {
    !op.is_admission() || (op.takes() && fit.fits() && judgement.is_none_or(|it| it.admitted))
}

/// Whether an operation hands usage back.
#[inline(always)]
fn lowers(op: Op) -> bool {
    use Op::*;
    matches!(op, Refund | Undo { .. } | Redate { .. } | Reset | Return { .. } | Clear)
}

impl Memory {
    /// Applies a request's operations all or nothing, and says whether it is admitted.
    #[inline(always)]
    pub(crate) fn apply(&self, ops: &mut [impl Operation], now: Timestamp) -> bool {
        match ops {
            [only] => self.apply_alone(only, now),
            _ => self.apply_several(ops, now),
        }
    }

    /// One copy of [`apply`](Self::apply) for all callers with operations in the general form.
    #[inline(never)]
    pub(crate) fn apply_general(&self, ops: &mut [BucketOp<'_>], now: Timestamp) -> bool {
        self.apply(ops, now)
    }

    /// Applies a request of one charge.
    #[inline(never)]
    pub(crate) fn apply_one(
        &self,
        bucket: RuleName,
        id: BucketId,
        charge: Charge,
        now: Timestamp,
    ) -> Verdict {
        let mut ops = [BucketOp::new(bucket, Key::SHARED, id, charge)];
        self.apply_general(&mut ops, now);
        ops[0].verdict
    }

    /// Applies an operation alone, under another quota.
    #[inline(always)]
    pub(crate) fn apply_under(
        &self,
        op: &impl Operation,
        quota: &Quota,
        now: Timestamp,
    ) -> Verdict {
        if op.op() != Op::Take {
            return self.apply_one(
                op.bucket(),
                op.id(),
                Charge { quota: *quota, ..op.charge() },
                now,
            );
        }
        let mut takes = [Take::new((0, op.bucket()), (&[], op.id()), quota, op.tokens())];
        self.apply(&mut takes, now);
        takes[0].verdict()
    }

    /// A lone operation is its whole request, so its bucket is found and unpacked once.
    #[inline(always)]
    fn apply_alone(&self, op: &mut impl Operation, now: Timestamp) -> bool {
        let shard = &mut *self.lock(shard_of(op.id()));
        let position = shard.table.find(op.id());
        if let Some(position) = position.filter(|_| matches!(op.op(), Op::Take))
            && let Some(verdict) =
                take_in_place(shard.table.entry(position), op.quota(), op.tokens(), now)
        {
            op.set_verdict(verdict);
        } else if op.general().is_some() && op.quota().family() == Family::Records {
            let fit = Target::with(op, |op| self.assess(shard, position, op, now));
            let judgement = Judgement { fit, admitted: !op.is_denial(fit) };
            op.with_general(|op| self.commit_record(shard, op, judgement, now));
        } else {
            op.set_verdict(Target::with(op, |op| self.commit(shard, position, op, None, now)));
        }
        !op.is_denial(op.verdict().fit)
    }

    /// The usual lengths get a copy of their own, in which the loops are unrolled.
    #[inline(never)]
    fn apply_several(&self, ops: &mut [impl Operation], now: Timestamp) -> bool {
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
        ops: &mut [impl Operation],
        steps: &mut [Step<'a>],
        now: Timestamp,
    ) -> bool {
        self.lock_all(ops, steps);
        let (mut admitted, mut all_packed) = (true, true);
        for (step, op) in ops.iter_mut().enumerate() {
            let shard = shard(steps, step);
            let position = shard.table.find(op.id());
            if let Some(position) = position.filter(|_| matches!(op.op(), Op::Take))
                && let Some((verdict, after)) =
                    shard.table.usage(position).after_take(op.quota(), op.tokens(), now)
            {
                op.set_verdict(verdict);
                steps[step].packed = Some((position, after));
            } else {
                op.set_verdict(Verdict::of(Target::with(op, |op| {
                    self.assess(shard, position, op, now)
                })));
                (steps[step].position, all_packed) = (position, false);
            }
            admitted &= !op.is_denial(op.verdict().fit);
        }
        if admitted
            && !all_packed
            && let Some(wait) = Operation::all_general(ops).map(common_wait)
            && wait > Micros::ZERO
        {
            admitted = self.align_queues(ops, steps, wait, now);
        }
        // These writes come before any bucket is added, which may move the slots.
        for (step, op) in ops.iter().enumerate() {
            if let Some((position, after)) = steps[step].packed
                && admitted
                && op.verdict().fit.fits()
            {
                shard(steps, step).table.entry(position).write(after);
            }
        }
        if admitted && all_packed {
            return true;
        }
        let may_add = steps.iter().any(|step| step.packed.is_none() && step.position.is_none());
        for (step, op) in ops.iter_mut().enumerate() {
            let judgement = Judgement { fit: op.verdict().fit, admitted };
            if steps[step].packed.is_some() && (admitted || !judgement.fit.fits()) {
                continue;
            }
            let (position, shard) = (steps[step].position, shard(steps, step));
            if op.general().is_some() && op.quota().family() == Family::Records {
                op.with_general(|op| self.commit_record(shard, op, judgement, now));
            } else {
                let position = position.filter(|_| !may_add).or_else(|| shard.table.find(op.id()));
                op.set_verdict(Target::with(op, |op| {
                    self.commit(shard, position, op, Some(judgement), now)
                }));
            }
        }
        admitted
    }

    /// Locks in the order of the request while no lock has to be waited for, and otherwise from the
    /// lowest shard up, so that requests never wait for each other in a ring.
    #[inline(always)]
    fn lock_all<'a>(&'a self, ops: &[impl Operation], steps: &mut [Step<'a>]) {
        let mut is_locked = true;
        for (step, op) in ops.iter().enumerate() {
            let index = shard_of(op.id());
            let holder =
                (0..step).find(|&other| shard_of(ops[other].id()) == index).unwrap_or(step);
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
    fn lock_in_order<'a>(&'a self, ops: &[impl Operation], steps: &mut [Step<'a>]) {
        let mut holders = [None; SHARDS];
        for (op, step) in ops.iter().zip(&mut *steps) {
            (step.guard, holders[shard_of(op.id())]) = (None, Some(step.holder));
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
        ops: &mut [impl Operation],
        steps: &mut [Step<'_>],
        wait: Micros,
        now: Timestamp,
    ) -> bool {
        let mut admitted = true;
        for (step, op) in ops.iter_mut().enumerate() {
            if op.with_general(|op| join_queue(op, wait)) == Some(true) {
                let shard = shard(steps, step);
                let fit =
                    Target::with(op, |op| self.assess(shard, shard.table.find(op.id), op, now));
                op.set_verdict(Verdict::of(fit));
                admitted &= !op.is_denial(fit);
            }
        }
        admitted
    }

    #[inline(never)]
    fn assess(
        &self,
        shard: &mut Shard,
        position: Option<usize>,
        op: &Target,
        now: Timestamp,
    ) -> Fit {
        match position.filter(|_| op.charge.quota.counts()) {
            Some(position) => shard.update(position, |usage| usage.assess(op.charge, now)),
            // An id that could not be kept would be charged at each retry.
            None if matches!(op.charge.op, Op::Record(RecordOp::Claim(_)))
                && self.keys() >= self.slots_for(op) =>
            {
                self.note_overflow(now);
                Fit::TooLarge
            }
            None => self.first_usage(shard, op).assess(op.charge, now.max(shard.floor)),
        }
    }

    /// Carries out an operation, on the bucket at `position` if it has one. An operation without a
    /// `judgement` is alone in its request.
    #[inline(never)]
    fn commit(
        &self,
        shard: &mut Shard,
        position: Option<usize>,
        op: &Target,
        judgement: Option<Judgement>,
        now: Timestamp,
    ) -> Verdict {
        let shared = if shard.has_overflow && op.charge.quota.counts() {
            self.correct_overflow(shard, op, now)
        } else {
            None
        };
        let Some(position) = position.filter(|_| op.charge.quota.counts()) else {
            return shared.unwrap_or_else(|| self.commit_first(shard, op, judgement, now));
        };
        let verdict = shard.update(position, |usage| usage.settle(op.charge, judgement, now));
        if changes(op.charge.op, verdict.fit, judgement) {
            shard.table.mark_changed(position);
        }
        if lowers(op.charge.op) {
            shard.note_lowered(op.id);
        }
        verdict
    }

    /// The same for a bucket without a slot, which gets one if it has anything to remember.
    #[inline(never)]
    fn commit_first(
        &self,
        shard: &mut Shard,
        op: &Target,
        judgement: Option<Judgement>,
        now: Timestamp,
    ) -> Verdict {
        if !op.charge.quota.counts() {
            return Usage::default().settle(op.charge, judgement, now);
        }
        let (mut usage, now) = (self.first_usage(shard, op), now.max(shard.floor));
        let verdict = usage.settle(op.charge, judgement, now);
        if !changes(op.charge.op, verdict.fit, judgement) || usage.is_recovered_by(now) {
            return verdict;
        }
        if self.claim_slot(shard, op, now) {
            self.release_slots(shard.insert(op.id, usage, now - GRACE));
        } else if !lowers(op.charge.op) {
            // Tokens are never handed back to a shared bucket, where they could be another key's.
            let judgement = judgement.unwrap_or(Judgement { fit: verdict.fit, admitted: true });
            self.overflow(shard, op, usage, judgement, now);
        }
        verdict
    }

    /// The usage that a bucket without a slot starts from.
    fn first_usage(&self, shard: &mut Shard, op: &Target) -> Usage {
        // An override may have been counted in its rule's bucket before it had its own.
        let family = op.charge.quota.family();
        let parent = op
            .bucket
            .predecessor()
            .map(|parent| op.id ^ op.bucket.salt(family) ^ parent.salt(family));
        let earlier =
            parent.and_then(|id| shard.table.find(id)).map(|position| shard.copy(position));
        let earlier = earlier.filter(|usage| usage.drains_as(&op.charge.quota));
        earlier.or_else(|| self.overflow_usage(shard, op)).unwrap_or_default()
    }
}
