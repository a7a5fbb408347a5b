//! The fleet's audit trail, as a log.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluicegate_core::changelog::AUDIT_LOG;
use sluicegate_core::membership::NodeId;
use sluicegate_core::{Error, Timestamp};

use super::file::SavedLog;
use super::replica::{Contents, Replica};
use super::store::LogStore;
use crate::audit::AuditFile;
use crate::report::{AuditEntry, LiveError};

/// How many changes the store keeps. Older ones are in each node's audit log.
const ENTRIES_MAX: usize = 5000;
/// How many changes wait for a store that is down.
const UNSENT_MAX: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    id: u64,
    writer: NodeId,
    at: Timestamp,
    by: String,
    node: String,
    action: String,
    /// In JSON.
    details: String,
}

impl Record {
    fn entry(&self) -> AuditEntry {
        let Self { at, by, node, action, details, .. } = self.clone();
        let details = serde_json::from_str(&details).unwrap_or_default();
        AuditEntry { at: at.into(), by, node, action, details }
    }
}

/// The latest changes, the oldest first.
pub(super) struct Records {
    list: VecDeque<Record>,
    node: NodeId,
    /// Where the changes that other nodes made are copied to.
    file: Option<Arc<AuditFile>>,
}

impl Records {
    fn extend(&mut self, records: Vec<Record>, is_known: impl Fn(&Record) -> bool) {
        let new = records.iter().filter(|record| record.writer != self.node && !is_known(record));
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.write(new.map(Record::entry)))
        {
            tracing::warn!("the audit log cannot be written: {error}");
        }
        self.list.extend(records);
        self.list.drain(..self.list.len().saturating_sub(ENTRIES_MAX));
    }
}

impl Contents for Records {
    type Record = Record;

    fn apply(&mut self, records: Vec<Record>) {
        self.extend(records, |_| false);
    }

    fn replace(&mut self, records: Vec<Record>) {
        let start = self.list.front().filter(|_| self.list.len() == ENTRIES_MAX).map(|it| it.at);
        let known: HashSet<_> = self.list.drain(..).map(|record| record.id).collect();
        self.extend(records, |it| known.contains(&it.id) || start.is_some_and(|at| it.at < at));
    }

    fn snapshot(&self) -> Vec<Record> {
        self.list.iter().cloned().collect()
    }

    fn size(&self) -> usize {
        self.list.len()
    }
}

pub(crate) struct Trail {
    store: Arc<LogStore>,
    pub(crate) file: Option<Arc<AuditFile>>,
    pub(super) replica: Mutex<Replica<Records>>,
    unsent: Mutex<Vec<Record>>,
}

impl Trail {
    pub(super) fn open(store: &Arc<LogStore>, saved: Option<SavedLog>) -> Result<Self, Error> {
        let file = store.disk.as_ref().map(|disk| Arc::new(AuditFile::new(&disk.directory)));
        let node = store.host.membership().node();
        let records = Records { list: VecDeque::new(), node, file: None };
        let mut replica = Replica::new(AUDIT_LOG, store, records);
        saved.map_or(Ok(()), |saved| replica.restore(saved))?;
        replica.contents.file.clone_from(&file);
        Ok(Self {
            store: Arc::clone(store),
            file,
            replica: replica.into(),
            unsent: Mutex::default(),
        })
    }

    /// Records a change in the fleet's trail. Returns a warning if the audit log cannot be written.
    pub(crate) fn record(&self, by: &str, action: &str, details: &Value) -> Option<String> {
        let (record, warning) = self.write(by, action, details);
        let mut unsent = self.unsent.lock();
        if unsent.len() < UNSENT_MAX {
            unsent.push(record);
        }
        drop(unsent);
        // What the store does not take now goes with a later look at the logs.
        _ = self.send();
        warning
    }

    /// Records what changes only this node.
    pub(crate) fn record_locally(&self, by: &str, action: &str, details: &Value) {
        self.write(by, action, details);
    }

    fn write(&self, by: &str, action: &str, details: &Value) -> (Record, Option<String>) {
        tracing::info!(target: "sluicegate::audit", ?by, %details, "{action}");
        let record = Record {
            id: rand::random(),
            writer: self.store.host.membership().node(),
            at: self.store.clock.now(),
            by: format!("{by:.1024}"),
            node: self.store.host.name(),
            action: action.to_owned(),
            details: details.to_string(),
        };
        let written = self.file.as_ref().map(|file| file.write([record.entry()].into_iter()));
        let warning = written.and_then(Result::err).map(|error| {
            tracing::warn!("the audit log cannot be written: {error}");
            format!("not in the audit log: {error}")
        });
        (record, warning)
    }

    pub(super) fn send(&self) -> Result<(), LiveError> {
        let mut replica = self.replica.lock();
        let unsent = self.unsent.lock().clone();
        if !unsent.is_empty() {
            // An earlier attempt may have got through although its answer did not.
            let is_sent = |records: &Records, id| records.list.iter().any(|sent| sent.id == id);
            replica.append(|records| {
                Ok(unsent.iter().filter(|it| !is_sent(records, it.id)).cloned().collect())
            })?;
            self.unsent.lock().drain(..unsent.len());
        }
        Ok(())
    }

    /// The latest changes, the latest first. In an outage they are those that this node knows of.
    pub(crate) fn latest(&self, count: usize) -> Vec<AuditEntry> {
        let mut replica = self.replica.lock();
        _ = replica.catch_up();
        let unsent = self.unsent.lock();
        replica.contents.list.iter().chain(&*unsent).rev().take(count).map(Record::entry).collect()
    }
}
