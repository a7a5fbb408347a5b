//! Keeping in a data directory what a node has counted: the buckets in its memory and, on a shared
//! store, the fleet's size and the usage that waits for the store.

mod journal;
mod usage;

use std::path::Path;
use std::sync::Arc;

use sluicegate_core::Now;
use sluicegate_core::fleet::Fleet;
use sluicegate_core::memory::Memory;
use sluicegate_stores::Backend;

use self::journal::JournalFile;
#[cfg(fuzzing)]
pub use self::journal::fuzz_journal_file;
pub(crate) use self::usage::SAVE_EVERY;
use self::usage::Saver;
#[cfg(fuzzing)]
pub use self::usage::fuzz_usage_file;
use crate::Error;

/// The most nodes of one store that can share a data directory.
const NODES_MAX: u32 = 1024;

/// One node's part of a data directory, which it holds locked.
pub(crate) struct DataDirectory {
    usage: Saver,
    journal: Option<JournalFile>,
    opened: Now,
}

impl DataDirectory {
    /// Opens the directory for a node on the memory store or, given its address, on a shared `store`.
    /// Nodes on shared stores may use one directory: each takes the first folder that no other holds.
    pub(crate) fn open(
        directory: &Path,
        store: Option<&str>,
        max_keys: usize,
        opened: Now,
    ) -> Result<Self, Error> {
        let open = |directory: &Path| Saver::open(directory, max_keys, opened.wall);
        let Some(store) = store.map(|address| crc32fast::hash(address.as_bytes())) else {
            return Ok(Self { usage: open(directory)?, journal: None, opened });
        };
        let mut folders =
            (1..=NODES_MAX).map(|node| open(&directory.join(format!("node-{store:08x}-{node}"))));
        let free = folders.find(|saver| !matches!(saver, Err(Error::Locked(_))));
        Ok(Self {
            usage: free.unwrap_or(Err(Error::Locked(directory.into())))?,
            journal: None,
            opened,
        })
    }

    /// The buckets that it held.
    pub(crate) fn memory(&self) -> Arc<Memory> {
        self.usage.memory()
    }

    /// Gives `fleet` what an earlier run left for its store, and keeps that from now on.
    pub(crate) fn keep(
        &mut self,
        fleet: &Arc<Fleet>,
        backend: &Arc<dyn Backend>,
    ) -> Result<(), Error> {
        self.journal =
            Some(JournalFile::open(self.usage.directory(), fleet, backend, self.opened)?);
        Ok(())
    }

    /// Saves what has changed. A failure is logged and counted, and made good by a later save.
    pub(crate) fn save(&mut self, now: Now) {
        _ = self.usage.save(now.wall, false);
        _ = self.journal.as_mut().map(|journal| journal.save(now));
    }

    /// Saves everything, at a clean stop.
    pub(crate) fn save_all(&mut self, now: Now) -> Result<(), Error> {
        let journal = self.journal.as_mut().map_or(Ok(()), |journal| journal.save(now));
        self.usage.save(now.wall, true).and(journal)
    }
}
