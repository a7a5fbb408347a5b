//! The control plane of sluicegate: rules and switches that change while a limiter runs, and the
//! importers. Applications use it through the `sluicegate` crate.
//!
//! Whatever nodes must agree on is one control document, which the store replaces by compare and
//! swap. Each node adopts it within a tick, and keeps a copy in its data directory.

mod audit;
mod control;
mod disk;
mod history;
mod host;
pub mod import;
mod keys;
mod node;
mod report;
mod source;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

pub use self::host::{Host, Inspection, StoreState};
pub use self::keys::{KeyRef, KeyState, TemporaryLimit};
use self::node::{Node, Origin};
pub use self::report::{Change, LiveError, Status, Version};
pub use self::source::RuleSource;
use sluicegate_core::rules::Rules;
use sluicegate_core::{Emergency, Error, Micros};

/// The longest that start-up waits for a config centre or a store to give the first rules.
const FIRST_RULES_WAIT: Duration = Duration::from_secs(3);

/// What a limiter's builder says about live rules.
#[derive(Default)]
pub struct Settings {
    /// The rules to start with.
    pub rules: Option<Rules>,
    /// The file or config centre to follow.
    pub source: Option<RuleSource>,
    /// Whether the node gives its own rules to the nodes on its Redis that have none.
    pub shares_rules: bool,
    /// Where the last good rules, the switch and the audit log are kept.
    pub data_dir: Option<PathBuf>,
}

/// Changes a running limiter and, through its store, every other node.
///
/// [`status`](Self::status) returns at once. The other methods may block on the disk and the store.
/// `by` says who makes a change, for the history and the audit log.
#[derive(Clone)]
pub struct Live {
    node: Arc<Mutex<Node>>,
    status: Arc<Mutex<Status>>,
    host: Arc<dyn Host>,
}

impl Live {
    /// How often the source and the store's document should be looked at.
    #[doc(hidden)]
    pub const TICK: Micros = Micros::from_millis(50);

    /// Loads the first rules. The function follows changes, and is to be called every [`Self::TICK`].
    #[doc(hidden)]
    pub fn start(
        host: Arc<dyn Host>,
        settings: Settings,
    ) -> Result<(Self, impl FnMut() -> bool + Send), Error> {
        let host = &host;
        let (node, mut feed) = Node::start(host, settings)?;
        let status = Arc::new(Mutex::new(node.status()));
        let live = Self { node: Arc::new(Mutex::new(node)), status, host: Arc::clone(host) };
        let follower = live.clone();
        let mut follow = move || {
            let reading = feed.as_mut().and_then(source::Feed::poll);
            follower.with_node(|node| {
                node.tick(reading);
                node.has_heard()
            })
        };
        let started = Instant::now();
        while !follow() && started.elapsed() < FIRST_RULES_WAIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok((live, follow))
    }

    fn with_node<T>(&self, work: impl FnOnce(&mut Node) -> T) -> T {
        let mut node = self.node.lock();
        let result = work(&mut node);
        *self.status.lock() = node.status();
        result
    }

    /// Makes these the node's rules, in place of wherever they came from.
    #[doc(hidden)]
    pub fn set_rules(&self, rules: Arc<Rules>) {
        self.with_node(|node| {
            node.origin = Origin::Code;
            node.take_own(rules);
            node.tick(None);
        });
    }

    /// Where the rules come from, which are in force, and what has gone wrong.
    pub fn status(&self) -> Status {
        let (mut status, now) = (self.status.lock().clone(), self.host.now());
        status.temporary_limits.retain(|limit| limit.lasts_at(now));
        let (emergency, until) = self.host.emergency();
        Status { emergency, emergency_until: until.map(Into::into), ..status }
    }

    /// Checks a rules file and shows how it differs from the rules in force, changing nothing. The
    /// version is the one to give [`push`](Self::push) as `seen`.
    pub fn preview(&self, text: &str) -> Result<Change, LiveError> {
        Rules::parse(text)?;
        self.with_node(|node| {
            node.tick(None);
            Ok(Change { diff: history::diff(node.rules().text(), text), ..node.change() })
        })
    }

    /// Replaces the rules on every node that follows the store. With `seen`, it does so only if that
    /// is still the latest version; 0 stands for none. The same text again makes no new version.
    pub fn push(&self, text: &str, seen: Option<u64>, by: &str) -> Result<Change, LiveError> {
        self.with_node(|node| node.push(seen, by, |_| Ok((text.to_owned(), "pushed".to_owned()))))
    }

    /// Pushes the text of version `to`, or of the one before the latest, as a new version.
    pub fn rollback(
        &self,
        to: Option<u64>,
        seen: Option<u64>,
        by: &str,
    ) -> Result<Change, LiveError> {
        self.with_node(|node| {
            node.push(seen, by, |history| {
                let to = to.unwrap_or(history.version().saturating_sub(1));
                Ok((history.text_of(to)?, format!("rolled back to version {to}")))
            })
        })
    }

    /// The versions that are kept, the latest first.
    pub fn history(&self) -> Vec<Version> {
        self.node.lock().control.history.versions()
    }

    /// The rules file of a version in the [`history`](Self::history).
    pub fn rules_text(&self, version: u64) -> Result<String, LiveError> {
        self.node.lock().control.history.text_of(version)
    }

    /// Sets the emergency switch on every node, for good or for as long as it `lasts`.
    ///
    /// If the store is unreachable this node obeys at once, says so in a warning, and tells the
    /// others when the store is back, unless the switch has been set again meanwhile.
    pub fn set_emergency(
        &self,
        mode: Emergency,
        lasts: Option<Duration>,
        by: &str,
    ) -> Result<Change, LiveError> {
        let until = lasts.map(|lasts| self.end_of(lasts)).transpose()?;
        Ok(self.with_node(|node| node.set_emergency(mode, until, by)))
    }

    /// Looks at one key, charging nothing.
    pub fn inspect(&self, key: &KeyRef) -> Result<KeyState, LiveError> {
        keys::inspect(&*self.host, key, &self.status().temporary_limits)
    }

    /// Forgets one key's usage, and every node's leases and remembered denials.
    pub fn reset(&self, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
        self.with_node(|node| node.reset(key, by))
    }

    /// Gives one key its own `limit`, such as `5000/s`, on every node, ahead of the rule's overrides.
    pub fn set_limit(
        &self,
        key: &KeyRef,
        limit: &str,
        burst: Option<u64>,
        lasts: Duration,
        by: &str,
    ) -> Result<Change, LiveError> {
        let until = self.end_of(lasts)?.into();
        let limit = TemporaryLimit { key: key.clone(), limit: limit.to_owned(), burst, until };
        self.with_node(|node| node.set_limit(key, Some(limit), by))
    }

    /// Ends a key's temporary limit early.
    pub fn clear_limit(&self, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
        self.with_node(|node| node.set_limit(key, None, by))
    }

    fn end_of(&self, lasts: Duration) -> Result<sluicegate_core::Timestamp, LiveError> {
        match Micros::from(lasts) {
            lasts if lasts == Micros::ZERO || lasts > Micros::MAX => Err(LiveError::BadRequest(
                "a duration must be above 0 and at most 142 years".to_owned(),
            )),
            lasts => Ok(self.host.now() + lasts),
        }
    }
}

impl std::fmt::Debug for Live {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.status().fmt(f)
    }
}

/// A short name for a text: the start of its SHA-256.
fn digest(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
