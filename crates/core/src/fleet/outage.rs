//! The outage share: what a node admits while its store is unreachable.
//!
//! Under `on_failure: local` a key has up to three buckets in memory, and a request must fit all:
//!
//! | Bucket | Allows | Starts |
//! |---|---|---|
//! | Rule | the whole quota, which tells a used-up limit from a used-up share | as the store last said |
//! | Part | the quota divided by the number of nodes | with that part of what was left |
//! | Allowance, for a slow limit | that part of `outage_share`, and of what the limit earns | full |

use std::sync::atomic::Ordering::Relaxed;

use super::stamps::Stamp;
use super::{Fleet, to_store};
use crate::algorithm::Usage;
use crate::op::{BucketId, BucketOp, BucketOps, Place, Role};
use crate::policy::Policy;
use crate::record::{RecordOp, from_payload, to_payload};
use crate::rules::OnFailure;
use crate::{
    Charge, Emergency, Family, Fit, Key, Level, Micros, Now, Op, Operation, Quota, Reason,
    RuleName, TOKENS_MAX, Timestamp, TokenBucket, Verdict,
};

/// What `retry_after` says where only the store can help.
const RETRY: Fit = Fit::RetryIn(Micros::SECOND);
/// A limit that takes longer than this to recover is slow.
const FAST_MAX: Micros = Micros::from_secs(60);
/// The `outage_share` of a bucket that no rule describes.
const SHARE_DEFAULT: f64 = 0.1;
/// Tell a key's rule, part and allowance from its other buckets in memory.
const SALTS: [BucketId; 3] = [
    0x1b87_3593_cc9e_2d51_85eb_ca6b_c2b2_ae35,
    0x4cf5_ad43_2745_937f_87c3_7b91_1142_53d5,
    0xa076_1d64_78bd_642f_e703_7ed1_a0b4_28db,
];

impl Fleet {
    pub(crate) fn size(&self) -> u64 {
        self.size.load(Relaxed).max(1).into()
    }

    fn on_failure(policy: &Policy, op: &BucketOp<'_>, now: Now) -> OnFailure {
        match policy.switch(now.wall).0 {
            // A client's charge is for the client to decide.
            _ if is_clients(op) => OnFailure::Deny,
            Emergency::FailOpen => OnFailure::Allow,
            Emergency::FailClosed => OnFailure::Deny,
            _ => op.on_failure,
        }
    }

