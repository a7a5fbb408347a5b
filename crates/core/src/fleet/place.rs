//! Placing a request's operations, and committing or undoing them together.
//!
//! Each operation takes its tokens in the first place that has them: the node's lease, its standing
//! share, or else the store. If any denies the request, those that have taken are undone.

use std::sync::atomic::Ordering::Relaxed;

use super::lease::{BucketCache, Cached};
use super::outage::is_journalled;
use super::{Fleet, to_store};
use crate::op::{BucketOp, BucketOps, Operation, Place, Placed, common_wait, join_queue};
use crate::policy::Policy;
use crate::rules::Scope;
use crate::{Charge, Fit, Key, Level, Micros, Now, Op, Quota, Verdict};

impl Fleet {
    /// Places what can be placed without the store, and says whether that completes the request.
    pub(crate) fn place(&self, policy: &Policy, ops: &mut [BucketOp<'_>], now: Now) -> bool {
        self.place_from(0, policy, ops, now) == Placed::All
    }

    /// As [`place`](Self::place), where so many operations have been `placed` already. Takes get only as
    /// far as leases and shares admit them.
    #[inline(never)]
    pub(crate) fn place_from<O: Operation>(
        &self,
        placed: usize,
        policy: &Policy,
        ops: &mut [O],
        now: Now,
    ) -> Placed {
        let (mut is_denied, mut on_node, mut at_store) = (false, false, false);
        for (position, op) in ops.iter_mut().enumerate() {
            if position >= placed {
                self.place_one(policy, op, is_denied, now);
            }
            is_denied |= op.denies();
            on_node |= op.place() == Place::Memory;
            at_store |= op.place() == Place::Store;
            if op.general().is_none() && (is_denied || on_node || at_store) {
                return Placed::First(position + 1);
            }
        }
        O::with_all_general(ops, |ops| {
            if on_node {
                is_denied |= !self.place_on_node(ops, is_denied, now);
            }
            if is_denied {
                self.undo(policy, ops, now, now);
                at_store = at_store && self.spare_the_store(ops, now);
            }
        });
        if !at_store {
            let is_shared = |op: &O| op.quota().counts() && policy.scope_of(op) == Scope::Fleet;
            if ops.iter().any(|op| op.takes() && is_shared(op)) {
                let count = &self.unasked.get_or_default().0[usize::from(is_denied)];
                count.store(count.load(Relaxed) + 1, Relaxed);
            }
            return Placed::All;
        }
        if !self.is_down.load(Relaxed) {
            return Placed::AllButStore;
        }
        O::with_all_general(ops, |ops| {
            self.place_on_outage_share(policy, ops, |_| true, now);
            if self.complete(policy, ops, now, now) {
                self.record(policy, ops, &[], now);
            }
        });
        Placed::All
    }

    /// Gives the leases another try at what the store has denied, and says whether that places it all.
    pub(super) fn place_again(
        &self,
        policy: &Policy,
        ops: &mut [BucketOp<'_>],
        began: Now,
        now: Now,
    ) -> bool {
        for op in ops.iter_mut().filter(|op| op.place == Place::Store) {
            op.verdict = Verdict::of(Fit::NOW);
            self.place_one(policy, op, false, now);
        }
        if ops.iter().any(BucketOp::denies) {
            self.undo(policy, ops, began, now);
        }
        ops.iter().all(|op| op.place != Place::Store)
    }

    #[inline(always)]
    fn place_one(&self, policy: &Policy, op: &mut impl Operation, is_denied: bool, now: Now) {
        if answer_uncounted(op) {
            return;
        }
        if policy.scope_of(op) == Scope::Node {
            op.set_place(Place::Memory);
        } else if op.is_degraded() {
            op.with_general(|op| self.release_on_outage_share(op, now));
        } else {
            if is_denied {
                op.with_general(|op| op.only_peek());
            }
            self.place_shared(policy, op, now);
        }
    }

    /// Places an operation on its lease or its standing share, or else leaves it to the store.
    #[inline(always)]
    fn place_shared(&self, policy: &Policy, op: &mut impl Operation, now: Now) {
        op.set_place(Place::Store);
        let asks_alone = self.settings.leases && !op.general().is_some_and(|op| op.needs_store);
        let is_low = self.leases.with(op.id(), |cache| self.consult(cache, op, asks_alone, now));
        let is_leased = op.place() != Place::Store && op.verdict().fit.fits();
        if is_leased && is_low != Some(true) {
            return;
        }
        let shares = policy.shares(op.rule());
        let share = shares
            .filter(|_| asks_alone && matches!(op.op(), Op::Take | Op::Peek))
            .and_then(|shares| shares.own(&Key::from_bytes(op.key()), op.quota(), now.steady));
        // A share tides a lease over until the next round trip that leaves in any case.
        let is_covered =
            share.is_some_and(|share| is_leased || self.place_on_share(op, &share, now));
        if is_low == Some(true) && !is_covered {
            self.inbox.lock().low.push(op.id());
            self.wake();
        }
    }

    /// Places the operation on this node's standing share, which has `quota`, if that has room.
    #[inline]
    fn place_on_share(&self, op: &mut impl Operation, quota: &Quota, now: Now) -> bool {
        let mut verdict = self.shares.apply_under(op, quota, now.steady);
        let (Fit::NOW, Some(limit), Some(part)) = (verdict.fit, op.quota().limit(), quota.limit())
        else {
            return false;
        };
        // The node knows only of its own use, which it takes for typical of the fleet's.
        verdict.level.remaining = verdict.level.remaining.saturating_mul(limit / part);
        op.set_verdict(verdict);
        op.set_place(Place::Share);
        true
    }

    /// Places the operation on a lease or a remembered denial, and says whether a renewal has become due.
    #[inline(always)]
    fn consult(
        &self,
        cache: &mut BucketCache,
        op: &mut impl Operation,
        asks_alone: bool,
        now: Now,
    ) -> bool {
        let (tokens, now, is_take) = (op.tokens(), now.steady, matches!(op.op(), Op::Take));
        let cached = cache.assess(op, now);
        if is_take && asks_alone {
            cache.count(tokens, now);
        } else if op.takes() {
            cache.notice(now);
        }
        match cached {
            Cached::Leased if asks_alone => {
                let (place, is_due) =
                    if is_take { cache.take(tokens, now) } else { (Place::Answered, false) };
                op.set_verdict(Verdict { level: cache.level(now), at: now, ..op.verdict() });
                op.set_place(place);
                is_due
            }
            // Leases are paid for, but during an outage it is for `on_failure` to deny.
            Cached::Denied(wait) if asks_alone && !self.is_down.load(Relaxed) => {
                op.set_verdict(cache.denial(tokens, wait, now));
                op.set_place(Place::Answered);
                false
            }
            Cached::Unknown => cache.due(now).is_some_and(|due| due <= now),
            _ => false,
        }
    }

    /// Applies the operations of `scope: node` together, and says whether they admit the request.
    fn place_on_node(&self, ops: &mut [BucketOp<'_>], is_denied: bool, now: Now) -> bool {
        let mut copies = BucketOps::new();
        for op in ops.iter_mut().filter(|op| op.place == Place::Memory) {
            if is_denied {
                op.only_peek();
            }
            copies.push(BucketOp {
                payload: op.payload.clone(),
                ..BucketOp::new(op.bucket, Key::SHARED, op.id, op.charge)
            });
        }
        let admitted = self.memory.apply_general(&mut copies, now.wall);
        for (op, copy) in ops.iter_mut().filter(|op| op.place == Place::Memory).zip(&copies) {
            (op.verdict, op.charge) = (copy.verdict, copy.charge);
            if !admitted {
                op.only_peek();
            }
        }
        // A queue at the store must book the turn at which the request really goes.
        let wait = common_wait(ops);
        ops.iter_mut()
            .filter(|op| op.place == Place::Store)
            .for_each(|op| _ = join_queue(op, wait));
        admitted
    }

    /// Answers from memory what a request that is denied anyway would ask of the store, whose verdict
    /// matters only if it makes the wait longer. Says whether something is left to ask.
    fn spare_the_store(&self, ops: &mut [BucketOp<'_>], now: Now) -> bool {
        let is_hopeless = ops.iter().any(|op| op.denies() && op.verdict.fit >= Fit::TooLarge);
        for op in
            ops.iter_mut().filter(|op| op.place == Place::Store && op.charge.op.is_admission())
        {
            let recall = |cache: &mut BucketCache| {
                let fit = cache.recall(&op.charge, now.steady).filter(|_| self.settings.leases)?;
                Some(Verdict { level: cache.level(now.steady), ..Verdict::of(fit) })
            };
            let unused =
                Level { remaining: op.charge.quota.limit().unwrap_or(0), reset: Micros::ZERO };
            let unasked = is_hopeless.then_some(Verdict { level: unused, ..Verdict::of(Fit::NOW) });
            if let Some(verdict) = self.leases.with(op.id, recall).flatten().or(unasked) {
                (op.verdict, op.place) = (verdict, Place::Answered);
            }
        }
        ops.iter().any(|op| op.place == Place::Store)
    }

    /// Commits a request whose operations are all placed, or undoes it, and says whether it is admitted.
    pub(super) fn complete(
        &self,
        policy: &Policy,
        ops: &mut [BucketOp<'_>],
        began: Now,
        now: Now,
    ) -> bool {
        if !ops.iter().any(BucketOp::denies) {
            self.requeue_on_node(ops, began, now);
        }
        let admitted = !ops.iter().any(BucketOp::denies);
        if !admitted {
            self.undo(policy, ops, began, now);
        }
        if ops.iter().any(|op| op.is_degraded() && op.charge.op.is_admission()) {
            self.degraded.fetch_add(1, Relaxed);
        }
        admitted
    }

    /// Moves the turns in this node's own queues to when the request really goes.
    fn requeue_on_node(&self, ops: &mut [BucketOp<'_>], began: Now, now: Now) {
        let wait = common_wait(ops);
        for op in ops.iter_mut().filter(|op| op.place == Place::Memory && wait > Micros::ZERO) {
            let undo = op.reversal(now.wall.since(began.wall));
            if join_queue(op, wait) {
                self.memory.apply_one(op.bucket, op.id, undo, now.wall);
                op.verdict = self.memory.apply_one(op.bucket, op.id, op.charge, now.wall);
                // Another request has booked meanwhile, so the queues no longer agree on a time.
                if let Fit::After(later) = op.verdict.fit
                    && later > wait
                {
                    self.memory.apply_one(op.bucket, op.id, op.reversal(Micros::ZERO), now.wall);
                    op.verdict.fit = Fit::RetryIn(Micros(later.0 - wait.0));
                }
            }
        }
    }

    /// Gives back what the operations of a denied request have taken, and keeps them from taking more.
    pub(super) fn undo(&self, policy: &Policy, ops: &mut [BucketOp<'_>], began: Now, now: Now) {
        let age = now.wall.since(began.wall);
        for op in ops {
            let tokens = op.charge.tokens;
            match op.place {
                _ if !op.has_taken() => {}
                Place::Memory => {
                    op.verdict.level =
                        self.memory.apply_one(op.bucket, op.id, op.reversal(age), now.wall).level;
                }
                Place::Share => {
                    let shares = policy.shares(op.rule);
                    if let Some(quota) =
                        shares.and_then(|it| it.own(&op.key, &op.charge.quota, now.steady))
                    {
                        let undo = Charge::new(quota, tokens, Op::Undo { at: op.verdict.at });
                        self.shares.apply_one(op.bucket, op.id, undo, now.steady);
                    }
                }
                Place::Lease { .. } => {
                    let is_back = self.leases.with(op.id, |cache| cache.put_back(tokens, op.place));
                    // A renewal often rides with the very request, and has then reported them as spent.
                    let reversal = op.reversal(age + self.settings.timeout);
                    if is_back == Some(false) && reversal.op == Op::Refund {
                        self.correct(to_store(op, reversal));
                    }
                    op.verdict.level.remaining += tokens;
                }
                Place::Outage => self.undo_on_outage_share(policy, op, now),
                // The store takes nothing for a request that it denies, so it has a date only for one
                // that this node denied afterwards.
                Place::Store if op.verdict.at.0 > 0 && is_journalled(op) => {
                    self.journal.hand_back(op, began.steady);
                }
                Place::Store if op.verdict.at.0 > 0 => {
                    self.correct(to_store(op, op.reversal(Micros::MAX)))
                }
                Place::Store | Place::Answered => {
                    self.leases.with(op.id, |cache| cache.put_back(tokens, op.place));
                }
            }
            op.only_peek();
        }
    }
}

/// Answers an operation whose quota needs no bucket, and says whether it is one.
#[inline(always)]
fn answer_uncounted(op: &mut impl Operation) -> bool {
    let fit = match op.quota() {
        Quota::Unlimited => Fit::NOW,
        Quota::Blocked => Fit::Blocked,
        _ => return false,
    };
    op.set_verdict(Verdict { fit, ..op.verdict() });
    op.set_place(Place::Answered);
    true
}
