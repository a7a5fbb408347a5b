//! Records and totals in memory. They take slots as any bucket does, but never share one.

use super::shard::Shard;
use super::{GRACE, Memory, SHARDS, Target};
use crate::algorithm::{Judgement, Usage};
use crate::op::BucketOp;
use crate::record::{Totals, from_payload, to_payload};
use crate::{Fit, Op, Quota, Timestamp, Verdict};

/// A page of totals ends with the shard that brings it to this many.
const PAGE_TOTALS: usize = 1000;

impl Memory {
    /// Carries out an operation on a record or a total. A record's payload becomes what it gives back.
    #[inline(never)]
    pub(super) fn commit_record(
        &self,
        shard: &mut Shard,
        op: &mut BucketOp<'_>,
        judgement: Judgement,
        now: Timestamp,
    ) {
        let (charge, brought) = (&op.charge, op.payload.as_deref().unwrap_or_default());
        let apply = |usage: &mut Usage| usage.apply_with(charge, brought, judgement, now);
        let (verdict, given) = if let Some(position) = shard.table.find(op.id) {
            let answer = shard.update(position, apply);
            if charge.op != Op::Peek {
                shard.table.mark_changed(position);
            }
            if matches!(charge.op, Op::Refund | Op::Undo { .. } | Op::Return { .. }) {
                shard.note_lowered(op.id);
            }
            answer
        } else {
            let mut usage = Usage::default();
            let answer = apply(&mut usage);
            if usage.is_recovered_by(now) {
            } else if Target::with(&*op, |op| self.claim_slot(shard, op, now)) {
                self.release_slots(shard.insert(op.id, usage, now - GRACE));
            } else {
                self.note_overflow(now);
            }
            answer
        };
        op.verdict = verdict;
        if matches!(op.charge.quota, Quota::Record(_)) {
            op.payload = given;
        }
    }

    /// Carries out an [`Op::List`]. Its payload is the shard to go on from.
    pub(crate) fn list(&self, op: &mut BucketOp<'_>, now: Timestamp) {
        let first = op.payload.take().map_or(Some(0), |payload| from_payload::<usize>(&payload));
        let (Quota::Tally(tally), Some(mut shard @ ..SHARDS)) = (op.charge.quota, first) else {
            return op.verdict = Verdict::of(Fit::Blocked);
        };
        let mut page = Vec::new();
        while shard < SHARDS && page.len() < PAGE_TOTALS {
            self.for_each(shard, |bucket| {
                page.extend(bucket.usage.total_in(tally.list, now).cloned())
            });
            shard += 1;
        }
        let next = (shard < SHARDS).then(|| to_payload(&shard).into());
        op.payload = Some(to_payload(&Totals { page, next }));
    }
}
