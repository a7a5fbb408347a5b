//! `--denial-log`: the denial log as a file of JSON Lines.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use sluicegate::Limiter;
use sluicegate::denials::Denial;

/// So a flood from one key makes two lines a second, besides those with ids.
const WRITE_EVERY: Duration = Duration::from_millis(500);
/// A file of this size replaces `FILE.1`, and a new one is begun.
const FILE_BYTES_MAX: u64 = 256 << 20;
const FORMAT_VERSION: u8 = 1;

#[derive(Serialize)]
struct Line<'a> {
    format: u8,
    #[serde(flatten)]
    denial: &'a Denial,
}

/// A thread that appends new denials to a file.
pub struct DenialFile {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl DenialFile {
    pub fn start(path: PathBuf, limiter: Limiter) -> Result<Self> {
        open(&path).with_context(|| format!("--denial-log {}", path.display()))?;
        let (started, (stop, stopped)) = (jiff::Timestamp::from(limiter.now()), mpsc::channel());
        let write = move || {
            let (mut is_running, mut is_failing) = (true, false);
            while is_running {
                is_running = stopped.recv_timeout(WRITE_EVERY) == Err(RecvTimeoutError::Timeout);
                let mut new = limiter.denials().take_new();
                // Other nodes tell a new server all that they remember, which an earlier run has written.
                new.retain(|denial| denial.time >= started);
                if !new.is_empty() {
                    let failure = append(&path, &new, FILE_BYTES_MAX).err();
                    if let Some(cause) = failure.as_ref().filter(|_| !is_failing) {
                        tracing::error!("cannot write denials to {}: {cause}", path.display());
                    }
                    is_failing = failure.is_some();
                }
            }
        };
        let thread = std::thread::Builder::new().name("sluicegate-denials".into()).spawn(write)?;
        Ok(Self { stop, thread })
    }

    /// Writes what is left.
    pub fn close(self) {
        drop(self.stop);
        // A panic in the thread has been printed already.
        _ = self.thread.join();
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o640).open(path)
}

/// The file is opened each time, so that another program may move it away.
fn append(path: &Path, denials: &[Denial], bytes_max: u64) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.len() >= bytes_max) {
        fs::rename(path, path.with_added_extension("1"))?;
    }
    let mut lines = Vec::new();
    for denial in denials {
        serde_json::to_writer(&mut lines, &Line { format: FORMAT_VERSION, denial })?;
        lines.push(b'\n');
    }
    open(path)?.write_all(&lines)
}

#[cfg(test)]
mod tests {
    use sluicegate::Rules;

    use super::*;

    #[test]
    fn a_full_file_replaces_the_one_before_it() {
        let limiter =
            Limiter::new(Rules::parse("rules: [{name: r, per: [user], limit: 0/s}]").unwrap());
        let directory = tempfile::tempdir().unwrap();
        for user in ["first", "second", "third"] {
            _ = limiter.check(&[("user", user)]);
            append(&directory.path().join("denials.jsonl"), &limiter.denials().take_new(), 1)
                .unwrap();
        }
        let keys = ["denials.jsonl.1", "denials.jsonl"].map(|name| {
            let line = fs::read(directory.path().join(name)).unwrap();
            serde_json::from_slice::<Denial>(&line).unwrap().key.unwrap()
        });
        assert_eq!(keys, ["second", "third"]);
    }
}
