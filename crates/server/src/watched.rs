//! Small files that are read again when they change.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::Error;

/// Far more than a certificate chain or ten thousand tokens.
const FILE_BYTES_MAX: u64 = 4 * 1024 * 1024;

/// When a changed file is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reload {
    /// Once two looks in a row find the same, so that a file still being written is left alone.
    WhenSettled,
    /// At this look.
    Now,
}

/// A file's contents, or why it cannot be read.
type Contents = Result<Vec<u8>, String>;

/// A file, with the contents that were last taken from it.
#[derive(Clone)]
pub(crate) struct WatchedFile {
    path: PathBuf,
    /// A pipe, such as standard input, can be read only once.
    is_rereadable: bool,
    taken: Contents,
    seen: Contents,
}

impl WatchedFile {
    pub(crate) fn open(path: &Path) -> Self {
        let is_rereadable = fs::metadata(path).is_ok_and(|file| file.is_file());
        let taken = read(path);
        Self { path: path.into(), is_rereadable, seen: taken.clone(), taken }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn contents(&self) -> Result<&[u8], Error> {
        self.taken.as_deref().map_err(|cause| self.invalid(cause))
    }

    /// An error that names the file.
    pub(crate) fn invalid(&self, cause: impl ToString) -> Error {
        Error::File { path: self.path.clone(), cause: cause.to_string() }
    }

    /// Looks at the file, and says whether its [`contents`](Self::contents) have changed.
    pub(crate) fn refresh(&mut self, when: Reload) -> bool {
        if !self.is_rereadable {
            return false;
        }
        let before = std::mem::replace(&mut self.seen, read(&self.path));
        let is_taken = self.seen != self.taken && (when == Reload::Now || self.seen == before);
        if is_taken {
            self.taken = self.seen.clone();
        }
        is_taken
    }
}

fn read(path: &Path) -> Contents {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|cause: io::Error| cause.to_string())?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("longer than {FILE_BYTES_MAX} bytes"));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_still_growing_is_taken_only_on_demand() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut watched = WatchedFile::open(file.path());
        let mut look = |text: &str, when| {
            fs::write(&file, text).unwrap();
            watched.refresh(when).then(|| watched.contents().unwrap().to_vec())
        };
        assert_eq!(look("a", Reload::WhenSettled), None);
        assert_eq!(look("ab", Reload::WhenSettled), None);
        assert_eq!(look("ab", Reload::WhenSettled), Some(b"ab".to_vec()));
        assert_eq!(look("ab", Reload::Now), None);
        assert_eq!(look("abc", Reload::Now), Some(b"abc".to_vec()));
    }
}
