//! The fleet's audit trail, as a log.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluicegate_core::changelog::AUDIT_LOG;
use sluicegate_core::membership::NodeId;
use sluicegate_core::{Error, FleetSecret, Micros, Timestamp};

use super::file::SavedLog;
use super::outbox::Outbox;
use super::replica::{Contents, Replica};
use super::store::LogStore;
use crate::audit::AuditFile;
use crate::host::Owner;
use crate::report::{AuditEntry, LiveError};

/// How many changes the store keeps. Older ones are in each node's audit log.
const ENTRIES_MAX: usize = 5000;
/// Changes that are closer in time stay in the order of the log, since nodes' clocks differ a little.
const CLOCK_ERROR: Micros = Micros::SECOND;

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
    pub(super) fn entry(&self) -> AuditEntry {
        let Self { at, by, node, action, details, .. } = self.clone();
        let details = serde_json::from_str(&details).unwrap_or_default();
        AuditEntry { at: at.into(), by, node, action, details }
    }
}

/// The latest changes, the oldest first.
pub(super) struct Records {
    list: VecDeque<Record>,
    node: NodeId,
    /// The ids of those that an earlier run on this data directory made and could not send.
    inherited: HashSet<u64>,
    /// Where the changes that other nodes made are copied to.
    file: Option<Arc<AuditFile>>,
}

impl Records {
    fn extend(&mut self, records: Vec<Record>, is_known: impl Fn(&Record) -> bool) {
        let is_own = |it: &Record| it.writer == self.node || self.inherited.contains(&it.id);
        let new = records.iter().filter(|record| !is_own(record) && !is_known(record));
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.write(new.map(Record::entry)))
        {
            tracing::warn!("the audit log cannot be written: {error}");
        }
        records.into_iter().for_each(|record| insert(&mut self.list, record));
        self.list.drain(..self.list.len().saturating_sub(ENTRIES_MAX));
    }
}

/// Puts a change that has come late, from an outage or an upgrade, among those of its time.
fn insert(list: &mut VecDeque<Record>, record: Record) {
    let earlier = list.iter().rposition(|other| other.at <= record.at + CLOCK_ERROR);
    list.insert(earlier.map_or(0, |at| at + 1), record);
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
    file: Option<Arc<AuditFile>>,
    pub(super) replica: Mutex<Replica<Records>>,
    unsent: Mutex<Outbox<Record>>,
}

impl Trail {
    pub(super) fn open(store: &Arc<LogStore>, saved: Option<SavedLog>) -> Result<Self, Error> {
        let file = store.disk.as_ref().map(|disk| Arc::new(AuditFile::new(&disk.directory)));
        let node = store.host.membership().node();
        let path = store.disk.as_ref().map(|it| it.directory.join(format!("{}.unsent", it.stem)));
        let unsent = Outbox::<Record>::open(path)?;
        let inherited = unsent.records().iter().map(|record| record.id).collect();
        let records = Records { list: VecDeque::new(), node, inherited, file: None };
        let mut replica = Replica::new(AUDIT_LOG, store, records);
        saved.map_or(Ok(()), |saved| replica.restore(saved))?;
        replica.contents.file.clone_from(&file);
        Ok(Self { store: Arc::clone(store), file, replica: replica.into(), unsent: unsent.into() })
    }

    /// Records a change in the fleet's trail. Returns a warning if the audit log cannot be written.
    pub(crate) fn record(&self, by: &str, action: &str, details: &Value) -> Option<String> {
        let (record, warning) = self.write(by, action, details);
        self.hold(vec![record]);
        // What the store does not take now goes with a later look at the logs.
        _ = self.send();
        warning
    }

    /// Adds the entries of an audit log of format 1 to the fleet's trail, and upgrades the file.
    pub(crate) fn take_in_old_log(&self) -> Result<(), Error> {
        let (Some(file), host) = (&self.file, &self.store.host) else { return Ok(()) };
        let is_fleets =
            |it: &AuditEntry| it.action != "load" || self.store.owner == Owner::ThisNode;
        let record = |AuditEntry { at, by, node, action, details }| {
            let (writer, details) = (host.membership().node(), details.to_string());
            // The same id again, if the node stops before the file is rewritten.
            let id = FleetSecret::default().digest(format!("{at} {action} {details}").as_bytes());
            Record { id: id.0 as u64, writer, at: at.into(), by, node, action, details }
        };
        file.upgrade(&host.rules(), &host.name(), |entries| {
            self.hold(entries.into_iter().filter(is_fleets).map(record).collect());
            self.save_unsent();
        })
    }

    fn hold(&self, records: Vec<Record>) {
        self.unsent.lock().change(|unsent| {
            let held: HashSet<_> = unsent.iter().map(|record| record.id).collect();
            unsent.extend(records.into_iter().filter(|record| !held.contains(&record.id)));
            unsent.drain(..unsent.len().saturating_sub(ENTRIES_MAX));
        });
    }

    fn save_unsent(&self) {
        if !self.store.is_closed.load(Relaxed)
            && let Err(error) = self.unsent.lock().save()
        {
            tracing::debug!("changes that wait for the store cannot be saved: {error}");
        }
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

    /// Gives the store the changes that wait for it, and saves those that it does not take.
    pub(super) fn send(&self) -> Result<(), LiveError> {
        let mut replica = self.replica.lock();
        let unsent = self.unsent.lock().records().to_vec();
        if unsent.is_empty() {
            return Ok(());
        }
        let sent = replica.append(|records| Ok(missing(&unsent, &records.list)));
        if sent.is_ok() {
            self.unsent.lock().change(|waiting| *waiting = missing(waiting, &unsent));
        }
        self.save_unsent();
        sent
    }

    /// The latest changes, the latest first. In an outage they are those that this node knows of.
    pub(crate) fn latest(&self, count: usize) -> Vec<AuditEntry> {
        let mut replica = self.replica.lock();
        _ = replica.catch_up();
        let mut all = replica.contents.list.clone();
        let unsent = missing(self.unsent.lock().records(), &all);
        unsent.into_iter().for_each(|record| insert(&mut all, record));
        all.iter().rev().take(count).map(Record::entry).collect()
    }
}

/// The `records` that are not among `others`. An attempt may get through although its answer does not.
fn missing<'r>(records: &[Record], others: impl IntoIterator<Item = &'r Record>) -> Vec<Record> {
    let known: HashSet<_> = others.into_iter().map(|record| record.id).collect();
    records.iter().filter(|record| !known.contains(&record.id)).cloned().collect()
}
