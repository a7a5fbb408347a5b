//! The calls that a node makes on its store's logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use parking_lot::Mutex;
use sluicegate_core::changelog::{LogCall, LogHead, LogReply};
use sluicegate_core::membership::NodeId;

use crate::clock::FleetClock;
use crate::disk::Disk;
use crate::host::{Host, Owner};
use crate::report::LiveError;

/// The topic on which a node counts its writes, so that the others look at the logs at once.
const WRITES_TOPIC: &str = "log-writes";

/// What all of a node's replicas share.
pub(crate) struct LogStore {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) owner: Owner,
    pub(crate) clock: FleetClock,
    pub(crate) disk: Option<Disk>,
    /// What is wrong with each log, and with its file.
    pub(super) errors: Mutex<BTreeMap<String, String>>,
    pub(super) disk_errors: Mutex<BTreeMap<String, String>>,
    /// Set when the limiter closes, after which the files may be another's.
    pub(super) is_closed: AtomicBool,
    writes: AtomicU64,
}

impl LogStore {
    pub(crate) fn new(host: Arc<dyn Host>, disk: Option<Disk>) -> Self {
        Self {
            owner: Owner::of(&*host),
            clock: FleetClock::new(&host),
            host,
            disk,
            errors: Mutex::default(),
            disk_errors: Mutex::default(),
            is_closed: AtomicBool::new(false),
            writes: AtomicU64::new(0),
        }
    }

    fn call(&self, call: LogCall) -> Result<LogReply, LiveError> {
        if self.host.store().is_some_and(|store| store.degraded) {
            return Err(LiveError::unreachable());
        }
        self.host.call_logs(call).map_err(LiveError::Store)
    }

    pub(super) fn heads(&self) -> Result<BTreeMap<String, LogHead>, LiveError> {
        let asked_at = Instant::now();
        let LogReply::Heads { now, heads } = self.call(LogCall::Heads)? else {
            return Err(wrong_reply());
        };
        self.clock.hear(now, asked_at);
        Ok(heads)
    }

    pub(super) fn head(&self, name: &str) -> Result<Option<LogHead>, LiveError> {
        Ok(self.heads()?.remove(name))
    }

    /// The entries from `from` up to the head; fewer if the store no longer has them.
    pub(super) fn read(
        &self,
        name: &str,
        head: LogHead,
        from: u64,
    ) -> Result<Vec<Vec<u8>>, LiveError> {
        let (wanted, mut entries) = ((head.length - from) as usize, Vec::new());
        while entries.len() < wanted {
            let (name, from) = (name.to_owned(), from + entries.len() as u64);
            match self.call(LogCall::Read { name, generation: head.generation, from })? {
                LogReply::Entries(more) if more.is_empty() => break,
                LogReply::Entries(more) => entries.extend(more),
                _ => return Err(wrong_reply()),
            }
        }
        entries.truncate(wanted);
        Ok(entries)
    }

    pub(super) fn draft(
        &self,
        name: &str,
        generation: u64,
        at: usize,
        entry: &[u8],
    ) -> Result<bool, LiveError> {
        let (name, at, entry) = (name.to_owned(), at as u64, entry.to_vec());
        Ok(self.call(LogCall::Draft { name, generation, at, entry })? == LogReply::Written(true))
    }

    pub(super) fn commit(
        &self,
        name: &str,
        seen: Option<LogHead>,
        head: Option<LogHead>,
        entry: Option<&[u8]>,
    ) -> Result<bool, LiveError> {
        let (name, entry) = (name.to_owned(), entry.map(<[u8]>::to_vec));
        let reply = self.call(LogCall::Commit { name, seen, head, entry })?;
        self.host.membership().publish(WRITES_TOPIC, &self.writes.fetch_add(1, Relaxed));
        Ok(reply == LogReply::Written(true))
    }

    /// Changes soon after any live node has written to a log.
    pub(super) fn writes(&self) -> BTreeMap<NodeId, u64> {
        self.host.membership().read(WRITES_TOPIC)
    }
}

fn wrong_reply() -> LiveError {
    LiveError::Store("its reply is not understood".to_owned())
}
