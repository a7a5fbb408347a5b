//! One limiter's control plane, and what keeps it current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use sluicegate_core::rules::{RuleBuilder, Rules};
use sluicegate_core::table::Tables;
use sluicegate_core::{Error, Micros};

use crate::disk::Disk;
use crate::format_1::OldLimits;
use crate::host::{Host, Owner};
use crate::keys::TemporaryLimit;
use crate::logs::{LimitChange, LogStore, Logs, StoredLimit};
use crate::node::Node;
use crate::report::{Change, LiveError, Status};
use crate::settings::Settings;
use crate::source::Feed;

/// How often the sources and the store's document are looked at.
pub(crate) const TICK: Micros = Micros::from_millis(50);
/// The longest that start-up waits for a config centre or a store to give the first rules and tables.
const START_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Plane {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) logs: Arc<Logs>,
    node: Mutex<Node>,
    /// The node's status as of its last change, so that reading it never waits for the store.
    pub(crate) status: Mutex<Status>,
}

/// Follows the sources and the store. Dropping it ends that.
pub(crate) struct Follower {
    plane: Arc<Plane>,
    feeds: Vec<(String, Feed)>,
}

impl Plane {
    pub(crate) fn start(
        host: Arc<dyn Host>,
        settings: Settings,
    ) -> Result<(Arc<Self>, Follower), Error> {
        let address = host.store().map(|store| store.address);
        let disk =
            settings.data_dir.as_ref().map(|directory| Disk::new(directory, address.as_deref()));
        let (store, tables) =
            (LogStore::new(Arc::clone(&host), disk), Tables::new(settings.fleet_secret));
        let logs = Arc::new(Logs::open(store, tables, settings.shares_rules)?);
        let (node, feeds) = Node::start(&logs, settings)?;
        let plane = Arc::new(Self { host, logs, status: node.status().into(), node: node.into() });
        let mut follower = Follower { plane: Arc::clone(&plane), feeds };
        plane.with_node(|node| plane.take_old_limits(node));
        if plane.logs.store.owner != Owner::ThisNode {
            plane.follow_logs()?;
        }
        let started = Instant::now();
        while !follower.tick() && started.elapsed() < START_WAIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        if let Err(error) = plane.logs.trail.take_in_old_log() {
            tracing::warn!("secret values cannot be taken out of the old audit log: {error}");
        }
        Ok((plane, follower))
    }

    /// A shared store's logs have a thread of their own, so that a large table holds up no switch.
    fn follow_logs(&self) -> Result<(), Error> {
        let logs = Arc::clone(&self.logs);
        let follow = move || {
            while !logs.is_closed() {
                logs.tick();
                let pause = if logs.is_loaded() { TICK.into() } else { Duration::from_millis(2) };
                std::thread::sleep(pause);
            }
        };
        let thread = std::thread::Builder::new().name("sluicegate-logs".to_owned()).spawn(follow);
        thread.map(drop).map_err(|error| Error::Store(error.to_string()))
    }

    pub(crate) fn with_node<T>(&self, work: impl FnOnce(&mut Node) -> T) -> T {
        let mut node = self.node.lock();
        let result = work(&mut node);
        *self.status.lock() = node.status();
        result
    }

    pub(crate) fn set_of_rule(&self, rule: &str) -> Option<String> {
        self.node.lock().sets_where(|rules| rules.index_of(rule).is_some()).pop()
    }

    /// Takes in what the sources and the store have said, and sends and saves what is due.
    pub(crate) fn sync(&self, node: &mut Node) {
        node.receive();
        self.take_old_limits(node);
        node.send();
        node.save();
    }

    /// Saves a change and records it, before it is confirmed to its caller.
    pub(crate) fn conclude(
        &self,
        node: &mut Node,
        set: &str,
        by: &str,
        action: &str,
        details: &Value,
    ) -> Change {
        node.save_now();
        let change = self.record(node.disk_error.clone(), by, action, details);
        Change { version: node.version(set), ..change }
    }

    /// As [`conclude`](Self::conclude), for a change to a log.
    pub(crate) fn conclude_logged(&self, by: &str, action: &str, details: &Value) -> Change {
        let change = self.record(self.logs.disk_error(), by, action, details);
        Change { version: self.status.lock().version, ..change }
    }

    fn record(
        &self,
        disk_error: Option<String>,
        by: &str,
        action: &str,
        details: &Value,
    ) -> Change {
        let unsaved = disk_error.map(|error| format!("not saved on this node's disk: {error}"));
        let warnings = unsaved.into_iter().chain(self.logs.trail.record(by, action, details));
        Change { warnings: warnings.collect(), ..Change::default() }
    }

    /// A temporary limit as its log holds it, without its key's secret values.
    pub(crate) fn stored(
        &self,
        rules: &Rules,
        limit: &TemporaryLimit,
    ) -> Result<LimitChange, LiveError> {
        let TemporaryLimit { key, limit, burst, until } = limit;
        let index = key.locate(rules)?;
        let digest =
            rules.key_digest(index, &rules.select_rule(index, key.bytes(), self.host.now()).key);
        let (limit, until, secret) = (limit.clone(), (*until).into(), self.logs.secret());
        let stored =
            StoredLimit { shown: key.concealed(rules), limit, burst: *burst, until, secret };
        Ok(((key.rule.clone(), digest), Some(stored)))
    }

    fn take_old_limits(&self, node: &mut Node) {
        for OldLimits { limits, changed_at } in std::mem::take(&mut node.old_limits) {
            let rules = self.host.rules();
            // A limit whose rule is not in force here is taken to be per all of its attributes.
            let without_rule = |limit: &TemporaryLimit| {
                let rule =
                    RuleBuilder::new(&limit.key.rule, "1/s").per(limit.key.attributes.keys());
                let mut rules = Rules::build([rule])?;
                rules.attach(&self.logs.tables);
                self.stored(&rules, limit)
            };
            let stored = |limit| self.stored(&rules, limit).or_else(|_| without_rule(limit)).ok();
            self.logs.seed_limits(limits.iter().filter_map(stored).collect(), changed_at);
        }
    }
}

impl Follower {
    /// Says whether start-up has nothing more to wait for.
    pub(crate) fn tick(&mut self) -> bool {
        let read = |(set, feed): &mut (String, Feed)| {
            Some((set.clone(), feed.poll()?, feed.is_unreachable()))
        };
        let readings: Vec<_> = self.feeds.iter_mut().filter_map(read).collect();
        let plane = &self.plane;
        let has_heard = plane.with_node(|node| {
            for (set, reading, is_unreachable) in readings {
                node.read(&set, reading, is_unreachable);
            }
            plane.sync(node);
            node.has_heard()
        });
        if plane.logs.store.owner == Owner::ThisNode {
            plane.logs.tick();
        }
        has_heard && plane.logs.is_loaded()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        // A token server saves what its clients have changed only once it has looked.
        if self.plane.logs.store.owner == Owner::ThisNode {
            self.plane.with_node(Node::receive);
            self.plane.logs.tick();
        }
        self.plane.with_node(Node::save);
        self.plane.logs.close();
    }
}
