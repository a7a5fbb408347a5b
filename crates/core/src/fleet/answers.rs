//! What becomes of each request in a batch when its answer comes, or does not.

use std::sync::atomic::Ordering::Relaxed;

use super::Fleet;
use super::dispatch::{BatchId, Dispatcher, Pending, Sent, Waiter};
use super::lease::Cached;
use crate::op::{BucketOp, Place};
use crate::shares::Call;
use crate::store::{Failure, FailureKind, Shard, Verdicts};
use crate::{Charge, Family, Fit, Key, Now, Op, Operation, Timestamp, Verdict};

/// A check is sent again this often at most for a lease that crossed it, or a count that had changed.
const RESENDS_MAX: u32 = 3;

impl Fleet {
    /// Keeps the store's verdict on an operation, and says whether a lease would cover that by now.
    pub(super) fn learn(
        &self,
        op: &BucketOp<'_>,
        verdict: &Verdict,
        asked: Timestamp,
        now: Now,
    ) -> bool {
        // A release's quota is a placeholder, and another node's charges are its own to remember.
        let is_record = op.charge.quota.family() == Family::Records;
        if is_record
            || matches!(op.charge.op, Op::Release { .. })
            || (op.rule.is_none() && op.needs_store)
        {
            return false;
        }
        self.leases.open(op.id, op.charge.quota, now.steady, |cache, is_new| {
            if is_new && op.charge.op == Op::Take {
                cache.count(op.charge.tokens, now.steady);
            }
            cache.learn(&op.charge, verdict, asked, now.steady);
            !op.needs_store && cache.assess(&*op, now.steady) == Cached::Leased
        })
    }
}

impl Dispatcher {
    /// Takes the answer to the request at a position in a batch.
    pub fn handle_reply(
        &mut self,
        id: BatchId,
        position: usize,
        answer: Result<Verdicts, Failure>,
        now: Now,
    ) {
        let attentive = self.attentive(now);
        let Some(batch) = self.in_flight.get_mut(&id) else { return };
        let Some(Pending { waiter, shards }) =
            batch.pending.get_mut(position).and_then(Option::take)
        else {
            return;
        };
        let asked = batch.sent;
        let is_late = now.steady.since(asked) > self.fleet.settings.timeout;
        match &answer {
            Ok(_) => self.note_answer(id, &shards, is_late, attentive),
            Err(failure @ Failure { kind: FailureKind::Forbidden | FailureKind::Full, .. }) => {
                self.note_failure(id, &[], failure, attentive);
                self.note_answer(id, &shards, is_late, attentive);
            }
            Err(failure) => self.note_failure(id, &shards, failure, attentive),
        }
        let batch = self.in_flight.get_mut(&id).expect("it was there just now");
        for leg in batch.legs.iter_mut().filter(|leg| shards.contains(&leg.shard)) {
            leg.unanswered -= 1;
            if leg.unanswered == 0 {
                self.health.ended(leg.shard);
            }
        }
        // The journal may ask about the stamps of a check that is in doubt, so no later batch replaces them.
        let is_unknown = answer.as_ref().is_err_and(|it| it.kind == FailureKind::Unknown);
        if is_unknown || matches!(waiter, Waiter::Abandoned(_)) {
            batch.slots.clear();
        }
        batch.unanswered -= 1;
        if batch.unanswered == 0 {
            self.stamps.free(&batch.slots);
            self.in_flight.remove(&id);
        }
        self.deliver(waiter, answer, asked, now);
    }

    /// Takes it that no more of a batch will be answered.
    pub fn handle_end(&mut self, id: BatchId, now: Now) {
        let length = self.in_flight.get(&id).map_or(0, |batch| batch.pending.len());
        for position in 0..length {
            let failure = Failure::no_answer(self.fleet.settings.call_timeout().to_duration());
            self.handle_reply(id, position, Err(failure), now);
        }
    }

    /// An answer shows that the batches behind this one are waiting their turn.
    fn note_answer(&mut self, id: BatchId, shards: &[Shard], is_late: bool, now: Timestamp) {
        for (_, batch) in self.in_flight.range_mut(id..) {
            batch
                .legs
                .iter_mut()
                .filter(|leg| shards.contains(&leg.shard))
                .for_each(|leg| leg.heard = now);
        }
        if is_late {
            return shards.iter().for_each(|&shard| self.health.answered_late(shard, now));
        }
        let were_down = self.health.shards_down();
        shards.iter().for_each(|&shard| self.health.answered(shard, false, now));
        if self.health.shards_down() != were_down {
            self.publish_health(now);
        }
    }

    /// Holds a batch against these shards, once for each.
    pub(super) fn note_failure(
        &mut self,
        id: BatchId,
        shards: &[Shard],
        failure: &Failure,
        now: Timestamp,
    ) {
        let Some(batch) = self.in_flight.get_mut(&id) else { return };
        if !std::mem::replace(&mut batch.has_failed, true) {
            let mut status = self.fleet.health.lock();
            (status.errors, status.last_error) = (status.errors + 1, Some(failure.cause.clone()));
        }
        let were_down = self.health.shards_down();
        for leg in batch.legs.iter_mut().filter(|leg| shards.contains(&leg.shard)) {
            if let Some(sample) = leg.sample.take() {
                self.health.failed(leg.shard, Some(sample), self.fleet.settings.timeout, now);
            }
        }
        if self.health.shards_down() != were_down {
            self.publish_health(now);
        }
    }

