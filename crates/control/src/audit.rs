//! The audit log: who changed what, as JSON Lines in the data directory.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use sluicegate_core::Error;
use sluicegate_core::rules::Rules;

use crate::disk::{self, if_present};
use crate::report::AuditEntry;

/// Lines of format 1 name no node, and hold keys in clear.
const FORMAT: u32 = 2;
/// A file of this size becomes `audit.log.1`, in place of the one before.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// The lock keeps two threads from both starting a new file.
pub(crate) struct AuditFile(Mutex<PathBuf>);

impl AuditFile {
    pub(crate) fn new(directory: &Path) -> Self {
        Self(Mutex::new(directory.join("audit.log")))
    }

    pub(crate) fn write(&self, entries: impl Iterator<Item = AuditEntry>) -> Result<(), Error> {
        let line = |entry| {
            let mut line = json!(entry);
            line["format"] = FORMAT.into();
            format!("{line}\n")
        };
        let (lines, path) = (entries.map(line).collect::<String>(), self.0.lock());
        if lines.is_empty() {
            return Ok(());
        }
        if fs::metadata(&*path).is_ok_and(|file| file.len() >= FILE_BYTES_MAX) {
            fs::rename(&*path, path.with_extension("log.1")).map_err(Error::io(&*path))?;
        }
        disk::append(&path, lines.as_bytes())
    }

    /// Rewrites the files that start in format 1, with the values that `rules` hold secret concealed.
    /// Their entries go to `keep` first, as made on `node`.
    pub(crate) fn upgrade(
        &self,
        rules: &Rules,
        node: &str,
        keep: impl Fn(Vec<AuditEntry>),
    ) -> Result<(), Error> {
        let current = self.0.lock();
        for path in [current.with_extension("log.1"), current.clone()] {
            let mut lines = read_if_old(&path).map_err(Error::io(&path))?;
            let old = lines.iter_mut().filter(|line| line["format"] == 1);
            let entries: Vec<_> = old.filter_map(|line| upgrade(line, rules, node)).collect();
            if !lines.is_empty() {
                keep(entries);
                let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
                disk::replace(&path, &[text.as_bytes()])?;
            }
        }
        Ok(())
    }
}

/// The lines of a file that starts in format 1; none of any other.
fn read_if_old(path: &Path) -> std::io::Result<Vec<Value>> {
    let mut lines = Vec::new();
    let Some(file) = if_present(fs::File::open(path))? else { return Ok(lines) };
    for line in BufReader::new(file).split(b'\n') {
        // Half a line, left by a crash, cannot be searched for secrets and is left out.
        let Ok(line @ Value::Object(_)) = serde_json::from_slice(&line?) else { continue };
        if lines.is_empty() && line["format"] != 1 {
            break;
        }
        lines.push(line);
    }
    Ok(lines)
}

fn upgrade(line: &mut Value, rules: &Rules, node: &str) -> Option<AuditEntry> {
    (line["format"], line["node"]) = (FORMAT.into(), node.into());
    let attributes = line.pointer_mut("/details/attributes").and_then(Value::as_object_mut);
    for (name, value) in attributes.into_iter().flatten() {
        *value = rules.show_value(name, value.as_str().unwrap_or_default()).into();
    }
    AuditEntry::deserialize(&*line).ok()
}
