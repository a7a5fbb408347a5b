//! The records that wait for a store that is down, kept in the data directory.

use std::fs;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sluicegate_core::Error;

use crate::disk::{self, if_present};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File<R> {
    format: u32,
    records: R,
}

/// The file is there only while something waits.
pub(super) struct Outbox<R> {
    path: Option<PathBuf>,
    /// The oldest first.
    records: Vec<R>,
    is_saved: bool,
    has_file: bool,
}

impl<R: Serialize + DeserializeOwned> Outbox<R> {
    pub(super) fn open(path: Option<PathBuf>) -> Result<Self, Error> {
        let records = path.clone().map(read).transpose()?.unwrap_or_default();
        Ok(Self { path, is_saved: true, has_file: !records.is_empty(), records })
    }

    pub(super) fn records(&self) -> &[R] {
        &self.records
    }

    pub(super) fn change(&mut self, change: impl FnOnce(&mut Vec<R>)) {
        change(&mut self.records);
        self.is_saved = false;
    }

    pub(super) fn save(&mut self) -> Result<(), Error> {
        let Some(path) = self.path.as_ref().filter(|_| !self.is_saved) else { return Ok(()) };
        if !self.records.is_empty() {
            let file = serde_json::to_vec(&File { format: FORMAT, records: &self.records });
            disk::replace(path, &[&file.expect("a record is plain data")])?;
        } else if self.has_file {
            if_present(fs::remove_file(path)).map_err(Error::io(path))?;
        }
        (self.is_saved, self.has_file) = (true, !self.records.is_empty());
        Ok(())
    }
}

fn read<R: DeserializeOwned>(path: PathBuf) -> Result<Vec<R>, Error> {
    let Some(bytes) = if_present(fs::read(&path)).map_err(Error::io(&path))? else {
        return Ok(Vec::new());
    };
    match serde_json::from_slice(&bytes) {
        Ok(File { format: FORMAT, records }) => Ok(records),
        _ => Err(Error::Damaged {
            path,
            cause: "it is not a list of changes of this version".into(),
        }),
    }
}
