//! One simulated node: the shipped engine and dispatcher, and its two clocks.

use std::sync::Arc;

use sluicegate_core::engine::Engine;
use sluicegate_core::fleet::{Dispatcher, Fleet, Settings, Topology};
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::memory::Memory;
use sluicegate_core::rules::Rules;
use sluicegate_core::store::{BucketCharge, Shard};
use sluicegate_core::{Micros, Now, Policy, Timestamp};

/// The store's default timeout.
pub(super) const TIMEOUT: Micros = Micros::from_millis(50);

/// Spreads buckets over so many shards by their keys, as Redis Cluster does.
#[derive(Clone, Copy)]
pub(super) struct Shards(pub(super) u16);

impl Topology for Shards {
    fn shard_of(&self, bucket: &BucketCharge) -> Shard {
        Shard(bucket.key.as_bytes().iter().fold(0, |sum, &byte| (sum + u16::from(byte)) % self.0))
    }

    fn heartbeat_shard(&self) -> Shard {
        Shard(0)
    }

    fn is_sharded(&self) -> bool {
        self.0 > 1
    }

    fn pipelines_heartbeats(&self) -> bool {
        self.0 == 1
    }
}

pub(super) struct Node {
    pub(super) engine: Engine,
    pub(super) policy: Arc<Policy>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) dispatcher: Dispatcher,
    memory: Arc<Memory>,
    /// How much faster than true time its clocks run.
    drift: f64,
    /// How far its wall clock has been set, in microseconds, and how far that was when the node started.
    pub(super) wall_offset: i64,
    pub(super) steady_offset: i64,
    /// When its dispatcher is next due, in true time.
    pub(super) due: Option<Timestamp>,
    pub(super) is_halved: bool,
}

/// A store in memory whose hashes are the same in every run.
pub(super) fn memory() -> Arc<Memory> {
    let mut random = fastrand::Rng::with_seed(7);
    Arc::new(Memory::new(1_000_000, std::array::from_fn(|_| random.u8(..))))
}

/// An engine that counts in its own memory, and its policy.
pub(super) fn alone(rules: Rules) -> (Engine, Arc<Policy>) {
    let engine = Engine::new(memory(), Arc::new(Membership::new(NodeId(0))), None);
    let policy = Arc::new(engine.compile(&Policy::default(), rules.into()));
    (engine, policy)
}

impl Node {
    pub(super) fn start(
        id: NodeId,
        rules: Rules,
        memory: Arc<Memory>,
        shards: Shards,
        drift: f64,
    ) -> Self {
        let membership = Arc::new(Membership::new(id));
        let settings = Settings { timeout: TIMEOUT, retries: 2, leases: true, fleet_size: 1 };
        let fleet = Arc::new(Fleet::new(settings, Arc::clone(&memory), Arc::clone(&membership)));
        fleet.set_seal(|bucket| Some(bucket.key.clone()));
        let engine = Engine::new(Arc::clone(&memory), membership, Some(Arc::clone(&fleet)));
        Self {
            policy: Arc::new(engine.compile(&Policy::default(), rules.into())),
            dispatcher: Dispatcher::new(Arc::clone(&fleet), Box::new(shards)),
            engine,
            fleet,
            memory,
            drift,
            wall_offset: 0,
            steady_offset: 0,
            due: None,
            is_halved: false,
        }
    }

    /// The node after a crash, with what it had saved.
    pub(super) fn restarted(
        &self,
        id: NodeId,
        rules: Rules,
        shards: Shards,
        time: Timestamp,
    ) -> Self {
        let node = Self::start(id, rules, Arc::clone(&self.memory), shards, self.drift);
        let node = Self { wall_offset: self.wall_offset, steady_offset: self.wall_offset, ..node };
        let (size, journal) = self.fleet.save(|bucket| Some(bucket.key.clone()), self.now(time));
        node.fleet.restore(size, journal, node.now(time));
        node
    }

    /// What its clocks would show at a true time, had they never been set.
    pub(super) fn drifted(&self, time: Timestamp) -> Timestamp {
        let drifted = (time.since(super::world::START).0 as f64 * self.drift) as i64;
        Timestamp(time.0.saturating_add_signed(drifted))
    }

    /// What its clocks show at a true time.
    pub(super) fn now(&self, time: Timestamp) -> Now {
        let Timestamp(own) = self.drifted(time);
        Now {
            steady: Timestamp(own.saturating_add_signed(self.steady_offset)),
            wall: Timestamp(own.saturating_add_signed(self.wall_offset)),
        }
    }

    /// The true time at which its steady clock showed `steady`.
    pub(super) fn when(&self, steady: Timestamp) -> Timestamp {
        let start = super::world::START;
        let steady = Timestamp(steady.0.saturating_add_signed(-self.steady_offset));
        start + Micros((steady.since(start).0 as f64 / (1.0 + self.drift)).round() as u64)
    }

    /// A true time by which its steady clock shows `due`.
    pub(super) fn true_time(&self, due: Timestamp, time: Timestamp) -> Timestamp {
        time + Micros((due.since(self.now(time).steady).0 as f64 / (1.0 + self.drift)) as u64 + 2)
    }

    /// Sets its wall clock a day forward or back, as the limiter follows such a step.
    pub(super) fn step_clock(&mut self, is_forward: bool, time: Timestamp) {
        let day = Micros::from_secs(86_400);
        if !is_forward {
            self.memory.follow_clock_back(self.now(time).wall, day, || ());
        }
        self.wall_offset += if is_forward { day.0 as i64 } else { -(day.0 as i64) };
    }

    pub(super) fn set_rules(&mut self, rules: Rules) {
        self.policy = Arc::new(self.engine.compile(&self.policy, rules.into()));
    }
}
