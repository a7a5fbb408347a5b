//! Putting a limiter together.

use std::path::PathBuf;
use std::sync::Arc;

use super::housekeeper::Chore;
use super::{Engine, Housekeeper, Limiter};
use crate::clock::Clock;
use crate::live::{Live, RuleSource};
use crate::memory::Memory;
use crate::persist::{SAVE_EVERY, Saver};
use crate::store::{Membership, Node, NodeId, StoreOptions};
use crate::{Error, ManualClock, Rules};

/// Chooses a [`Limiter`]'s rules, store and clock.
///
/// ```
/// use sluicegate::{Limiter, Rules};
///
/// let rules = Rules::parse("rules: [{name: address, per: [ip], limit: 100/s}]")?;
/// let limiter = Limiter::builder().rules(rules).max_keys(100_000).build()?;
/// assert!(limiter.check(&[("ip", "203.0.113.7")]).is_allowed());
/// # Ok::<(), sluicegate::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder {
    pub(crate) live: sluicegate_control::Settings,
    store: StoreOptions,
    clock: Option<ManualClock>,
    max_keys: Option<usize>,
}

impl Builder {
    /// The most buckets that a limiter holds in memory, unless it is told otherwise.
    pub const DEFAULT_MAX_KEYS: usize = 10_000_000;

    /// The rules to start with. Without any, a limiter on a shared store follows the store's.
    pub fn rules(mut self, rules: Rules) -> Self {
        self.live.rules = Some(rules);
        self
    }

    /// Takes the rules from a file or a config centre, and follows their changes. Any
    /// [`rules`](Self::rules) stand in until it has given good ones.
    pub fn rules_from(mut self, source: RuleSource) -> Self {
        self.live.source = Some(source);
        self
    }

    /// Gives this limiter's own rules to the nodes on its Redis that have none.
    pub fn share_rules(mut self) -> Self {
        self.live.shares_rules = true;
        self
    }

    /// Where usage is kept: an address such as `redis://host`, or [`StoreOptions`]. The default is
    /// this process's memory. A store that is down does not stop the limiter from starting.
    pub fn store(mut self, store: impl Into<StoreOptions>) -> Self {
        self.store = store.into();
        self
    }

    /// Takes time from this clock instead of the system's.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// The most buckets to hold in memory. Beyond it new keys share buckets, which is stricter.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = Some(max_keys);
        self
    }

    /// Keeps in this directory what must survive a restart: the last good rules, the emergency switch,
    /// the audit log and, on the memory store, usage.
    pub fn data_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.live.data_dir = Some(directory.into());
        self
    }

    /// Starts the limiter.
    pub fn build(self) -> Result<Limiter, Error> {
        let clock = self.clock.map_or_else(Clock::system, Clock::Manual);
        let max_keys = self.max_keys.unwrap_or(Self::DEFAULT_MAX_KEYS);
        let data_dir = self.live.data_dir.clone().filter(|_| self.store.is_memory());
        let saver =
            data_dir.map(|directory| Saver::open(&directory, max_keys, clock.now())).transpose()?;
        let memory = saver.as_ref().map_or_else(|| Arc::new(Memory::new(max_keys)), Saver::memory);
        let saver = saver.map(|mut saver| {
            let clock = clock.clone();
            Chore::start("sluicegate-save", SAVE_EVERY, move |is_last| {
                saver.save(clock.now(), is_last)
            })
        });
        let node =
            Node { clock, memory, membership: Arc::new(Membership::new(NodeId(rand::random()))) };
        let shared = (!self.store.is_memory())
            .then(|| crate::fleet::connect(&self.store, node.clone()))
            .transpose()?;
        let engine = Arc::new(Engine::new(node, shared));
        let housekeeper = Arc::new(Housekeeper::start(Arc::clone(&engine), saver));
        let (live, mut follow) = Live::start(engine.clone(), self.live)?;
        let follow = move |is_last: bool| _ = is_last || follow();
        housekeeper.add_first(Chore::start("sluicegate-live", Live::TICK, follow));
        Ok(Limiter { engine, live, housekeeper })
    }
}
