//! What a dispatcher sends that no check waits for: renewals, the journal, probes and heartbeats.
//!
//! All of it rides along with checks where it can, so an idle node makes four round trips a second.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use super::Fleet;
use super::dispatch::{Dispatcher, Draft, Waiter};
use super::health::{PROBE_EVERY, StoreHealth};
use super::lease::HORIZON_MAX;
use crate::op::{BucketId, BucketOp};
use crate::shares::{Call, OUT_MAX, Peers, RECALLS_TOPIC, Shares};
use crate::store::{BucketCharge, Failure, StoreRequest};
use crate::{Charge, Key, Micros, Now, Op, Quota, Rate, RuleName, Timestamp, TokenBucket, Verdict};

/// The time between two rounds of upkeep, and the least for one that rides along.
const ROUND_EVERY: Micros = HORIZON_MAX;
const ROUND_EARLIEST: Micros = Micros::from_millis(150);
/// Leases are looked over for one that could ride along no more often than this.
const RIDE_EVERY: Micros = Micros::from_millis(20);
/// The most buckets that one node leases. Further hot ones go to the store.
const LEASES_MAX: usize = 4096;
/// The entries of the journal that are looked at for one batch.
const JOURNAL_PIECE: usize = 128;
/// A store that has just come back has heard from every node within this time.
const REPORT_LIFE: Micros = Micros::from_millis(1200);
/// A rule's shares are kept up this long after its last request to the store.
const SHARES_LINGER: Micros = Micros::from_secs(2);
/// An outage is logged no more often than this.
const LOG_EVERY: Micros = Micros::from_secs(10);
/// The membership's topic on which each node that takes a share of an outage says so.
const SHARE_TOPIC: &str = "share";

static PROBES: LazyLock<RuleName> = LazyLock::new(|| RuleName::new("sluicegate:probe"));

/// A bucket that is being leased.
struct Leased {
    bucket: RuleName,
    key: Key<'static>,
    shares: Option<Arc<Shares>>,
    /// Its place in the schedule.
    due: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Upkeep {
    leased: BTreeMap<BucketId, Leased>,
    schedule: BTreeSet<(Timestamp, BucketId)>,
    rode_at: Timestamp,
    /// The rules whose shares are kept up, and when each last went to the store.
    shares: Vec<(Arc<Shares>, Timestamp)>,
    /// Releases that have failed, and wait for the next round.
    releases: Vec<BucketCharge>,
    round_at: Option<Timestamp>,
    /// When the journal and the probes are next looked at.
    repair_at: Timestamp,
    /// When the heartbeat that is under way left or was last held against the store, on the attentive clock.
    heartbeat: Option<Timestamp>,
    answering_since: Option<Timestamp>,
    /// Whether the store has ever answered for long enough to have heard from every node.
    knows_size: bool,
    is_failing: bool,
    logged: (bool, Option<Timestamp>),
    is_closed: bool,
}

impl Upkeep {
    pub(super) fn new(fleet: &Fleet) -> Self {
        fleet.membership.publish(SHARE_TOPIC, &true);
        fleet.membership.follow(SHARE_TOPIC);
        fleet.membership.follow(RECALLS_TOPIC);
        Self::default()
    }

    fn next_round(&self) -> Timestamp {
        let every = if self.is_failing { PROBE_EVERY } else { ROUND_EVERY };
        self.round_at.map_or(Timestamp::EPOCH, |at| at + every)
    }

    /// When something is next due. During an outage leases are left to run out.
    pub(super) fn due(&self, is_down: bool) -> Timestamp {
        let renewal = self.schedule.first().filter(|_| !is_down).map(|&(due, _)| due);
        self.next_round().min(self.repair_at).min(renewal.unwrap_or(self.repair_at))
    }

    /// Has the journal sent at once, as a shard is back.
    pub(super) fn hurry(&mut self) {
        self.repair_at = Timestamp::EPOCH;
    }

    pub(super) fn has_leases(&self) -> bool {
        !self.leased.is_empty()
    }

    pub(super) fn release_later(&mut self, release: BucketCharge) {
        self.releases.push(release);
    }

    /// Notes that an operation of a rule with shares goes to the store.
    pub(super) fn note_miss(&mut self, shares: &Arc<Shares>, op: &BucketOp<'_>, now: Now) {
        if op.takes {
            shares.note_miss(&op.key);
        }
        self.keep_up(shares, now);
    }

    fn keep_up(&mut self, shares: &Arc<Shares>, now: Now) {
        // In the order of their names, which is the same in every run of a simulation.
        let order = |it: &Arc<Shares>| (it.rule.as_str(), Arc::as_ptr(it));
        match self.shares.binary_search_by_key(&order(shares), |(known, _)| order(known)) {
            Ok(index) => self.shares[index].1 = now.steady,
            Err(index) => self.shares.insert(index, (Arc::clone(shares), now.steady)),
        }
    }

