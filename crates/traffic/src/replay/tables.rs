//! The tables that rules read attributes from, given as files.

use sluicegate::{Limiter, Rules};

use crate::Error;
use crate::text::quoted;

/// The rows of a table that rules read, such as each merchant's plan.
#[derive(Clone)]
pub struct TableFile {
    name: String,
    csv: Vec<u8>,
}

impl TableFile {
    /// `csv` has a header, and then a key and a value in each row.
    pub fn new(name: impl Into<String>, csv: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), csv: csv.into() }
    }
}

/// Refuses a table that would go unused, and returns a warning for each that is read but not given.
pub(super) fn check<'r>(
    tables: &[TableFile],
    rules: impl IntoIterator<Item = &'r Rules>,
) -> Result<Vec<String>, Error> {
    let mut missing: Vec<&str> = rules.into_iter().flat_map(Rules::table_names).collect();
    missing.sort_unstable();
    missing.dedup();
    for TableFile { name, .. } in tables {
        let Some(at) = missing.iter().position(|read| read == name) else {
            let is_repeated = tables.iter().filter(|table| table.name == *name).count() > 1;
            let cause = if is_repeated { "is given twice" } else { "is read by no rule" };
            return Err(Error::Unusable(format!("the table {} {cause}", quoted(name.as_bytes()))));
        };
        missing.remove(at);
    }
    let warning = |name: &str| {
        format!("the table {} is empty; pass --table NAME=FILE", quoted(name.as_bytes()))
    };
    Ok(missing.into_iter().map(warning).collect())
}

pub(super) fn load(tables: &[TableFile], limiter: &Limiter) -> Result<(), Error> {
    for TableFile { name, csv } in tables {
        limiter.live().table(name).and_then(|table| table.load(csv, "replay")).map_err(
            |cause| Error::Unusable(format!("the table {}: {cause}", quoted(name.as_bytes()))),
        )?;
    }
    Ok(())
}
