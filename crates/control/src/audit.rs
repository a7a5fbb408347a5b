//! Who changed what, as JSON Lines in the data directory and as events in the log.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};

use sluicegate_core::{Error, Timestamp};

/// A file of this size becomes `audit.log.1`, in place of the one before.
const FILE_BYTES_MAX: u64 = 16 << 20;

pub(super) fn record(
    directory: Option<&Path>,
    now: Timestamp,
    by: &str,
    action: &str,
    details: &Value,
) -> Result<(), Error> {
    tracing::info!(target: "sluicegate::audit", ?by, %details, "{action}");
    let Some(directory) = directory else { return Ok(()) };
    let entry = json!({ "format": 1, "at": jiff::Timestamp::from(now), "by": by, "action": action, "details": details });
    let path = directory.join("audit.log");
    fs::create_dir_all(directory)
        .and_then(|()| append(&path, &format!("{entry}\n")))
        .map_err(Error::io(path))
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() >= FILE_BYTES_MAX) {
        fs::rename(path, path.with_extension("log.1"))?;
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.create(true).append(true).open(path)?;
    file.write_all(line.as_bytes())?;
    file.sync_data()
}
