//! A node's copy of the control document and of its last good rules.
//!
//! The file is one line, `sluicegate-control FORMAT CRC32`, and then JSON. It is replaced whole.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sluicegate_core::{Error, FleetSecret, Timestamp};

use crate::control::{Control, FORMAT, Reset, Switch};
use crate::format_1::{self, OldControl, OldLimits};
use crate::history::digest;
use crate::settings::DEFAULT_SET;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) control: Control,
    pub(crate) unsent_switch: Option<UnsentSwitch>,
    /// Each set's last good rules: their source and their text.
    pub(crate) rules: BTreeMap<String, (String, String)>,
    /// The resets of keys that have not been checked here since.
    pub(crate) resets: Vec<Reset>,
    /// By the node's own clock. It is kept current while a switch is on.
    pub(crate) saved_at: Option<Timestamp>,
}

/// A setting that the store has not confirmed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct UnsentSwitch {
    pub(crate) switch: Switch,
    /// Whether its times are the node's own, because the store had not yet told the fleet's.
    pub(crate) is_local_time: bool,
}

/// The file in format 1.
#[derive(Deserialize)]
struct OldSaved {
    control: OldControl,
    unsent_switch: Option<Switch>,
    rules: Option<(String, String)>,
}

impl OldSaved {
    fn upgrade(self, secret: &FleetSecret) -> (Saved, Option<OldLimits>) {
        let (mut control, limits) = self.control.upgrade();
        format_1::conceal_history(&mut control, secret);
        let unsent_switch =
            self.unsent_switch.map(|switch| UnsentSwitch { switch, is_local_time: true });
        let in_default_set = |(source, text): (String, String)| {
            (DEFAULT_SET.to_owned(), (source, format_1::concealed(&text, secret).unwrap_or(text)))
        };
        let rules = self.rules.map(in_default_set).into_iter().collect();
        (Saved { control, unsent_switch, rules, ..Saved::default() }, Some(limits))
    }
}

/// The files of one store in a data directory.
#[derive(Clone)]
pub(crate) struct Disk {
    pub(crate) directory: PathBuf,
    /// What their names start with.
    pub(crate) stem: String,
}

impl Disk {
    /// Each shared store has its own files, so that one's state never reaches another.
    pub(crate) fn new(directory: &Path, store: Option<&str>) -> Self {
        let stem = store.map_or("control".to_owned(), |store| format!("control-{}", digest(store)));
        Self { directory: directory.to_owned(), stem }
    }

    fn path(&self) -> PathBuf {
        self.directory.join(format!("{}.state", self.stem))
    }

    pub(crate) fn load(&self, secret: &FleetSecret) -> Result<(Saved, Option<OldLimits>), Error> {
        let path = self.path();
        let Some(bytes) = if_present(fs::read(&path)).map_err(Error::io(&path))? else {
            return Ok((Saved::default(), None));
        };
        let damaged = |cause: &str| Error::Damaged { path: path.clone(), cause: cause.to_owned() };
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let (first_line, body) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let is_heading = |format: &u32| first_line.starts_with(heading(*format).as_bytes());
        let format = (1..=FORMAT).find(is_heading);
        let format = format.ok_or_else(|| damaged("it is not a control file of this version"))?;
        if first_line != first_line_for(format, body).as_bytes() {
            return Err(damaged("its checksum is wrong"));
        }
        let saved = match format {
            1 => serde_json::from_slice(body).map(|old: OldSaved| old.upgrade(secret)),
            _ => serde_json::from_slice(body).map(|saved| (saved, None)),
        };
        saved.map_err(|error| damaged(&format!("it cannot be read at byte {}", error.column())))
    }

    pub(crate) fn save(&self, saved: &Saved) -> Result<(), Error> {
        let body = serde_json::to_vec(saved).expect("every key is a string");
        replace(&self.path(), &[first_line_for(FORMAT, &body).as_bytes(), b"\n", &body])
    }
}

fn heading(format: u32) -> String {
    format!("sluicegate-control {format} ")
}

fn first_line_for(format: u32, body: &[u8]) -> String {
    format!("{}{:08x}", heading(format), crc32fast::hash(body))
}

/// `None` if there is no such file or directory.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// Replaces a file with these parts, whole or not at all.
pub(crate) fn replace(path: &Path, parts: &[&[u8]]) -> Result<(), Error> {
    let directory = path.parent().unwrap_or(path);
    let write = || {
        fs::create_dir_all(directory)?;
        let mut file = tempfile::Builder::new().prefix(".control").tempfile_in(directory)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
    };
    write().map_err(Error::io(path))
}

/// Adds bytes to the end of a file that only its owner may read.
pub(crate) fn append(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.create(true).append(true).open(path)?;
        file.write_all(bytes)?;
        file.sync_data()
    };
    write().map_err(Error::io(path))
}
