//! The journal file, format version 1: the fleet's last size, and the usage that waits for the store.
//!
//! ```text
//! file = "sluicegate journal" version:u32 crc32(body):u32 body
//! ```
//!
//! The body is in postcard's encoding, and names each bucket by a sealed key. The file is replaced whole.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sluicegate_core::Now;
use sluicegate_core::fleet::{Fleet, SavedUsage};
use sluicegate_stores::Backend;

use crate::Error;

const MAGIC: &[u8] = b"sluicegate journal";
const VERSION: u32 = 1;

pub(super) struct JournalFile {
    directory: PathBuf,
    fleet: Arc<Fleet>,
    backend: Arc<dyn Backend>,
    /// What the file holds, unless some of that could not be sealed yet.
    saved: Option<(u64, u32, i64)>,
    is_failing: bool,
}

fn framed(body: &[u8]) -> Vec<u8> {
    [MAGIC, &VERSION.to_le_bytes(), &crc32fast::hash(body).to_le_bytes(), body].concat()
}

fn decode(file: &[u8]) -> Result<(u32, Vec<SavedUsage>), String> {
    let versioned = file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (&version, rest) = versioned.ok_or("it is not a sluicegate journal")?;
    match u32::from_le_bytes(version) {
        VERSION => {
            let sound = rest
                .split_first_chunk()
                .filter(|(sum, body)| crc32fast::hash(body).to_le_bytes() == **sum);
            sound
                .and_then(|(_, body)| postcard::from_bytes(body).ok())
                .ok_or_else(|| "it is damaged".to_owned())
        }
        other => Err(format!(
            "it has format version {other}, and this sluicegate reads version {VERSION}"
        )),
    }
}

impl JournalFile {
    pub(super) fn open(
        directory: &Path,
        fleet: &Arc<Fleet>,
        backend: &Arc<dyn Backend>,
        now: Now,
    ) -> Result<Self, Error> {
        let path = directory.join("journal");
        match std::fs::read(&path) {
            Ok(file) => {
                let (fleet_size, usage) =
                    decode(&file).map_err(|cause| Error::Damaged { path, cause })?;
                fleet.restore(fleet_size, usage, now);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(Error::Io { path, cause }),
        }
        let (fleet, backend) = (Arc::clone(fleet), Arc::clone(backend));
        Ok(Self { directory: directory.to_owned(), fleet, backend, saved: None, is_failing: false })
    }

    /// Replaces the file if there is news. The first failure in a row is logged.
    pub(super) fn save(&mut self, now: Now) -> Result<(), Error> {
        let version = self.fleet.saved_version(now);
        if self.saved == Some(version) {
            return Ok(());
        }
        let is_whole = self.backend.sealing().is_some();
        let saved = self.fleet.save(|bucket| self.backend.seal(bucket), now);
        let (path, body) = (
            self.directory.join("journal"),
            postcard::to_stdvec(&saved).expect("it is plain data"),
        );
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
            file.write_all(&framed(&body))?;
            file.as_file().sync_data()?;
            file.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        let written = write().map_err(Error::io(&path));
        self.saved = (written.is_ok() && is_whole).then_some(version);
        if let (false, Err(error)) =
            (std::mem::replace(&mut self.is_failing, written.is_err()), &written)
        {
            tracing::error!(%error, "the usage that waits for the store cannot be saved; checks go on");
        }
        written
    }
}

/// Reads any bytes as a journal file, and as the body of one, for the fuzzer.
#[cfg(fuzzing)]
pub fn fuzz_journal_file(bytes: &[u8], fleet: &Fleet) {
    for (fleet_size, usage) in [bytes, &framed(bytes)].into_iter().flat_map(decode) {
        fleet.restore(fleet_size, usage, Now::default());
    }
}