    /// Logs the start and the end of an outage, but not each turn of a store that comes and goes.
    pub(super) fn log_health(&mut self, status: &StoreHealth, now: Timestamp) {
        let (is_down, (was_down, at)) = (status.shards_down > 0, self.logged);
        if is_down && !was_down && at.is_none_or(|at| now.since(at) >= LOG_EVERY) {
            self.logged = (true, Some(now));
            let (shards, cause) = (status.shards_down, status.last_error.as_deref());
            tracing::warn!(
                shards,
                cause,
                "the store is unreachable: each rule's on_failure decides until it is back"
            );
        } else if was_down && !is_down {
            self.logged.0 = false;
            tracing::info!("the store is back: counting is shared again");
        }
    }
}

impl Dispatcher {
    /// Adds what is due, and if the batch goes anyway what nearly is. Says whether the batch holds more
    /// than probes, and whether a heartbeat goes along.
    pub(super) fn add_upkeep(
        &mut self,
        draft: &mut Draft,
        attentive: Timestamp,
        now: Now,
    ) -> (bool, bool) {
        let is_repair = now.steady >= self.upkeep.repair_at;
        if is_repair {
            self.upkeep.repair_at = now.steady + PROBE_EVERY;
            self.add_journal(draft, now);
        }
        self.add_renewals(draft, now.steady, now);
        let is_ripe = self.upkeep.round_at.is_none_or(|at| now.steady.since(at) >= ROUND_EARLIEST);
        let is_round =
            now.steady >= self.upkeep.next_round() || (is_ripe && !draft.requests.is_empty());
        if is_round
            || (!draft.requests.is_empty() && now.steady.since(self.upkeep.rode_at) >= RIDE_EVERY)
        {
            self.upkeep.rode_at = now.steady;
            self.add_renewals(draft, now.steady + Micros(HORIZON_MAX.0 / 2), now);
        }
        if is_round {
            self.upkeep.round_at = Some(now.steady);
            self.fleet.leases.sweep_some(now.steady);
            self.fleet.shares.sweep_some(now.steady);
            self.add_shares(draft, now);
            std::mem::take(&mut self.upkeep.releases)
                .into_iter()
                .for_each(|it| self.fleet.correct(it));
            self.publish_health(attentive);
        }
        let is_work = !draft.requests.is_empty();
        if is_repair {
            self.add_probes(draft, attentive);
        }
        let heartbeat = is_round && self.upkeep.heartbeat.is_none() && !self.upkeep.is_closed;
        if heartbeat {
            self.upkeep.heartbeat = Some(attentive);
        }
        (is_work, heartbeat)
    }

    fn add_journal(&mut self, draft: &mut Draft, now: Now) {
        if self.fleet.journal.is_empty() || self.fleet.is_down.load(Relaxed) {
            return;
        }
        let before = draft.requests.len();
        for serial in self.fleet.journal.next(JOURNAL_PIECE) {
            self.add_journal_entry(draft, serial, now);
        }
        // A long journal goes on as soon as the store has had time for this piece.
        if draft.requests.len() > before {
            self.upkeep.repair_at = now.steady + Micros::from_millis(5);
        }
    }

    /// Adds what this node has admitted to a bucket without the store, which must be counted before it
    /// asks for more. Says whether the batch had room for all of it.
    pub(super) fn add_journal_of(&self, draft: &mut Draft, id: BucketId, now: Now) -> bool {
        let (journal, mut last) = (&self.fleet.journal, 0);
        while !journal.is_empty()
            && let Some(serial) = journal.hurry(id, last)
        {
            if !draft.has_room() {
                return false;
            }
            self.add_journal_entry(draft, serial, now);
            last = serial;
        }
        true
    }

    pub(super) fn add_journal_entry(&self, draft: &mut Draft, serial: u64, now: Now) {
        if let Some(request) =
            self.fleet.journal.send(serial, |it| self.is_reachable(it), now.steady)
        {
            draft.add(request, Waiter::Journal(serial));
        }
    }

    /// Asks each suspect shard for a write, beside the bucket that it failed.
    fn add_probes(&mut self, draft: &mut Draft, attentive: Timestamp) {
        let rate = Rate::new(100, Micros::SECOND).expect("it is a rate");
        let charge = Charge::new(Quota::TokenBucket(TokenBucket { rate, burst: 1 }), 1, Op::Take);
        for suspect in self.health.probes(|it| self.topology.shard_of(it), attentive) {
            // A sealed key names its own bucket, which must not be charged.
            let probe = match crate::store::unseal(&suspect.key) {
                Some(_) => {
                    BucketCharge { charge: Charge { op: Op::Peek, ..suspect.charge }, ..suspect }
                }
                None => BucketCharge::new(*PROBES, suspect.key, charge),
            };
            draft.add([probe].into(), Waiter::Nobody);
        }
    }