    /// The same charge for each of the key's buckets in memory.
    fn stand_ins(&self, policy: &Policy, op: &BucketOp<'_>, charge: Charge) -> BucketOps<'static> {
        let (quota, nodes) = (charge.quota, self.size());
        let part = quota.scaled(1, nodes);
        let allowance =
            part.rate().zip(quota.limit()).filter(|_| is_slow(&quota)).map(|(rate, limit)| {
                let share = op.rule.map_or(SHARE_DEFAULT, |rule| {
                    policy.rules().list()[rule as usize].outage_share
                });
                // The nudge keeps a product such as 0.29 × 100 from rounding down to 28.
                let burst = (limit as f64 * share / nodes as f64 + 1e-9) as u64;
                let rate = quota.rate().and_then(|whole| whole.scaled(1, nodes)).unwrap_or(rate);
                Quota::TokenBucket(TokenBucket { rate, burst: burst.max(1) })
            });
        let stand_in = |(quota, salt)| {
            let charge = Charge::new(quota, charge.tokens, charge.op);
            BucketOp::new(op.bucket, Key::SHARED, op.id ^ salt, charge)
        };
        [quota, part].into_iter().chain(allowance).zip(SALTS).map(stand_in).collect()
    }

    /// Decides by `on_failure` the operations that were meant for the store and are `unreachable`.
    pub(super) fn place_on_outage_share(
        &self,
        policy: &Policy,
        ops: &mut [BucketOp<'_>],
        unreachable: impl Fn(&BucketOp<'_>) -> bool,
        now: Now,
    ) {
        let mut is_denied = ops.iter().any(BucketOp::denies);
        let is_whole = ops.iter().all(|op| op.place != Place::Store || unreachable(op));
        for op in ops.iter_mut().filter(|op| op.place == Place::Store && unreachable(op)) {
            op.place = Place::Outage;
            if is_denied {
                op.only_peek();
            }
            // The caller has been told of a lock, whatever this node's part of its one token is.
            if op.role == Role::Lock && op.charge.op == Op::Take {
                op.charge.op = Op::Force;
            }
            let limit = op.charge.quota.limit().unwrap_or(TOKENS_MAX);
            match (op.charge.op, Self::on_failure(policy, op, now)) {
                (Op::Release { .. }, _) => self.correct(to_store(op, op.charge)),
                // This node can still tell a retry of what it admits meanwhile.
                (_, OnFailure::Local | OnFailure::Allow) if op.role == Role::Id => {
                    let asked = op.charge.op;
                    // No retry is told of an admission while the other shards may yet deny it.
                    if let (Op::Record(RecordOp::Claim(it)), false) = (asked, is_whole) {
                        op.charge.op = Op::Record(RecordOp::Reserve(it));
                    }
                    self.memory.apply_general(std::slice::from_mut(op), now.wall);
                    op.charge.op = asked;
                }
                (_, on_failure)
                    if op.role == Role::Total
                        && (on_failure == OnFailure::Allow || self.journal.has_room_for(op)) => {}
                (Op::Return { .. } | Op::Clear | Op::List, _) => {}
                _ if op.charge.quota.family() == Family::Records => unavailable(op),
                // These name dates that only the store knows.
                (Op::Lease(_) | Op::Undo { .. } | Op::Redate { .. } | Op::Backdate { .. }, _) => {}
                (_, OnFailure::Allow) => {
                    op.verdict.level = Level { remaining: limit, reset: Micros::ZERO }
                }
                (_, OnFailure::Local) if self.journal.has_room_for(op) => {
                    self.charge_outage_share(policy, op, now)
                }
                _ => unavailable(op),
            }
            is_denied |= op.denies();
        }
    }

    fn charge_outage_share(&self, policy: &Policy, op: &mut BucketOp<'_>, now: Now) {
        let mut stand_ins = self.stand_ins(policy, op, op.charge);
        if let Some(known) = self.leases.with(op.id, |cache| cache.hand_over(now.steady)).flatten()
        {
            self.journal.note_debt(op, known.reset, now.steady);
            self.drain_to(&stand_ins[0], known, now);
            self.drain_to(
                &stand_ins[1],
                Level { remaining: known.remaining / self.size(), ..known },
                now,
            );
        }
        self.memory.apply_general(&mut stand_ins, now.wall);
        let verdicts = || stand_ins.iter().map(|stand_in| stand_in.verdict);
        let (rule, worst) =
            (stand_ins[0].verdict, verdicts().map(|it| it.fit).max().unwrap_or(Fit::NOW));
        if !rule.fit.fits() {
            op.verdict = rule;
        } else if worst.fits() || !op.charge.op.is_admission() {
            let remaining = verdicts().map(|it| it.level.remaining).min().unwrap_or(0);
            let part = stand_ins[1].verdict;
            op.verdict = Verdict { fit: worst, level: Level { remaining, ..part.level }, ..part };
        } else {
            unavailable(op);
        }
    }

    /// Makes a bucket in memory at least as drained as the store last said. Calls in flight are left
    /// out, as the node would not hear of their end.
    fn drain_to(&self, stand_in: &BucketOp<'_>, known: Level, now: Now) {
        let quota = stand_in.charge.quota;
        if known.reset == Micros::ZERO || quota.family() != Family::Tokens {
            return;
        }
        let apply = |tokens, op| {
            self.memory.apply_one(
                stand_in.bucket,
                stand_in.id,
                Charge::new(quota, tokens, op),
                now.wall,
            )
        };
        let excess = apply(1, Op::Peek).level.remaining.saturating_sub(known.remaining);
        let age = match quota {
            Quota::SlidingWindow(window) => Micros(window.period.0.saturating_sub(known.reset.0)),
            _ => Micros::ZERO,
        };
        if excess > 0 {
            apply(excess, Op::Backdate { age });
        }
    }

    /// Gives back what an operation has taken from the outage share.
    pub(super) fn undo_on_outage_share(&self, policy: &Policy, op: &mut BucketOp<'_>, now: Now) {
        if op.charge.quota.family() == Family::Records {
            self.memory.apply_one(op.bucket, op.id, op.reversal(Micros::MAX), now.wall);
        } else if Self::on_failure(policy, op, now) == OnFailure::Local {
            let mut stand_ins = self.stand_ins(policy, op, op.reversal(Micros::MAX));
            self.memory.apply_general(&mut stand_ins, now.wall);
            op.verdict.level.remaining += op.charge.tokens;
        }
    }

    /// Ends an attempt that was admitted during an outage, by the `op` that the store would have been sent.
    /// Only now is it known whether it is owed to the store. A ticket that may be another node's says when it
    /// was `issued`, on the wall clock.
    pub(crate) fn end_attempt_on_outage_share(
        &self,
        policy: &Policy,
        mut attempt: BucketOp<'_>,
        (op, issued): (Op, Option<Timestamp>),
        now: Now,
    ) {
        if op == Op::Clear {
            self.reset_outage_share(attempt.bucket, attempt.id, attempt.charge.quota, now);
        }
        let Some(marker) = attempt.payload.take().as_deref().and_then(from_payload) else { return };
        let is_owed = matches!(op, Op::Backdate { .. });
        if self.journal.end_own_attempt(&attempt, marker, is_owed, now.steady) {
            if let Op::Return { .. } = op {
                self.undo_on_outage_share(policy, &mut attempt, now);
            }
        } else if let Some(wall) = issued {
            let at = Now { wall, steady: now.steady - now.wall.since(wall) };
            self.journal.end_other_attempt(&attempt, (marker, is_owed), self.size(), at);
        }
    }

    /// Ends a hold that was taken during an outage. One that another node took ends there by itself.
    pub(super) fn release_on_outage_share(&self, op: &mut BucketOp<'_>, now: Now) {
        for salt in &SALTS[..2] {
            self.memory.apply_one(op.bucket, op.id ^ salt, op.charge, now.wall);
        }
    }

    /// Lets a key start its next outage from what the store says, now that the store has its usage.
    pub(super) fn reset_outage_share(
        &self,
        bucket: RuleName,
        id: BucketId,
        quota: Quota,
        now: Now,
    ) {
        for salt in SALTS {
            self.memory.apply_one(bucket, id ^ salt, Charge::new(quota, 0, Op::Reset), now.wall);
        }
    }

    /// Denies a request that the store is too far behind to take.
    pub(super) fn turn_away(&self, ops: &mut [BucketOp<'_>]) {
        for op in ops.iter_mut().filter(|op| op.place == Place::Store) {
            op.place = Place::Outage;
            op.only_peek();
            match op.charge.op {
                Op::Release { .. } => self.correct(to_store(op, op.charge)),
                _ => unavailable(op),
            }
        }
    }

    /// Keeps for the store what an admitted request has used without it. `stamps` are those that went to
    /// the store with the operations at their positions. An attempt gets its marker as a payload, for its ticket.
    pub(super) fn record(
        &self,
        policy: &Policy,
        ops: &mut [BucketOp<'_>],
        stamps: &[(usize, Stamp)],
        began: Now,
    ) {
        let has_id = ops.last().is_some_and(|last| last.role == Role::Id);
        for (position, op) in ops.iter().enumerate().filter(|(_, op)| is_owed(op)) {
            let stamp = stamps.iter().find(|it| it.0 == position).map(|it| it.1);
            self.journal.add(op, (stamp, has_id), self.size(), began);
        }
        for op in ops
            .iter_mut()
            .filter(|op| op.role == Role::Attempt && op.is_degraded() && op.has_taken())
        {
            let hold =
                op.rule.map_or(Micros::ZERO, |rule| policy.rules().list()[rule as usize].hold);
            op.payload =
                self.journal.add_attempt(op, self.size(), began, hold).map(|it| to_payload(&it));
        }
    }

    /// Sends the write of an id's record until it is answered. `ops` are its request's others, if any of it
    /// was decided without the store. It then follows their usage, so that settling finds that.
    pub(crate) fn keep_answer(&self, write: &BucketOp<'_>, ops: &[BucketOp<'_>], began: Now) {
        let after: Vec<_> = ops.iter().filter(|op| is_owed(op)).map(|op| op.id).collect();
        let may_be_spare = |op: &&BucketOp<'_>| {
            write.is_degraded() && is_journalled(op) && op.has_taken() && op.role != Role::Attempt
        };
        let waits = write.is_degraded() || !after.is_empty();
        if !(waits && self.journal.keep_id(write, after, ops.iter().filter(may_be_spare), began)) {
            self.correct(to_store(write, write.charge));
        }
    }
}

pub(super) fn is_slow(quota: &Quota) -> bool {
    quota.family() == Family::Tokens && quota.period() > Some(FAST_MAX)
}

/// Whether an operation is another node's or settles a request, so that its sender sees to a failure.
pub(super) fn is_clients(op: &BucketOp<'_>) -> bool {
    op.rule.is_none() && op.role != Role::Id && op.on_failure == OnFailure::Deny
}

/// Whether an operation adds to a count that the journal keeps up.
pub(super) fn is_journalled(op: &BucketOp<'_>) -> bool {
    let adds = op.charge.op.takes()
        || op.charge.op == Op::Force
        || (op.role == Role::Errors && op.charge.op != Op::Clear);
    let is_count = op.role == Role::Total || op.charge.quota.family() == Family::Tokens;
    adds && is_count && op.charge.quota.counts() && op.role != Role::Marker && !is_clients(op)
}

/// Whether an operation of an admitted request has used tokens without the store. An attempt is owed only
/// once it has ended badly, or not at all.
pub(super) fn is_owed(op: &BucketOp<'_>) -> bool {
    let has_used = op.has_taken() || !op.charge.op.takes();
    op.is_degraded() && is_journalled(op) && has_used && op.role != Role::Attempt
}

/// Denies an operation until the store is back, unless it could never fit.
fn unavailable(op: &mut BucketOp<'_>) {
    match Usage::default().assess(&op.charge, op.verdict.at) {
        _ if !op.charge.op.is_admission() => {}
        never @ (Fit::TooLarge | Fit::Blocked) => op.verdict = Verdict::of(never),
        _ => (op.verdict, op.cause) = (Verdict::of(RETRY), Reason::StoreUnavailable),
    }
}
