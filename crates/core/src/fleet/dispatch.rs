//! The dispatcher: it gathers what waits for the store into batches, and keeps their time.
//!
//! Its owner loops: it sends each batch of [`poll_batch`](Dispatcher::poll_batch), reports what comes
//! back through [`handle_reply`](Dispatcher::handle_reply) and
//! [`handle_heartbeat`](Dispatcher::handle_heartbeat), and calls
//! [`handle_timeout`](Dispatcher::handle_timeout) at [`poll_timeout`](Dispatcher::poll_timeout).
//!
//! A check waits the timeout for a shard that is silent, and up to a second for one that is answering
//! the calls ahead of it. Silence is timed on an *attentive* clock, which stands still while the owner
//! is late, so that a node which is short of processor time does not blame its store.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::doubt::Doubt;
use super::health::Health;
use super::outage::{is_clients, is_journalled, is_owed, is_slow};
use super::stamps::{Slots, Stamped, Stamps};
use super::upkeep::Upkeep;
use super::{Check, Fleet, to_store};
use crate::op::{BucketId, BucketOp, Place, Role};
use crate::shares::{Call, OUT_MAX, Shares};
use crate::store::{BucketCharge, CALL_TIMEOUT, Failure, Shard, StoreRequest, beside};
use crate::{Micros, Now, Operation, Quota, Timestamp};

/// Keeps one round trip from holding the store, and the checks behind it, for more than milliseconds.
const BATCH_CHARGES_MAX: usize = 512;
/// With so many batches under way the store is behind, and fewer, fuller ones help it catch up.
const BATCHES_EAGER: usize = 2;
/// The longest that a check waits for a store that is answering.
pub(super) const WAIT_MAX: Micros = Micros::SECOND;
/// While calls are under way the owner is asked to look in this often, which shows when it is late.
const WATCH_EVERY: Micros = Micros::from_millis(10);
/// A timer fires up to this late, so it is set this much before a timeout.
const TIMER_SLACK: Micros = Micros::from_millis(3);

/// Where a store keeps its buckets.
pub trait Topology: Send {
    /// The shard that holds a bucket, as far as is known by now.
    fn shard_of(&self, bucket: &BucketCharge) -> Shard;
    /// The shard that takes the heartbeat.
    fn heartbeat_shard(&self) -> Shard;
    /// Whether there is more than one shard.
    fn is_sharded(&self) -> bool;
    /// Whether a heartbeat that starts with a batch travels in the same round trip.
    fn pipelines_heartbeats(&self) -> bool;
}

/// Names a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(u64);

/// One round trip to the store.
pub struct Batch {
    /// By which its replies are reported.
    pub id: BatchId,
    /// To be started in order. There may be none.
    pub requests: Vec<StoreRequest>,
    /// Whether a heartbeat goes along.
    pub heartbeat: bool,
}

/// Who takes a request's answer.
pub(super) enum Waiter {
    Check(Sent),
    Abandoned(Doubt),
    Lease(BucketId, Quota),
    Shares(Arc<Shares>, Call),
    Journal(u64),
    /// A release, which is sent again if it fails.
    Release(BucketCharge),
    Nobody,
}

/// A check on its way to the store.
pub(super) struct Sent {
    pub(super) check: Check,
    /// When the dispatcher took it, on the attentive clock.
    pub(super) since: Timestamp,
    /// The positions of the operations whose quotas were reduced for standing shares.
    pub(super) reduced: SmallVec<[u16; 4]>,
    /// The shares whose counts follow the operations in the request.
    pub(super) guards: SmallVec<[Arc<Shares>; 1]>,
    pub(super) stamped: Stamped,
}

pub(super) struct Pending {
    pub(super) waiter: Waiter,
    pub(super) shards: SmallVec<[Shard; 4]>,
}

/// One shard's part in a batch.
pub(super) struct Leg {
    pub(super) shard: Shard,
    pub(super) unanswered: usize,
    /// When the shard last answered this batch or one before it.
    pub(super) heard: Timestamp,
    /// A bucket of this batch in the shard, until the batch has been held against it.
    pub(super) sample: Option<BucketCharge>,
}

pub(super) struct InFlightBatch {
    pub(super) sent: Timestamp,
    pub(super) pending: Vec<Option<Pending>>,
    pub(super) unanswered: usize,
    pub(super) legs: SmallVec<[Leg; 1]>,
    pub(super) has_failed: bool,
    /// Where its stamps are kept, while that may be used again after it.
    pub(super) slots: Slots,
}

/// A batch being filled.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) requests: Vec<StoreRequest>,
    waiters: Vec<Waiter>,
    charges: usize,
}

impl Draft {
    pub(super) fn add(&mut self, request: StoreRequest, waiter: Waiter) {
        self.charges += request.iter().filter(|it| !it.charge.op.is_on_stamp()).count();
        self.requests.push(request);
        self.waiters.push(waiter);
    }

