//! A node's copy of the control document and of its last good rules.
//!
//! The file is one line, `sluicegate-control FORMAT CRC32`, and then JSON. It is replaced whole.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::control::{Control, Switch};
use sluicegate_core::Error;

const HEADING: &str = "sluicegate-control 1";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Saved<'a> {
    pub(super) control: Cow<'a, Control>,
    pub(super) unsent_switch: Option<Switch>,
    /// The last good rules: their source and their text.
    pub(super) rules: Option<(Cow<'a, str>, Cow<'a, str>)>,
}

pub(super) struct Disk {
    directory: PathBuf,
    path: PathBuf,
}

impl Disk {
    /// Each shared store has its own file, so that one's state never reaches another.
    pub(super) fn new(directory: &Path, store: Option<&str>) -> Self {
        let name = store.map_or("control.state".to_owned(), |store| {
            format!("control-{}.state", super::digest(store))
        });
        Self { directory: directory.to_owned(), path: directory.join(name) }
    }

    pub(super) fn load(&self) -> Result<Saved<'static>, Error> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let bytes = match fs::read(&self.path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                return Ok(Saved::default());
            }
            read => read.map_err(Error::io(&self.path))?,
        };
        let damaged = |cause: String| Error::Damaged { path: self.path.clone(), cause };
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let (first_line, body) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if !first_line.starts_with(format!("{HEADING} ").as_bytes()) {
            Err(damaged("it is not a control file of this version".to_owned()))
        } else if first_line != heading(body).as_bytes() {
            Err(damaged("its checksum is wrong".to_owned()))
        } else {
            serde_json::from_slice(body).map_err(|error| damaged(error.to_string()))
        }
    }

    pub(super) fn save(&self, saved: &Saved<'_>) -> Result<(), Error> {
        let write = || {
            let body = serde_json::to_vec(saved)?;
            fs::create_dir_all(&self.directory)?;
            let mut file =
                tempfile::Builder::new().prefix(".control").tempfile_in(&self.directory)?;
            writeln!(file, "{}", heading(&body))?;
            file.write_all(&body)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            if cfg!(unix) { File::open(&self.directory)?.sync_all() } else { Ok(()) }
        };
        write().map_err(Error::io(&self.path))
    }
}

fn heading(body: &[u8]) -> String {
    format!("{HEADING} {:08x}", crc32fast::hash(body))
}