    /// Tells checks, the status and the log which shards are down.
    pub(super) fn publish_health(&mut self, now: Timestamp) {
        let down = self.health.shards_down();
        self.fleet.is_down.store(down > 0 && !self.topology.is_sharded(), Relaxed);
        let mut status = self.fleet.health.lock();
        status.is_unreachable = self.health.is_down(self.topology.heartbeat_shard());
        if std::mem::replace(&mut status.shards_down, down) > down {
            self.upkeep.hurry();
        }
        self.upkeep.log_health(&status, now);
    }

    fn deliver(
        &mut self,
        waiter: Waiter,
        answer: Result<Verdicts, Failure>,
        asked: Timestamp,
        now: Now,
    ) {
        let first = answer.as_ref().ok().and_then(|verdicts| verdicts.first());
        match waiter {
            Waiter::Check(sent) => self.finish_check(sent, answer, asked, now),
            Waiter::Abandoned(doubt) => self.resolve(doubt, answer, asked, now),
            Waiter::Lease(id, quota) => self.renewed(id, &quota, first, now),
            Waiter::Shares(shares, call) => {
                first.inspect(|verdict| shares.handle(call, verdict, asked, now.steady));
            }
            Waiter::Journal(serial) => self.written_back(serial, &answer, asked, now),
            Waiter::Release(release)
                if answer.as_ref().is_err_and(|it| it.kind != FailureKind::Forbidden) =>
            {
                self.upkeep.release_later(release);
            }
            Waiter::Release(_) | Waiter::Nobody => {}
        }
    }

    fn written_back(
        &mut self,
        serial: u64,
        answer: &Result<Verdicts, Failure>,
        asked: Timestamp,
        now: Now,
    ) {
        let cleared = self.fleet.journal.handle(serial, answer, (asked, now.steady));
        let Some((bucket, id, quota, verdict)) = cleared else { return };
        self.fleet.reset_outage_share(bucket, id, quota, now);
        let op = BucketOp::new(bucket, Key::SHARED, id, Charge::new(quota, 0, Op::Force));
        self.fleet.learn(&op, &Verdict { fit: Fit::NOW, ..verdict }, asked, now);
    }

    fn finish_check(
        &mut self,
        sent: Sent,
        answer: Result<Verdicts, Failure>,
        asked: Timestamp,
        now: Now,
    ) {
        let at_store = sent.check.ops.iter().filter(|op| op.place == Place::Store).count();
        let expected = at_store + sent.guards.len();
        let mut verdicts = match answer.and_then(|verdicts| sent.stamped.strip(verdicts)) {
            Ok(verdicts) if verdicts.len() == expected => verdicts,
            Err(Failure { kind: FailureKind::Uncharged, .. })
                if sent.check.sends <= self.fleet.settings.retries =>
            {
                return self.queue.push_front((sent.check, sent.since));
            }
            Ok(_) | Err(Failure { kind: FailureKind::Unknown, .. }) => {
                return drop(self.fleet.abandon(sent, true, now));
            }
            Err(Failure { kind, .. }) => {
                let mut check = sent.check;
                check.ops.iter_mut().for_each(|op| op.lacks_room = kind == FailureKind::Full);
                self.fleet.place_on_outage_share(&check.policy, &mut check.ops, |_| true, now);
                return self.fleet.answer(check, now);
            }
        };
        let Sent { mut check, since, reduced, guards, .. } = sent;
        let mut payload = verdicts.payload.take();
        let (verdicts, counts) = verdicts.split_at(at_store);
        guards
            .iter()
            .zip(counts)
            .for_each(|(shares, count)| shares.handle(Call::Count, count, asked, now.steady));
        if counts.iter().any(|count| !count.fit.fits()) {
            // More shares are out than the quotas left room for, so the store has charged nothing.
            return self.queue.push_front((check, since));
        }
        let asked_ops = check.ops.iter().filter(|op| op.place == Place::Store);
        let is_reserved = |(op, verdict): (&BucketOp<'_>, &Verdict)| {
            matches!((op.charge.op, verdict.fit), (Op::Record(_), Fit::RetryIn(_)))
        };
        if asked_ops.zip(verdicts).any(is_reserved) {
            // An earlier request with the same id is about to be decided.
            return self.queue.push_front((check, since));
        }
        let was_denied = check.ops.iter().any(BucketOp::denies);
        let (mut is_denied, mut is_covered) = (false, !was_denied && check.sends <= RESENDS_MAX);
        let ops = check.ops.iter_mut().enumerate().filter(|(_, op)| op.place == Place::Store);
        for ((position, op), &verdict) in ops.zip(verdicts) {
            op.verdict = verdict;
            let shares = check.policy.shares(op.rule);
            if let Some(shares) = shares.filter(|_| reduced.contains(&(position as u16))) {
                shares.review(&op.key, &op.charge, &mut op.verdict, now.steady);
            }
            let is_leased = self.fleet.learn(op, &op.verdict, asked, now);
            is_denied |= op.denies();
            is_covered &= op.charge.op.is_admission() && (is_leased || !op.denies());
            self.consider_leasing(op, shares, now);
        }
        if is_denied {
            // The store has taken nothing, so there is no date to undo by.
            check
                .ops
                .iter_mut()
                .filter(|op| op.place == Place::Store)
                .for_each(|op| op.verdict.at = Timestamp::EPOCH);
        }
        // This node's own renewal may have taken the very tokens that the check was denied.
        if is_denied
            && is_covered
            && !self.fleet.place_again(&check.policy, &mut check.ops, check.began, now)
        {
            return self.queue.push_front((check, since));
        }
        if let Some(op) =
            check.ops.iter_mut().find(|op| op.place == Place::Store && op.gives_payload())
        {
            op.payload = payload.take();
        }
        self.fleet.answer(check, now);
    }
}