    pub(super) fn has_room(&self) -> bool {
        self.charges < BATCH_CHARGES_MAX
    }
}

/// Whether a call may reach the store on either side of a slow window's edge, so that its exact date matters.
fn is_at_edge(quota: &Quota, now: Now) -> bool {
    let reach = CALL_TIMEOUT + WAIT_MAX;
    matches!(quota, Quota::FixedWindow(it) if is_slow(quota) && it.span.window_at(now.wall - reach).end <= now.wall + reach)
}

/// The half of a [`Fleet`] that talks to the store. See the [module](self) for the order of calls.
pub struct Dispatcher {
    pub(super) fleet: Arc<Fleet>,
    pub(super) topology: Box<dyn Topology>,
    pub(super) health: Health,
    pub(super) upkeep: Upkeep,
    pub(super) stamps: Stamps,
    /// Checks that have not been sent, each with when it was taken on the attentive clock.
    pub(super) queue: VecDeque<(Check, Timestamp)>,
    pub(super) in_flight: BTreeMap<BatchId, InFlightBatch>,
    next_batch: u64,
    /// When the owner is next to look in, if it is being watched, and how late it has been in all.
    expected: Option<Timestamp>,
    lateness: Micros,
}

impl Dispatcher {
    /// The one dispatcher of `fleet`.
    pub fn new(fleet: Arc<Fleet>, topology: Box<dyn Topology>) -> Self {
        Self {
            upkeep: Upkeep::new(&fleet),
            stamps: Stamps::new(fleet.membership.node().0),
            fleet,
            topology,
            health: Health::default(),
            queue: VecDeque::new(),
            in_flight: BTreeMap::new(),
            next_batch: 0,
            expected: None,
            lateness: Micros::ZERO,
        }
    }

    /// The time on the attentive clock.
    pub(super) fn attentive(&mut self, now: Now) -> Timestamp {
        if let Some(expected) = self.expected.take() {
            self.lateness = self.lateness + now.steady.since(expected + TIMER_SLACK);
        }
        now.steady - self.lateness
    }

    /// How long a check waits for a silent shard.
    fn timeout(&self) -> Micros {
        let timeout = self.fleet.settings.timeout;
        Micros(timeout.0 - TIMER_SLACK.0.min(timeout.0 / 4))
    }

    fn wait_max(&self) -> Micros {
        let timeout = self.fleet.settings.timeout;
        Micros(WAIT_MAX.0 - WATCH_EVERY.0 - TIMER_SLACK.0).max(timeout + Micros(timeout.0 / 4))
    }

    /// The next round trip to make, if one is due. Call it until it gives none.
    pub fn poll_batch(&mut self, now: Now) -> Option<Batch> {
        let attentive = self.attentive(now);
        let (checks, low) = {
            let inbox = &mut *self.fleet.inbox.lock();
            (std::mem::take(&mut inbox.checks), std::mem::take(&mut inbox.low))
        };
        self.queue.extend(checks.into_iter().map(|check| (check, attentive)));
        low.into_iter().for_each(|id| self.schedule(id, now));
        let mut draft = Draft::default();
        let timeout = self.timeout();
        let is_awaited = |batch: &&InFlightBatch| {
            batch.legs.iter().any(|leg| leg.unanswered > 0 && attentive < leg.heard + timeout)
        };
        if self.in_flight.values().filter(is_awaited).count() < BATCHES_EAGER
            || self.health.shards_down() > 0
        {
            self.add_corrections(&mut draft);
            while draft.has_room()
                && let Some((check, since)) = self.queue.pop_front()
            {
                self.add_check(&mut draft, check, since, now);
            }
        }
        let (is_work, heartbeat) = self.add_upkeep(&mut draft, attentive, now);
        if draft.requests.is_empty() && !heartbeat {
            return None;
        }
        let mut status = self.fleet.health.lock();
        let rides_along =
            heartbeat && !draft.requests.is_empty() && self.topology.pipelines_heartbeats();
        status.round_trips += u64::from(is_work);
        status.heartbeats += u64::from(!is_work && !draft.requests.is_empty())
            + u64::from(heartbeat && !rides_along);
        drop(status);
        Some(self.send(draft, heartbeat, attentive, now))
    }

