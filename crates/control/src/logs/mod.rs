//! The state that changes key by key: tables, temporary limits and the audit trail.
//!
//! Each is a [log](sluicegate_core::changelog) in the store. A node keeps a [`Replica`] of each, asks
//! for all their heads in one call, and reads the entries that it lacks.

mod entry;
mod file;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod limits;
mod outbox;
mod replica;
mod rows;
mod store;
#[cfg(test)]
mod tests;
mod trail;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluicegate_core::changelog::{AUDIT_LOG, LogHead};
use sluicegate_core::membership::NodeId;
use sluicegate_core::rules::Rules;
use sluicegate_core::table::Tables;
use sluicegate_core::{Error, Micros, Timestamp};

use self::limits::Limits;
pub(crate) use self::limits::{LimitChange, LimitId, LimitList, StoredLimit};
use self::replica::{Contents, Replica};
pub(crate) use self::rows::{RowChange, Rows, SecretTag};
pub(crate) use self::store::LogStore;
pub(crate) use self::trail::Trail;
use crate::host::{Owner, is_reachable};
use crate::report::{LiveError, TableStatus};

const LIMITS_LOG: &str = "temporary-limits";
/// What the name of a table's log starts with.
const TABLE_LOG: &str = "table:";
const TABLES_MAX: usize = 64;
/// How often a shared store is asked while there are tables or temporary limits.
const POLL_EVERY: Duration = Duration::from_millis(200);
/// The same while there are none. A node that makes the first says so with its heartbeat.
const IDLE_POLL_EVERY: Duration = Duration::from_secs(2);
/// A limit is kept this long after its end, in case the clock is set back.
const ENDED_LIMIT_LIFE: Micros = Micros::from_secs(60);

type TableReplica = Arc<Mutex<Replica<Rows>>>;

pub(crate) struct Logs {
    pub(crate) store: Arc<LogStore>,
    pub(crate) tables: Tables,
    pub(crate) trail: Arc<Trail>,
    pub(crate) limits: Arc<Mutex<LimitList>>,
    limit_log: Mutex<Replica<Limits>>,
    table_logs: Mutex<BTreeMap<String, TableReplica>>,
    /// Whether the node keeps up with the audit trail without being asked for it.
    follows_trail: bool,
    /// When the heads were last asked for, and what the nodes had written by then.
    polled: Mutex<Option<(Instant, BTreeMap<NodeId, u64>)>>,
    is_loaded: AtomicBool,
    /// Whether the store has yet to get the limits that came from a document of format 1.
    is_seeding: AtomicBool,
}

impl Logs {
    /// Puts the copies in the data directory in force.
    pub(crate) fn open(store: LogStore, tables: Tables, is_server: bool) -> Result<Self, Error> {
        let store = Arc::new(store);
        let mut saved = store.disk.as_ref().map_or(Ok(Vec::new()), file::load_all)?;
        let trail = saved.extract_if(.., |saved| saved.log.name == AUDIT_LOG).next();
        let limits = Arc::new(Mutex::new(LimitList::new(&tables)));
        let logs = Self {
            trail: Arc::new(Trail::open(&store, trail)?),
            limit_log: Replica::new(LIMITS_LOG, &store, Limits(Arc::clone(&limits))).into(),
            follows_trail: is_server || store.disk.is_some(),
            store,
            tables,
            limits,
            table_logs: Mutex::default(),
            polled: Mutex::default(),
            is_loaded: AtomicBool::new(false),
            is_seeding: AtomicBool::new(false),
        };
        for saved in saved {
            match saved.log.name.strip_prefix(TABLE_LOG) {
                Some(name) => logs.table_log(name).lock().restore(saved)?,
                None if saved.log.name == LIMITS_LOG => logs.limit_log.lock().restore(saved)?,
                None => {}
            }
        }
        Ok(logs)
    }

