//! Reading and changing a table.

use std::sync::Arc;

use serde_json::json;
use sluicegate_core::Digest;

use crate::csv;
use crate::logs::{RowChange, ignores_case};
use crate::node::Node;
use crate::plane::Plane;
use crate::report::{Change, LiveError};

const NAME_BYTES_MAX: usize = 200;

/// A value for each of many keys, such as each merchant's plan, which rules read as an attribute.
///
/// Every node holds the whole table, under digests of the keys, so a lookup needs no store.
#[derive(Clone)]
pub struct Table {
    plane: Arc<Plane>,
    name: String,
}

impl Table {
    /// The size of the largest file that [`load`](Self::load) takes.
    pub const CSV_BYTES_MAX: usize = csv::BYTES_MAX;

    pub(crate) fn new(plane: &Arc<Plane>, name: &str) -> Result<Self, LiveError> {
        if name.trim().is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control)
        {
            return Err(LiveError::BadRequest(format!(
                "a table's name is 1 to {NAME_BYTES_MAX} bytes without control characters"
            )));
        }
        Ok(Self { plane: Arc::clone(plane), name: name.to_owned() })
    }

    /// A key's value, as this node has it.
    pub fn get(&self, key: &str) -> Result<String, LiveError> {
        let value = self.plane.logs.tables.table(&self.name).get(self.digest(key));
        value.map(|value| value.as_ref().to_owned()).ok_or_else(|| self.no_row())
    }

    /// Adds or changes one row on every node.
    pub fn set(&self, key: &str, value: &str, by: &str) -> Result<Change, LiveError> {
        self.plane.with_node(Node::receive);
        let rules = self.plane.host.rules();
        csv::check_row(key, value, &rules.table_values(&self.name))
            .map_err(LiveError::BadRequest)?;
        let keeps_capitals = has_capitals(key) && !ignores_case(&rules, &self.name);
        let digest = self.digest(key);
        self.plane.logs.change_row(&self.name, |rows| {
            if rows.table.len() >= csv::ROWS_MAX && rows.table.get(digest).is_none() {
                return Err(LiveError::BadRequest(format!(
                    "a table has at most {} rows",
                    csv::ROWS_MAX
                )));
            }
            let capitals = (keeps_capitals && !rows.has_capitals).then_some(RowChange::Capitals);
            Ok(capitals.into_iter().chain([RowChange::Set(digest, value.to_owned())]).collect())
        })?;
        let details = json!({ "table": self.name, "key": self.shown(key), "value": value });
        Ok(self.conclude(by, "set-row", &details))
    }

    /// Removes one row on every node.
    pub fn remove(&self, key: &str, by: &str) -> Result<Change, LiveError> {
        self.plane.with_node(Node::receive);
        let digest = self.digest(key);
        self.plane.logs.change_row(&self.name, |rows| {
            rows.table
                .get(digest)
                .map(|_| vec![RowChange::Remove(digest)])
                .ok_or_else(|| self.no_row())
        })?;
        Ok(self.conclude(by, "remove-row", &json!({ "table": self.name, "key": self.shown(key) })))
    }

    /// Replaces all rows on every node, whole or not at all. `csv` has a header, and then a key and a
    /// value in each row.
    pub fn load(&self, csv: &[u8], by: &str) -> Result<Change, LiveError> {
        self.plane.with_node(Node::receive);
        let rules = self.plane.host.rules();
        let (names, known) = (rules.table_columns(&self.name), rules.table_values(&self.name));
        let mut has_any_capitals = false;
        let rows = csv::read(csv, names, &known, |key| {
            has_any_capitals |= has_capitals(key);
            rules.row_digest(&self.name, key.as_bytes())
        });
        let rows = rows.map_err(LiveError::BadRequest)?;
        let count = rows.len() as u64;
        let keeps_capitals = has_any_capitals && !ignores_case(&rules, &self.name);
        let rows = rows.into_iter().map(|(key, value)| RowChange::Set(key, value));
        self.plane
            .logs
            .replace_rows(&self.name, rows.chain(keeps_capitals.then_some(RowChange::Capitals)))?;
        let mut change =
            self.conclude(by, "load-table", &json!({ "table": self.name, "rows": count }));
        change
            .warnings
            .extend((count == 0).then(|| "the file has no rows, so the table is empty".to_owned()));
        Ok(Change { rows: Some(count), ..change })
    }

    fn digest(&self, key: &str) -> Digest {
        self.plane.host.rules().row_digest(&self.name, key.as_bytes())
    }

    /// A key as the attribute that the table is read by shows it; as a secret, if there is none.
    fn shown(&self, key: &str) -> String {
        self.plane.host.rules().show_row_key(&self.name, key.as_bytes())
    }

    fn no_row(&self) -> LiveError {
        LiveError::NotFound(format!("table {:?} has no row for this key", self.name))
    }

    fn conclude(&self, by: &str, action: &str, details: &serde_json::Value) -> Change {
        let mut change = self.plane.conclude_logged(by, action, details);
        if !self.plane.host.rules().table_names().contains(&self.name.as_str()) {
            change
                .warnings
                .push(format!("no rule on this node reads the table {:?} yet", self.name));
        }
        change
    }
}

fn has_capitals(key: &str) -> bool {
    key.contains(char::is_uppercase)
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({:?})", self.name)
    }
}