    /// Starts leasing an operation's bucket if it has become hot.
    pub(super) fn consider_leasing(
        &mut self,
        op: &BucketOp<'static>,
        shares: Option<&Arc<Shares>>,
        now: Now,
    ) {
        let may_lease = self.fleet.settings.leases && op.charge.op == Op::Take && !op.needs_store;
        if may_lease
            && !self.upkeep.is_closed
            && self.upkeep.leased.len() < LEASES_MAX
            && self.fleet.leases.with(op.id, |cache| cache.start_leasing(now.steady)) == Some(true)
        {
            let due = self.upkeep.leased.get(&op.id).and_then(|leased| leased.due);
            let leased =
                Leased { bucket: op.bucket, key: op.key.clone(), shares: shares.cloned(), due };
            self.upkeep.leased.insert(op.id, leased);
            self.schedule(op.id, now);
        }
    }

    /// Brings a lease's place in the schedule up to date.
    pub(super) fn schedule(&mut self, id: BucketId, now: Now) {
        let Some(leased) = self.upkeep.leased.get_mut(&id) else { return };
        let state = self.fleet.leases.with(id, |cache| (cache.is_leased(), cache.due(now.steady)));
        let (is_leased, due) = state.unwrap_or_default();
        if let Some(before) = std::mem::replace(&mut leased.due, due) {
            self.upkeep.schedule.remove(&(before, id));
        }
        self.upkeep.schedule.extend(due.map(|due| (due, id)));
        if !is_leased {
            self.upkeep.leased.remove(&id);
        }
        self.fleet.health.lock().leases = self.upkeep.leased.len() as u64;
    }

    /// Renews the leases that are due by `until` and ripe now.
    fn add_renewals(&mut self, draft: &mut Draft, until: Timestamp, now: Now) {
        if self.fleet.is_down.load(Relaxed)
            || self.upkeep.schedule.first().is_none_or(|&(due, _)| due > until)
        {
            return;
        }
        let due: Vec<_> = self
            .upkeep
            .schedule
            .iter()
            .take_while(|&&(due, _)| due <= until)
            .map(|it| it.1)
            .collect();
        for id in due {
            if !(draft.has_room() && self.add_journal_of(draft, id, now)) {
                return;
            }
            let Leased { bucket, key, shares, .. } = &self.upkeep.leased[&id];
            let (mut charges, mut shares) = (Vec::new(), shares.clone());
            self.fleet
                .leases
                .with(id, |cache| cache.renew(now.steady, |charge| charges.push(charge)));
            let reserved = shares.as_ref().map(|shares| shares.reserved(key, now.steady));
            let (mut failed, mut is_sent) = (None, false);
            for charge in charges {
                let mut request = BucketCharge::new(*bucket, key.clone(), charge);
                if let Some(reserved) =
                    reserved.filter(|_| shares.as_ref().is_some_and(|it| it.covers(&charge.quota)))
                {
                    Shares::reduce(
                        &mut request.charge,
                        if reserved.is_trusted() { reserved.size } else { OUT_MAX },
                    );
                }
                let is_lease = matches!(charge.op, Op::Lease(_));
                match (self.is_reachable(&request), is_lease) {
                    (true, true) => draft.add([request].into(), Waiter::Lease(id, charge.quota)),
                    (true, false) => draft.add([request].into(), Waiter::Nobody),
                    (false, true) => failed = Some(charge.quota),
                    (false, false) => {}
                }
                is_sent = true;
            }
            if let Some(shares) = shares.take_if(|_| is_sent) {
                self.upkeep.keep_up(&shares, now);
            }
            match failed {
                Some(quota) => self.renewed(id, &quota, None, now),
                None => self.schedule(id, now),
            }
        }
    }

    /// Takes the verdict on a lease under `quota`, or `None` if there is none.
    pub(super) fn renewed(
        &mut self,
        id: BucketId,
        quota: &Quota,
        verdict: Option<&Verdict>,
        now: Now,
    ) {
        self.fleet.leases.with(id, |cache| cache.renewed(quota, verdict, now.steady));
        if let (Some(Leased { key, shares: Some(shares), .. }), Some(verdict)) =
            (self.upkeep.leased.get(&id), verdict)
            && shares.reserved(key, now.steady).size > 0
        {
            shares.review(key, &Charge::new(*quota, 1, Op::Take), &mut { *verdict }, now.steady);
        }
        self.schedule(id, now);
    }