    fn send(
        &mut self,
        Draft { requests, waiters, .. }: Draft,
        heartbeat: bool,
        attentive: Timestamp,
        now: Now,
    ) -> Batch {
        let (mut legs, is_sharded) = (SmallVec::<[Leg; 1]>::new(), self.topology.is_sharded());
        let mut place = |(request, waiter): (&StoreRequest, Waiter)| {
            let mut shards = SmallVec::new();
            for position in 0..if is_sharded { request.len() } else { 1 } {
                let charge = &request[beside(request, position, |it| it.bucket)];
                let shard = self.topology.shard_of(charge);
                if shards.contains(&shard) {
                    continue;
                }
                shards.push(shard);
                match legs.iter_mut().find(|leg| leg.shard == shard) {
                    Some(leg) => leg.unanswered += 1,
                    None => {
                        let heard = self.health.asked(shard, attentive);
                        legs.push(Leg {
                            shard,
                            unanswered: 1,
                            heard,
                            sample: Some(charge.clone()),
                        });
                    }
                }
            }
            Some(Pending { waiter, shards })
        };
        let pending: Vec<_> = requests.iter().zip(waiters).map(&mut place).collect();
        self.next_batch += 1;
        let id = BatchId(self.next_batch);
        if !pending.is_empty() {
            let batch = InFlightBatch {
                sent: now.steady,
                unanswered: pending.len(),
                pending,
                legs,
                has_failed: false,
                slots: self.stamps.end_batch(),
            };
            self.in_flight.insert(id, batch);
        }
        Batch { id, requests, heartbeat }
    }

    pub(super) fn is_reachable(&self, bucket: &BucketCharge) -> bool {
        self.health.shards_down() == 0 || !self.health.is_down(self.topology.shard_of(bucket))
    }

    fn add_corrections(&mut self, draft: &mut Draft) {
        if self.fleet.is_down.load(Relaxed) {
            return;
        }
        let mut corrections = std::mem::take(&mut self.fleet.inbox.lock().corrections);
        for _ in 0..corrections.len() {
            let Some(correction) = corrections.pop_front_if(|_| draft.has_room()) else { break };
            let is_release = correction.charge.op.is_repeatable();
            match (self.is_reachable(&correction), is_release) {
                (true, true) => draft.add([correction.clone()].into(), Waiter::Release(correction)),
                (true, false) => draft.add([correction].into(), Waiter::Nobody),
                (false, _) => corrections.push_back(correction),
            }
        }
        if !corrections.is_empty() {
            let waiting = &mut self.fleet.inbox.lock().corrections;
            corrections.append(waiting);
            *waiting = corrections;
        }
    }

    /// Adds what a check asks of the shards that can be reached, and answers it if that is nothing.
    fn add_check(&mut self, draft: &mut Draft, mut check: Check, since: Timestamp, now: Now) {
        let Check { ops, policy, began, .. } = &mut check;
        if self.health.shards_down() > 0 {
            let is_lost = |&position: &usize| {
                let op = &ops[beside(ops, position, |it| it.bucket)];
                op.place == Place::Store && !self.is_reachable(&to_store(op, op.charge))
            };
            let lost: Vec<_> = (0..ops.len()).filter(is_lost).map(|at| ops[at].id).collect();
            // A client is told only that its request failed, so none of it may be carried out.
            let unreachable =
                |op: &BucketOp<'_>| lost.contains(&op.id) || (is_clients(op) && !lost.is_empty());
            self.fleet.place_on_outage_share(policy, ops, unreachable, now);
            if ops.iter().any(BucketOp::denies) {
                self.fleet.undo(policy, ops, *began, now);
            }
        }
        if !ops.iter().all(|op| op.place != Place::Store || self.add_journal_of(draft, op.id, now))
        {
            return self.queue.push_front((check, since));
        }
        let mut request = StoreRequest::new();
        let (mut reduced, mut guards, mut counts) = (SmallVec::new(), SmallVec::new(), Vec::new());
        let mut stamped = Stamped::default();
        for (position, op) in ops.iter().enumerate().filter(|(_, op)| op.place == Place::Store) {
            let mut charge = to_store(op, op.charge);
            // A record without a payload cannot be settled, until the journal has caught up.
            charge.payload.take_if(|_| op.role == Role::Id && ops.iter().any(is_owed));
            if let Some(shares) = policy.shares(op.rule).filter(|it| it.covers(&op.charge.quota)) {
                let reserved = shares.reserved(&op.key, now.steady);
                let mut size = reserved.size;
                if reserved.is_aging() && op.charge.op.is_admission() {
                    let guard = shares.guard(if reserved.is_trusted() { OUT_MAX } else { size });
                    if self.is_reachable(&guard) {
                        counts.push(guard);
                        guards.push(Arc::clone(shares));
                    } else if !reserved.is_trusted() {
                        size = OUT_MAX;
                    }
                }
                Shares::reduce(&mut charge.charge, size);
                reduced.extend((size > 0).then_some(position as u16));
                self.upkeep.note_miss(shares, op, now);
            }
            request.push(charge);
            if is_journalled(op) {
                let stamp = if is_at_edge(&op.charge.quota, now) {
                    self.stamps.apart()
                } else {
                    self.stamps.next()
                };
                stamped.add(&mut request, position, stamp);
            }
        }
        if request.is_empty() {
            return self.fleet.answer(check, now);
        }
        request.extend(counts);
        check.sends += 1;
        draft.add(request, Waiter::Check(Sent { check, since, reduced, guards, stamped }));
    }

