//! Follows a file by its name, so that edits, renames and swapped links all look alike.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::{Loaded, Reading};
use sluicegate_core::Error;
use sluicegate_core::rules::Rules;

/// Half of a file can be valid rules, so a changed one is read only once it has been left alone.
const SETTLE: Duration = Duration::from_millis(200);
/// A change can leave the size and a coarse time as they were, so the file is read this often anyway.
const REREAD: Duration = Duration::from_secs(2);

/// What can be told about a file without reading it.
#[derive(PartialEq, Eq)]
struct Stamp {
    target: PathBuf,
    length: u64,
    modified: Option<SystemTime>,
    created: Option<SystemTime>,
}

pub(crate) struct Watcher {
    path: PathBuf,
    stamp: Option<Stamp>,
    /// `None` for a pipe, which can be read only once.
    next_read: Option<Instant>,
    text: Option<String>,
}

impl Watcher {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, stamp: None, next_read: None, text: None }
    }

    fn stamp(&self) -> Option<Stamp> {
        let target = fs::canonicalize(&self.path).ok()?;
        let file = fs::metadata(&target).ok()?;
        Some(Stamp {
            target,
            length: file.len(),
            modified: file.modified().ok(),
            created: file.created().ok(),
        })
    }

    pub(super) fn poll(&mut self) -> Option<Reading> {
        let (next_read, stamp) = (self.next_read?, self.stamp());
        if stamp != self.stamp {
            (self.stamp, self.next_read) = (stamp, Some(Instant::now() + SETTLE));
            return None;
        } else if Instant::now() < next_read {
            return None;
        }
        let reading = self.read();
        if self.stamp == stamp {
            return reading;
        }
        // It was written to while it was read.
        (self.text, self.next_read) = (None, Some(Instant::now() + SETTLE));
        None
    }

    /// `None` if the text is as it was.
    pub(super) fn read(&mut self) -> Option<Reading> {
        let is_pipe = fs::metadata(&self.path).is_ok_and(|file| !file.is_file() && !file.is_dir());
        let text = self.read_text();
        (self.stamp, self.next_read) = (self.stamp(), (!is_pipe).then(|| Instant::now() + REREAD));
        match (text, self.text.take()) {
            (Err(cause), _) => Some(Err(Error::Io { path: self.path.clone(), cause })),
            (Ok(text), before) => {
                let text = self.text.insert(text);
                (before.as_ref() != Some(text)).then(|| match Rules::parse(text) {
                    Ok(rules) => Ok(Loaded { rules, omissions: Vec::new() }),
                    Err(cause) => Err(Error::RulesFile { path: self.path.clone(), cause }),
                })
            }
        }
    }

    fn read_text(&self) -> io::Result<String> {
        // One byte more than the rules allow lets them name their limit.
        let mut text = String::new();
        File::open(&self.path)?.take(Rules::TEXT_BYTES_MAX as u64 + 1).read_to_string(&mut text)?;
        Ok(text)
    }
}
