//! The log of one table.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};
use sluicegate_core::table::Table;
use sluicegate_core::{Digest, FleetSecret};

use super::replica::Contents;

/// Tells the fleet secret that made some digests from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SecretTag(u32);

impl SecretTag {
    pub(crate) fn of(secret: &FleetSecret) -> Self {
        Self(secret.fingerprint().0 as u32)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RowChange {
    /// Says what keys the table's digests.
    Secret(SecretTag),
    Set(Digest, String),
    Remove(Digest),
    /// Says that some key was digested with its capitals, so that `ignore_case` would lose its row.
    Capitals,
}

pub(crate) struct Rows {
    /// The one that checks read.
    pub(crate) table: Arc<Table<Arc<str>>>,
    pub(crate) secret: SecretTag,
    pub(crate) has_capitals: bool,
}

impl Contents for Rows {
    type Record = RowChange;

    fn apply(&mut self, records: Vec<RowChange>) {
        for record in records {
            match record {
                RowChange::Secret(secret) => self.secret = secret,
                RowChange::Set(key, value) => _ = self.table.set(key, value.into()),
                RowChange::Remove(key) => _ = self.table.remove(key),
                RowChange::Capitals => self.has_capitals = true,
            }
        }
    }

    fn replace(&mut self, records: Vec<RowChange>) {
        self.has_capitals = false;
        // A million rows name a few plans, so equal values share their text.
        let (mut rows, mut values) =
            (HashMap::with_capacity(records.len()), HashSet::<Arc<str>>::new());
        for record in records {
            match record {
                RowChange::Secret(secret) => self.secret = secret,
                RowChange::Set(key, value) => {
                    let shared = values.get(value.as_str()).cloned().unwrap_or_else(|| {
                        let new = Arc::<str>::from(value);
                        values.insert(Arc::clone(&new));
                        new
                    });
                    rows.insert(key, shared);
                }
                RowChange::Remove(key) => _ = rows.remove(&key),
                RowChange::Capitals => self.has_capitals = true,
            }
        }
        self.table.replace(rows);
    }

    fn snapshot(&self) -> Vec<RowChange> {
        let rows = self.table.rows().into_iter();
        let rows = rows.map(|(key, value)| RowChange::Set(key, value.as_ref().to_owned()));
        let capitals = self.has_capitals.then_some(RowChange::Capitals);
        [RowChange::Secret(self.secret)].into_iter().chain(capitals).chain(rows).collect()
    }

    fn size(&self) -> usize {
        self.table.len()
    }
}