    /// Catches up with the store, and sends and saves what is due.
    pub(crate) fn tick(&self) {
        if self.is_poll_due() {
            if let Err(error) = self.poll() {
                tracing::debug!("tables and temporary limits are not up to date: {error}");
            }
            self.is_loaded.store(true, Relaxed);
        } else if self.store.host.store().is_some_and(|store| store.degraded) {
            self.is_loaded.store(true, Relaxed);
        }
        let (clock, mut limits) = (&self.store.clock, self.limits.lock());
        limits.set_skew(clock.skew());
        if clock.is_known() {
            limits.prune(clock.now() - ENDED_LIMIT_LIFE);
        }
        drop(limits);
        self.limit_log.try_lock().iter_mut().for_each(|log| log.retry_saving());
        self.trail.replica.try_lock().iter_mut().for_each(|log| log.retry_saving());
        for log in self.table_logs.lock().clone().values() {
            log.try_lock().iter_mut().for_each(|log| log.retry_saving());
        }
    }

    fn is_poll_due(&self) -> bool {
        if self.store.owner == Owner::ThisNode {
            return true;
        } else if !is_reachable(&*self.store.host) {
            return false;
        }
        let is_in_use = !self.table_logs.lock().is_empty()
            || self.limits.lock().list(Timestamp::EPOCH).next().is_some();
        let every = if is_in_use { POLL_EVERY } else { IDLE_POLL_EVERY };
        let (writes, mut polled) = (self.store.writes(), self.polled.lock());
        let is_due =
            polled.as_ref().is_none_or(|(at, seen)| at.elapsed() >= every || *seen != writes);
        if is_due {
            *polled = Some((Instant::now(), writes));
        }
        is_due
    }

    fn poll(&self) -> Result<(), LiveError> {
        let heads = self.store.heads()?;
        let mut result = follow(&self.limit_log, heads.get(LIMITS_LOG));
        if let Some(log) = self.limit_log.try_lock()
            && log.is_at(heads.get(LIMITS_LOG))
        {
            self.is_seeding.store(false, Relaxed);
        }
        for name in heads.keys().filter_map(|name| name.strip_prefix(TABLE_LOG)) {
            self.table_log(name);
        }
        let tables = self.table_logs.lock().clone();
        for (name, log) in tables {
            result = follow(&log, heads.get(&format!("{TABLE_LOG}{name}"))).and(result);
            log.try_lock().iter().for_each(|log| self.check_rows(&name, &log.contents));
        }
        if self.follows_trail {
            result = follow(&self.trail.replica, heads.get(AUDIT_LOG)).and(result);
        }
        self.trail.send().and(result)
    }

    fn check_rows(&self, name: &str, rows: &Rows) {
        let (id, mut errors) = (format!("rows of {name}"), self.store.errors.lock());
        match self.foreign_rows(name, rows) {
            Some(error) if errors.insert(id.clone(), error.clone()).is_none() => {
                tracing::error!("{error}")
            }
            Some(_) => {}
            None => _ = errors.remove(&id),
        }
    }

    fn foreign_rows(&self, name: &str, rows: &Rows) -> Option<String> {
        let how = if rows.secret != self.secret() {
            "under another fleet secret"
        } else if rows.has_capitals && ignores_case(&self.store.host.rules(), name) {
            "without `ignore_case`, and has keys with capitals"
        } else {
            return None;
        };
        (!rows.table.is_empty()).then(|| format!("table {name:?} was loaded {how}; load it again"))
    }

    pub(crate) fn secret(&self) -> SecretTag {
        SecretTag::of(self.tables.secret())
    }

    /// Whether the node has looked at the store's logs, or has found that it cannot.
    pub(crate) fn is_loaded(&self) -> bool {
        self.is_loaded.load(Relaxed)
    }

