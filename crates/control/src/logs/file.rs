//! A node's copy of one log in its data directory.
//!
//! The file is a heading line and then frames, each a length, a CRC-32 and a [`Frame`] in postcard.
//! The first frame holds the whole log, and each later one what was appended.

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sluicegate_core::Error;
use sluicegate_core::changelog::LogHead;

use crate::disk::{self, Disk, if_present};
use crate::history::digest;

pub(super) const HEADING: &[u8] = b"sluicegate-changes 1\n";
const EXTENSION: &str = "changes";

/// Entries that took a log from one head to another.
#[derive(Serialize, Deserialize)]
pub(super) struct Frame<'a> {
    pub(super) name: Cow<'a, str>,
    /// `None` if the entries are the whole log.
    pub(super) after: Option<LogHead>,
    pub(super) head: LogHead,
    pub(super) entries: Cow<'a, [Vec<u8>]>,
}

/// A log as it was read from its file.
pub(super) struct SavedLog {
    pub(super) path: PathBuf,
    pub(super) log: Frame<'static>,
    /// Whether the file ends in half a frame, so that nothing can be appended to it.
    pub(super) is_torn: bool,
}

pub(super) fn save(disk: &Disk, frame: &Frame<'_>) -> Result<(), Error> {
    // A digest, since some file systems do not tell `Plans` from `plans`.
    let path = disk.directory.join(format!("{}.{}.{EXTENSION}", disk.stem, digest(&frame.name)));
    let body = postcard::to_stdvec(frame).expect("a frame is plain data");
    let (length, checksum) =
        ((body.len() as u64).to_le_bytes(), crc32fast::hash(&body).to_le_bytes());
    match frame.after {
        None => disk::replace(&path, &[HEADING, &length, &checksum, &body]),
        Some(_) if !path.is_file() => Err(Error::io(path)(std::io::ErrorKind::NotFound.into())),
        Some(_) => disk::append(&path, &[&length[..], &checksum, &body].concat()),
    }
}

/// Every log that is saved for this store.
pub(super) fn load_all(disk: &Disk) -> Result<Vec<SavedLog>, Error> {
    let files = if_present(fs::read_dir(&disk.directory)).map_err(Error::io(&disk.directory))?;
    let is_log = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        matches!(name.split('.').collect::<Vec<_>>()[..], [stem, _, EXTENSION] if stem == disk.stem)
    };
    let paths = files.into_iter().flatten().flatten().map(|file| file.path());
    paths.filter(is_log).map(|path| load(&path)).collect()
}

fn load(path: &Path) -> Result<SavedLog, Error> {
    decode(path, &fs::read(path).map_err(Error::io(path))?)
}

pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<SavedLog, Error> {
    let damaged = |cause: &str| Error::Damaged { path: path.to_owned(), cause: cause.to_owned() };
    let rest = bytes.strip_prefix(HEADING);
    let mut rest = rest.ok_or_else(|| damaged("it is not a log of this version"))?;
    let mut log: Option<Frame<'static>> = None;
    while let Some((body, checksum, after)) = split_frame(rest) {
        let frame = (crc32fast::hash(body) == checksum).then(|| postcard::from_bytes(body).ok());
        match (frame.flatten(), &mut log) {
            (Some(frame), None) => log = Some(frame),
            // Two processes that share a directory both append each change.
            (Some(frame), Some(log)) if frame.after != Some(log.head) => {}
            (Some(frame), Some(log)) => {
                log.head = frame.head;
                log.entries.to_mut().extend(frame.entries.into_owned());
            }
            // A power cut leaves the last frame short, or full of zeros.
            (None, _) if after.iter().all(|&byte| byte == 0) => break,
            (None, _) => return Err(damaged("its checksum is wrong")),
        }
        rest = after;
    }
    let log = log.ok_or_else(|| damaged("its checksum or its length is wrong"))?;
    Ok(SavedLog { path: path.to_owned(), log, is_torn: !rest.is_empty() })
}

/// A frame's body and checksum, and the bytes after it.
fn split_frame(bytes: &[u8]) -> Option<(&[u8], u32, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    Some((body, u32::from_le_bytes(*checksum), rest))
}
