//! Putting a limiter together.

use std::path::PathBuf;
use std::sync::Arc;

use std::time::Duration;

use sluicegate_core::FleetSecret;
use sluicegate_core::engine::{Engine, ID_LIFETIME};
use sluicegate_core::fleet::{self, Fleet};
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::memory::Memory;

use super::housekeeper::{Housekeeper, PeriodicThread};
use super::{Limiter, Shared};
use crate::clock::Clock;
use crate::live::{Live, RuleSource};
use crate::node::{Driver, Node, TicketKeys};
use crate::persist::DataDirectory;
use crate::store::StoreOptions;
use crate::{Error, ManualClock, Rules};

/// No check should wait longer, and sums of times up to here cannot overflow.
const TIMEOUT_MAX: Duration = Duration::from_secs(3600);
const ID_LIFETIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(366 * 86_400);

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
    live: sluicegate_control::Settings,
    store: StoreOptions,
    clock: Option<ManualClock>,
    max_keys: Option<usize>,
    fleet_secret: Option<Vec<u8>>,
    id_lifetime: Option<Duration>,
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

    /// Takes one [rule set](crate::live::RuleSet) from a file or a config centre, and follows its
    /// changes. [`rules_from`](Self::rules_from) does so for the default set.
    pub fn rule_set_from(mut self, name: &str, source: RuleSource) -> Self {
        self.live.sets.push((name.to_owned(), source));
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
    /// the audit log, and the usage that no shared store has.
    pub fn data_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.live.data_dir = Some(directory.into());
        self
    }

    /// Keys every digest that leaves the process, and signs tickets. Without it, whoever reads the store
    /// itself can search for a short value such as a card number. Every node on a store needs the same.
    pub fn fleet_secret(mut self, secret: &[u8]) -> Self {
        self.fleet_secret = Some(secret.to_vec());
        self
    }

    /// How long a [request's id](crate::Request::id) is remembered: ten minutes unless set, and from a
    /// millisecond to a year.
    pub fn id_lifetime(mut self, lifetime: Duration) -> Self {
        self.id_lifetime = Some(lifetime);
        self
    }

    /// Starts the limiter.
    pub fn build(self) -> Result<Limiter, Error> {
        let Self { mut live, mut store, clock, max_keys, fleet_secret, id_lifetime } = self;
        let id_lifetime = id_lifetime.unwrap_or(ID_LIFETIME.into());
        if !ID_LIFETIMES.contains(&id_lifetime) {
            return Err(Error::Store(
                "the lifetime of ids must be from a millisecond to a year".into(),
            ));
        }
        if let Some(secret) = &fleet_secret {
            (live.fleet_secret, store.fleet_secret) =
                (FleetSecret::new(secret), FleetSecret::new(secret));
        }
        let (clock, max_keys) = (Clock::new(clock), max_keys.unwrap_or(Self::DEFAULT_MAX_KEYS));
        // The system's generator, as the thread's own is the same in a parent and its forked child.
        let mut random = <rand::rngs::StdRng as rand::SeedableRng>::from_os_rng();
        let membership = Arc::new(Membership::new(NodeId(rand::Rng::random(&mut random))));
        let open = || {
            Ok::<_, Error>((fleet_settings(&store)?, sluicegate_stores::open(&store, &membership)?))
        };
        let shared = (!store.is_memory()).then(open).transpose()?;
        let address = shared.as_ref().map(|(_, backend)| backend.address());
        let open = |path| DataDirectory::open(path, address.as_deref(), max_keys, clock.now());
        let mut directory = match live.data_dir.as_deref().map(open).transpose() {
            Err(error @ Error::Io { .. }) if shared.is_some() => {
                tracing::error!(%error, "this node's usage cannot be saved; checks go on");
                None
            }
            opened => opened?,
        };
        let memory = match &directory {
            Some(directory) => directory.memory(),
            None => Arc::new(Memory::new(max_keys, rand::Rng::random(&mut random))),
        };
        let ticket_keys = TicketKeys::new(fleet_secret.as_deref(), memory.secret(), &membership);
        let (mut fleet, mut driver) = (None, None);
        if let Some((settings, backend)) = shared {
            let fleet = fleet.insert(Arc::new(Fleet::new(
                settings,
                Arc::clone(&memory),
                Arc::clone(&membership),
            )));
            directory.iter_mut().try_for_each(|directory| directory.keep(fleet, &backend))?;
            driver = Some(Driver::start(backend, Arc::clone(fleet), clock.clone())?);
        }
        let engine = Engine::new(memory, membership, fleet).with_id_lifetime(id_lifetime.into());
        let node = Arc::new(Node::new(clock, engine, driver, ticket_keys));
        let housekeeper = Housekeeper::start(Arc::clone(&node), directory);
        let (live, mut follow) = Live::start(node.clone(), live)?;
        housekeeper
            .add_first(PeriodicThread::start("sluicegate-live", Live::TICK, move || _ = follow()));
        let (queues, clients) = Default::default();
        Ok(Limiter { node, shared: Arc::new(Shared { housekeeper, live, queues, clients }) })
    }
}

fn fleet_settings(
    &StoreOptions { timeout, retries, leases, fleet_size, .. }: &StoreOptions,
) -> Result<fleet::Settings, Error> {
    if timeout.is_zero() || timeout > TIMEOUT_MAX {
        return Err(Error::Store("the timeout must be above zero and at most an hour".into()));
    }
    if fleet_size == 0 {
        return Err(Error::Store("the fleet size must be at least 1".into()));
    }
    Ok(fleet::Settings { timeout: timeout.into(), retries, leases, fleet_size })
}