    /// Ends all writing to the data directory.
    pub(crate) fn close(&self) {
        self.store.is_closed.store(true, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.store.is_closed.load(Relaxed)
    }

    fn table_log(&self, name: &str) -> TableReplica {
        let open = || {
            let rows =
                Rows { table: self.tables.table(name), secret: self.secret(), has_capitals: false };
            Arc::new(Mutex::new(Replica::new(&format!("{TABLE_LOG}{name}"), &self.store, rows)))
        };
        Arc::clone(self.table_logs.lock().entry(name.to_owned()).or_insert_with(open))
    }

    fn table_log_to_change(&self, name: &str) -> Result<TableReplica, LiveError> {
        let logs = self.table_logs.lock();
        if logs.len() >= TABLES_MAX && !logs.contains_key(name) {
            return Err(LiveError::BadRequest(format!("there are at most {TABLES_MAX} tables")));
        }
        drop(logs);
        Ok(self.table_log(name))
    }

    /// Makes the changes that `make` gives for a table's latest rows.
    pub(crate) fn change_row(
        &self,
        name: &str,
        make: impl Fn(&Rows) -> Result<Vec<RowChange>, LiveError>,
    ) -> Result<(), LiveError> {
        self.table_log_to_change(name)?.lock().append(|rows| {
            self.foreign_rows(name, rows)
                .map_or(Ok(()), |error| Err(LiveError::BadRequest(error)))?;
            let secret = (rows.secret != self.secret()).then(|| RowChange::Secret(self.secret()));
            Ok(secret.into_iter().chain(make(rows)?).collect())
        })
    }

    pub(crate) fn replace_rows(
        &self,
        name: &str,
        rows: impl Iterator<Item = RowChange>,
    ) -> Result<(), LiveError> {
        let records = [RowChange::Secret(self.secret())].into_iter().chain(rows).collect();
        self.table_log_to_change(name)?.lock().replace(records)
    }

    /// Makes the changes that `make` gives for the latest limits, all or none.
    pub(crate) fn change_limits(
        &self,
        make: impl Fn(&LimitList) -> Result<Vec<LimitChange>, LiveError>,
    ) -> Result<(), LiveError> {
        self.limit_log.lock().append(|limits| {
            let mut list = limits.0.lock();
            list.set_skew(self.store.clock.skew());
            make(&list)
        })
    }

    /// Takes the limits that a document of format 1 held, unless newer ones are known.
    pub(crate) fn seed_limits(&self, limits: Vec<LimitChange>, changed_at: Timestamp) {
        let mut log = self.limit_log.lock();
        log.seed(limits, changed_at);
        self.is_seeding.store(self.store.owner == Owner::Nodes, Relaxed);
        drop(log);
        *self.polled.lock() = None;
    }

    /// Whether the store's document of format 1 is still the only stored copy of its limits.
    pub(crate) fn is_seeding(&self) -> bool {
        self.is_seeding.load(Relaxed)
    }

    pub(crate) fn table_statuses(&self) -> Vec<TableStatus> {
        let rules = self.store.host.rules();
        let by = |name: &str| rules.table_columns(name).map(|(by, _)| by.to_owned());
        let status = |name: &String| TableStatus {
            by: by(name.as_str()),
            name: name.clone(),
            rows: self.tables.table(name).len(),
        };
        self.table_logs.lock().keys().map(status).filter(|table| table.rows > 0).collect()
    }

    /// Why some table or temporary limit is not in force.
    pub(crate) fn error(&self) -> Option<String> {
        let foreign = self.limits.lock().foreign();
        self.store.errors.lock().values().next().cloned().or_else(|| {
            (foreign > 0).then(|| {
                format!("{foreign} temporary limits were set under another fleet secret; clear and set them again")
            })
        })
    }

    pub(crate) fn disk_error(&self) -> Option<String> {
        self.store.disk_errors.lock().values().next().cloned()
    }
}

/// Whether the rules find a table's rows whatever the case of their keys.
pub(crate) fn ignores_case(rules: &Rules, table: &str) -> bool {
    rules.row_digest(table, b"A") == rules.row_digest(table, b"a")
}

/// A log that is locked is being changed, and so caught up with, by another thread.
fn follow<C: Contents>(log: &Mutex<Replica<C>>, head: Option<&LogHead>) -> Result<(), LiveError> {
    log.try_lock().map_or(Ok(()), |mut log| log.follow(head.copied()))
}
