//! The `attributes` block: where an attribute comes from, how it is spelled, and whether it is secret.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::canonical::Form;
use super::matching::{Attribute, Request};
use super::table::Table;
use crate::FleetSecret;

/// Where an HTTP request carries an attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The header with this name, in any letter case.
    Header(String),
    /// The query parameter with this name.
    Query(String),
    /// The cookie with this name.
    Cookie(String),
    /// This segment of the canonical path, counted from 1.
    PathSegment(usize),
}

/// What the block says of one attribute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Declaration {
    pub source: Option<Source>,
    pub table: Option<FromTable>,
    pub secret: Option<bool>,
    pub ignore_case: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FromTable {
    pub name: String,
    pub by: String,
    pub default: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Declarations(pub BTreeMap<String, Declaration>);

impl Declarations {
    pub fn get(&self, name: &[u8]) -> Option<&Declaration> {
        self.0.get(str::from_utf8(name).ok()?)
    }

    pub fn form(&self, name: &[u8]) -> Form {
        let form = Form::of(name);
        if self.get(name).is_some_and(|found| found.ignore_case) { form.lower_case() } else { form }
    }

    /// Each attribute that comes from a table.
    pub fn tables(&self) -> impl Iterator<Item = (&str, &FromTable)> {
        self.0.iter().filter_map(|(name, found)| Some((name.as_str(), found.table.as_ref()?)))
    }
}

/// Gives a request an attribute from a table.
#[derive(Clone, Debug)]
pub(super) struct TableLookup {
    pub attribute: Attribute,
    pub by: Attribute,
    pub from: FromTable,
    pub rows: Arc<Table<Arc<str>>>,
}

impl TableLookup {
    /// Whatever the caller sent for the attribute is dropped, even where the table has no row.
    #[inline]
    pub fn apply(&self, request: &mut Request<'_>, secret: &FleetSecret) {
        request.remove(self.attribute);
        let key = request
            .value(self.by.id)
            .filter(|_| !self.rows.is_empty())
            .map(|value| secret.digest(value));
        let mut add = |value: &str| request.add_copy(self.attribute, value.as_bytes());
        let found = key.and_then(|key| self.rows.read(key, |value| add(value)));
        if let (None, Some(default)) = (found, &self.from.default) {
            add(default);
        }
    }
}
