//! Follows a file by its name, so that edits, renames and swapped links all look alike.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::{Loaded, Reading};
use sluicegate_core::Error;
use sluicegate_core::rules::Rules;

/// Half of a file can be valid rules, so a changed one is read only once it has been left alone.
const SETTLE: Duration = Duration::from_millis(200);
/// The same for a change that takes something out, which is how a file looks while its writer pauses.
const SETTLE_SHORTER: Duration = Duration::from_secs(3);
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
    /// Of the last good rules.
    extent: Extent,
    /// Valid rules that are less than the last good ones, and so wait for [`SETTLE_SHORTER`].
    held_back: Option<(Loaded, Instant)>,
}

/// How much a rules file says.
#[derive(Default)]
struct Extent {
    rules: HashSet<String>,
    /// Those that are neither blank nor a comment.
    lines: usize,
}

impl Extent {
    fn of(rules: &Rules) -> Self {
        let lines = rules.text().lines().map(str::trim_start);
        Self {
            rules: rules.list().iter().map(|rule| rule.name.clone()).collect(),
            lines: lines.filter(|line| !line.is_empty() && !line.starts_with('#')).count(),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        self.lines >= other.lines && self.rules.is_superset(&other.rules)
    }
}

impl Watcher {
    pub(super) fn new(path: PathBuf) -> Self {
        let extent = Extent::default();
        Self { path, stamp: None, next_read: None, text: None, extent, held_back: None }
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

    /// The rules at start-up.
    pub(super) fn first(&mut self, now: Instant) -> Option<Reading> {
        self.read(now).map(|reading| self.accept(reading))
    }

    pub(super) fn poll(&mut self, now: Instant) -> Option<Reading> {
        let (next_read, stamp) = (self.next_read?, self.stamp());
        if stamp != self.stamp {
            self.stamp = stamp;
            return self.start_over(now);
        }
        if now >= next_read {
            let reading = self.read(now);
            if self.stamp != stamp {
                // The file was written to while it was read.
                return self.start_over(now);
            }
            match reading {
                Some(Ok(loaded)) if !Extent::of(&loaded.rules).covers(&self.extent) => {
                    self.held_back = Some((loaded, now + SETTLE_SHORTER));
                }
                Some(reading) => return Some(self.accept(reading)),
                None => {}
            }
        }
        let (loaded, _) = self.held_back.take_if(|(_, due)| now >= *due)?;
        Some(self.accept(Ok(loaded)))
    }

    fn start_over(&mut self, now: Instant) -> Option<Reading> {
        (self.text, self.held_back, self.next_read) = (None, None, Some(now + SETTLE));
        None
    }

    fn accept(&mut self, reading: Reading) -> Reading {
        self.held_back = None;
        reading.inspect(|loaded| self.extent = Extent::of(&loaded.rules))
    }

    /// `None` if the text is as it was.
    fn read(&mut self, now: Instant) -> Option<Reading> {
        let is_pipe = fs::metadata(&self.path).is_ok_and(|file| !file.is_file() && !file.is_dir());
        let text = self.read_text();
        (self.stamp, self.next_read) = (self.stamp(), (!is_pipe).then(|| now + REREAD));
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

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "rules:\n- name: a\n  limit: 1/s\n";
    const TAILS: [&str; 2] = ["- name: b\n  limit: 1/s\n", "  burst: 5\n"];

    /// Writes each text at its time in ms, and gives the texts that are taken, with their times.
    fn taken(first: &str, writes: &[(u64, &str)]) -> Vec<(u64, String)> {
        let (file, start) = (tempfile::NamedTempFile::new().unwrap(), Instant::now());
        fs::write(&file, first).unwrap();
        let mut watcher = Watcher::new(file.path().to_owned());
        watcher.first(start).unwrap().unwrap();
        let tick = |at: u64| {
            for (_, text) in writes.iter().filter(|(time, _)| *time == at) {
                fs::write(&file, text).unwrap();
            }
            let loaded = watcher.poll(start + Duration::from_millis(at))?.unwrap();
            Some((at, loaded.rules.text().to_owned()))
        };
        (0..10_000).step_by(50).filter_map(tick).collect()
    }

    #[test]
    fn half_a_file_is_not_taken_while_its_writer_pauses() {
        for tail in TAILS {
            let (old, new) = (format!("{HEAD}{tail}"), format!("{HEAD}{tail}# new\n"));
            assert_eq!(taken(&old, &[(100, HEAD), (3000, &new)]), [(3200, new)]);
        }
    }

    #[test]
    fn an_edit_that_takes_something_out_is_taken_later() {
        for tail in TAILS {
            assert_eq!(taken(&format!("{HEAD}{tail}"), &[(100, HEAD)]), [(3300, HEAD.to_owned())]);
        }
    }
}