    /// When [`handle_timeout`](Self::handle_timeout) and then [`poll_batch`](Self::poll_batch) are next
    /// due, on the steady clock.
    pub fn poll_timeout(&mut self, now: Now) -> Timestamp {
        let mut due = self.upkeep.due(self.fleet.is_down.load(Relaxed));
        if self.in_flight.is_empty() && self.queue.is_empty() {
            return due;
        }
        let (attentive, timeout) = (self.attentive(now), self.timeout());
        due = due.min(now.steady + WATCH_EVERY);
        for batch in self.in_flight.values() {
            let heard =
                batch.legs.iter().filter(|leg| leg.unanswered > 0).map(|leg| leg.heard).min();
            let silent_at = heard.unwrap_or(attentive) + timeout;
            let deadline = |pending: &Pending| match &pending.waiter {
                Waiter::Check(sent) => {
                    Some(silent_at.max(sent.since + timeout)).filter(|&at| at > attentive)
                }
                _ => None,
            };
            if silent_at < attentive + WATCH_EVERY
                && let Some(at) = batch.pending.iter().flatten().find_map(deadline)
            {
                due = due.min(at + self.lateness);
            }
        }
        self.expected = Some(due.max(now.steady));
        due
    }

    /// Gives up on the checks and the calls whose time has run out.
    pub fn handle_timeout(&mut self, now: Now) {
        let (attentive, timeout, wait_max) = (self.attentive(now), self.timeout(), self.wait_max());
        let is_overdue = |check: &Check| now.steady.since(check.began.steady) >= wait_max;
        while let Some((mut check, _)) = self.queue.pop_front_if(|(check, _)| is_overdue(check)) {
            self.fleet.turn_away(&mut check.ops);
            self.fleet.answer(check, now);
        }
        let (cause, mut lost) =
            (|| Failure::no_answer(self.fleet.settings.timeout.to_duration()), Vec::new());
        let mut silent_batches = Vec::new();
        for (&id, batch) in &mut self.in_flight {
            let is_silent = |leg: &Leg| leg.unanswered > 0 && attentive >= leg.heard + timeout;
            let age = now.steady.since(batch.sent);
            if age >= self.fleet.settings.call_timeout() + wait_max {
                lost.push(id);
            }
            let silent: SmallVec<[Shard; 4]> =
                batch.legs.iter().filter(|leg| is_silent(leg)).map(|leg| leg.shard).collect();
            for pending in batch.pending.iter_mut().flatten() {
                let Waiter::Check(sent) = &pending.waiter else { continue };
                let is_silent = attentive >= sent.since + timeout
                    && pending.shards.iter().any(|it| silent.contains(it));
                if (is_silent || is_overdue(&sent.check))
                    && let Waiter::Check(sent) =
                        std::mem::replace(&mut pending.waiter, Waiter::Nobody)
                {
                    pending.waiter = Waiter::Abandoned(self.fleet.abandon(sent, is_silent, now));
                }
            }
            if !silent.is_empty() && age >= timeout && !batch.has_failed {
                silent_batches.push((id, silent, cause()));
            }
        }
        for (id, shards, failure) in silent_batches {
            self.note_failure(id, &shards, &failure, attentive);
        }
        lost.into_iter().for_each(|id| self.handle_end(id, now));
        self.watch_heartbeat(attentive);
    }

    /// Stops taking checks, and has the leases handed back. The dispatcher is then to be driven until it
    /// [is idle](Self::is_idle), or for as long as the owner can wait.
    pub fn close(&mut self, now: Now) {
        self.fleet.inbox.lock().is_closed = true;
        self.close_upkeep(now);
    }

    /// Whether nothing is left that a reachable store should hear.
    pub fn is_idle(&self) -> bool {
        let has_checks = !self.queue.is_empty() || !self.fleet.inbox.lock().checks.is_empty();
        let has_work = !self.in_flight.is_empty()
            || self.upkeep.has_leases()
            || !self.fleet.journal.is_empty();
        !has_checks && (!has_work || self.fleet.is_down.load(Relaxed))
    }

    /// Answers every check that is still waiting, as if the store were silent.
    pub fn give_up(&mut self, now: Now) {
        self.fleet.inbox.lock().is_closed = true;
        let checks = std::mem::take(&mut self.fleet.inbox.lock().checks);
        for mut check in self.queue.drain(..).map(|(check, _)| check).chain(checks) {
            self.fleet.place_on_outage_share(&check.policy, &mut check.ops, |_| true, now);
            self.fleet.answer(check, now);
        }
        while let Some(&id) = self.in_flight.keys().next() {
            self.handle_end(id, now);
        }
    }
}