    /// Keeps up the standing shares of the rules in use, and tells the other nodes what it recalls.
    fn add_shares(&mut self, draft: &mut Draft, now: Now) {
        let (fleet, node) = (&self.fleet, self.fleet.membership.node());
        let is_kept = |(shares, at): &(Arc<Shares>, Timestamp)| {
            // The dispatcher's is the last reference to the shares of a rule that has been replaced.
            (now.steady.since(*at) < SHARES_LINGER || !shares.is_idle())
                && Arc::strong_count(shares) > 1
        };
        self.upkeep.shares.retain(is_kept);
        let mut reports = fleet.membership.read::<BTreeMap<String, BTreeSet<u16>>>(RECALLS_TOPIC);
        reports.remove(&node);
        // A share that was cut for too few nodes would keep the others' out until it had run out.
        let holds = fleet.settings.leases && self.upkeep.knows_size && !self.upkeep.is_closed;
        let holders = if holds { fleet.size.load(Relaxed).into() } else { 0 };
        let leasing: BTreeSet<_> =
            self.upkeep.leased.values().flat_map(|it| &it.shares).map(Arc::as_ptr).collect();
        let mut recalls = BTreeMap::new();
        for (shares, _) in &self.upkeep.shares {
            let rule = shares.rule.as_str();
            let recalled =
                &reports.values().filter_map(|it| it.get(rule)).flatten().copied().collect();
            let peers = Peers {
                holders,
                recalled,
                call_timeout: fleet.settings.call_timeout(),
                node: node.0,
            };
            let mut send = |call, request: StoreRequest| {
                if self.is_reachable(&request[0]) {
                    draft.add(request, Waiter::Shares(Arc::clone(shares), call));
                }
            };
            if leasing.contains(&Arc::as_ptr(shares)) || !shares.is_idle() {
                send(Call::Count, [shares.guard(OUT_MAX)].into());
            }
            shares.poll(&peers, now.steady, send);
            recalls.extend(Some((rule, shares.recalls())).filter(|it| !it.1.is_empty()));
        }
        fleet.membership.publish(RECALLS_TOPIC, &recalls);
    }

    /// Takes the answer to the heartbeat of a batch, by when the membership is up to date.
    pub fn handle_heartbeat(&mut self, answer: Result<(), Failure>, now: Now) {
        let attentive = self.attentive(now);
        (self.upkeep.heartbeat, self.upkeep.is_failing) = (None, answer.is_err());
        if let Err(failure) = answer {
            return self.fail_heartbeat(failure, attentive);
        }
        let nodes =
            self.fleet.membership.read::<bool>(SHARE_TOPIC).len().clamp(1, u32::MAX as usize)
                as u32;
        // A store that has just come back has not heard from the others yet.
        if attentive.since(*self.upkeep.answering_since.get_or_insert(attentive)) >= REPORT_LIFE {
            self.fleet.size.store(nodes, Relaxed);
            self.upkeep.knows_size = true;
        } else {
            self.fleet.size.fetch_max(nodes, Relaxed);
        }
        self.health.answered(self.topology.heartbeat_shard(), true, attentive);
        self.publish_health(attentive);
        let mut status = self.fleet.health.lock();
        (status.contacted, status.answered) = (true, true);
    }

    /// Holds it against the store, once a second, that a heartbeat is still unanswered.
    pub(super) fn watch_heartbeat(&mut self, attentive: Timestamp) {
        let patience = self.fleet.settings.call_timeout();
        if self.upkeep.heartbeat.is_some_and(|since| attentive.since(since) >= patience) {
            self.upkeep.heartbeat = Some(attentive);
            self.fail_heartbeat(Failure::no_answer(patience.to_duration()), attentive);
        }
    }

    fn fail_heartbeat(&mut self, failure: Failure, attentive: Timestamp) {
        self.upkeep.answering_since = None;
        self.health.failed(
            self.topology.heartbeat_shard(),
            None,
            self.fleet.settings.timeout,
            attentive,
        );
        let mut status = self.fleet.health.lock();
        (status.contacted, status.errors) = (true, status.errors + 1);
        status.last_error = Some(failure.cause);
        drop(status);
        self.publish_health(attentive);
    }

    /// Stops the heartbeat, and makes every lease and the journal due.
    pub(super) fn close_upkeep(&mut self, now: Now) {
        self.upkeep.is_closed = true;
        self.upkeep.hurry();
        self.fleet.journal.hurry_all();
        for id in self.upkeep.leased.keys().copied().collect::<Vec<_>>() {
            self.fleet.leases.with(id, super::lease::BucketCache::retire);
            self.schedule(id, now);
        }
    }
}
