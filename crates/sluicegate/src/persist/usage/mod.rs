//! Keeping the memory store's usage in a data directory.
//!
//! One file holds it all (see [`format`]). Twice a second the buckets that changed are appended, and
//! once the file is mostly outdated records, or at a clean stop, a new one is written beside it and
//! renamed over it. Checks never wait for the disk.

mod format;
#[cfg(test)]
mod tests;

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sluicegate_core::algorithm::Usage;

use self::format::{End, RECORD_BYTES, Reader, header, push_clock, push_frame, push_record};
use crate::{Error, Micros, Timestamp};
use sluicegate_core::memory::{Memory, Record, SHARDS};

/// The pause between two saves.
pub(crate) const SAVE_EVERY: Micros = Micros::from_millis(500);
/// A bucket that recovers sooner is saved only at a clean stop. With [`SAVE_EVERY`] this bounds what a
/// crash loses to a second, and it keeps busy per-second rules off the disk.
const SHORT_LIVED: Micros = Micros::from_millis(400);
/// A save spends no longer on a rewrite, so that the next one is on time however large the store.
const REWRITE_SLICE: Duration = Duration::from_millis(200);
/// A file is rewritten once it is this many times what it needs, and over [`REWRITE_BYTES_MIN`].
const REWRITE_FACTOR: u64 = 3;
const REWRITE_BYTES_MIN: u64 = 1 << 20;
/// How often the file is forced to the disk, which only a power cut needs, and how often a failed
/// disk is tried again.
const SYNC_EVERY: Duration = Duration::from_secs(5);
/// Frames are written once this many bytes have gathered.
const BUFFER_BYTES: usize = 256 * 1024;

const FILE: &str = "usage";
const NEW_FILE: &str = "usage.new";
const LOCK_FILE: &str = "usage.lock";

/// Writes one memory store to one directory, which it holds locked.
pub(super) struct Saver {
    directory: PathBuf,
    memory: Arc<Memory>,
    /// `None` after a failed write: the file lacks changes, so only a rewrite can follow.
    current: Option<File>,
    rewrite: Option<Rewrite>,
    /// The file's length after its last rewrite.
    rewritten_bytes: u64,
    synced_at: Instant,
    /// The time of the last save, on the limiter's clock.
    saved_at: Timestamp,
    lock: File,
}

struct Rewrite {
    file: File,
    next_shard: usize,
}

/// Options for a file that only its owner can read, since the usage file holds the hash's secret.
fn private() -> OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn lock_directory(directory: &Path) -> Result<File, Error> {
    fs::create_dir_all(directory).map_err(Error::io(directory))?;
    let path = directory.join(LOCK_FILE);
    let file = private().create(true).append(true).open(&path).map_err(Error::io(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.into())),
        Err(TryLockError::Error(cause)) => Err(Error::Io { path, cause }),
    }
}

/// The store that a usage file describes, and how the file ends.
fn restore(file: &[u8], max_keys: usize, now: Timestamp) -> Result<(Memory, End), String> {
    let reader = Reader::new(file)?;
    let memory = Memory::new(max_keys, reader.secret);
    let end = reader.read(|record| memory.restore(record, now))?;
    if is_set_back(end.saved_at, now) {
        memory.follow_clock_back(end.saved_at, end.saved_at.since(now), || ());
    }
    Ok((memory, end))
}

/// Whether the clock has been set back since it read `earlier`, which slewing cannot explain.
fn is_set_back(earlier: Timestamp, now: Timestamp) -> bool {
    earlier.since(now) > Micros::from_millis(100)
}

impl Saver {
    /// Locks the directory, and gives the store that it holds, or else an empty one.
    pub(super) fn open(directory: &Path, max_keys: usize, now: Timestamp) -> Result<Self, Error> {
        let lock = lock_directory(directory)?;
        let path = directory.join(FILE);
        let mut is_new = true;
        let (memory, current) = match fs::read(&path) {
            Ok(bytes) => {
                let damaged = |cause| Error::Damaged { path: path.clone(), cause };
                let (memory, End { length, is_current, saved_at }) =
                    restore(&bytes, max_keys, now).map_err(damaged)?;
                is_new = false;
                if length < bytes.len() {
                    tracing::warn!(file = %path.display(), bytes = bytes.len() - length, "dropped a write that was cut short");
                }
                let file = File::options().append(true).open(&path).map_err(Error::io(&path))?;
                file.set_len(length as u64).map_err(Error::io(&path))?;
                // Records of this version, or on another clock, cannot follow those in the file.
                (memory, (is_current && !is_set_back(saved_at, now)).then_some(file))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (Memory::new(max_keys, rand::random()), None)
            }
            Err(cause) => return Err(Error::Io { path, cause }),
        };
        let (directory, memory, synced_at) =
            (directory.to_owned(), Arc::new(memory), Instant::now());
        let mut saver = Self {
            directory,
            memory,
            current,
            rewrite: None,
            rewritten_bytes: 0,
            synced_at,
            saved_at: now,
            lock,
        };
        let rewritten =
            if saver.current.is_none() { saver.rewrite(now, Extent::Everything) } else { Ok(()) };
        match rewritten.and_then(|()| saver.strike_out_holds()) {
            Err(cause) if is_new => return Err(Error::Io { path, cause }),
            Err(error) => saver.fail(&error, true),
            Ok(()) => {}
        }
        Ok(saver)
    }

    /// Marks what was restored as saved, but for the holds of a clean stop: a crash would bring back
    /// those that have ended since.
    fn strike_out_holds(&self) -> io::Result<()> {
        let mut buffer = Vec::new();
        for shard in 0..SHARDS {
            push_frame(&mut buffer, |body| {
                self.memory.drain_changed(shard, |record, _| {
                    if record.usage.is_holds() {
                        push_record(body, Record { usage: &Usage::default(), ..record });
                    }
                });
            });
        }
        self.current.iter().try_for_each(|mut file| file.write_all(&buffer))
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn memory(&self) -> Arc<Memory> {
        Arc::clone(&self.memory)
    }

    /// Saves what changed, or at a clean stop everything. A failure is logged and counted, and made
    /// good by a later save.
    pub(super) fn save(&mut self, now: Timestamp, is_last: bool) -> Result<(), Error> {
        if is_set_back(std::mem::replace(&mut self.saved_at, now), now) {
            (self.current, self.rewrite) = (None, None);
        }
        let was_failing = self.memory.is_unsaved();
        if was_failing
            && !is_last
            && self.rewrite.is_none()
            && self.synced_at.elapsed() < SYNC_EVERY
        {
            return Ok(());
        }
        let saved = self.try_save(now, is_last);
        match &saved {
            Ok(()) if was_failing && self.current.is_some() => {
                self.memory.note_saved(true);
                tracing::info!(directory = %self.directory.display(), "usage is being saved again");
            }
            Ok(()) => {}
            Err(error) => self.fail(error, !was_failing || is_last),
        }
        saved.map_err(Error::io(self.directory.join(FILE)))
    }

    fn fail(&mut self, error: &io::Error, is_news: bool) {
        (self.current, self.rewrite, self.synced_at) = (None, None, Instant::now());
        // The half-written file only takes up room; whether it is there changes nothing.
        let _ = fs::remove_file(self.directory.join(NEW_FILE));
        self.memory.note_saved(false);
        if is_news {
            tracing::error!(directory = %self.directory.display(), %error, "usage cannot be saved; checks go on");
        }
    }

    fn try_save(&mut self, now: Timestamp, is_last: bool) -> io::Result<()> {
        self.append_changes(now)?;
        if is_last {
            self.rewrite = None;
            return self.rewrite(now, Extent::Everything);
        }
        let needed = self.rewritten_bytes.max(self.memory.keys() as u64 * RECORD_BYTES);
        match &self.current {
            Some(file)
                if self.rewrite.is_none()
                    && file.metadata()?.len() <= REWRITE_BYTES_MIN.max(REWRITE_FACTOR * needed) =>
            {
                if self.synced_at.elapsed() >= SYNC_EVERY {
                    self.synced_at = Instant::now();
                    file.sync_data()?;
                }
                Ok(())
            }
            _ => self.rewrite(now, Extent::Slice),
        }
    }

    /// Appends the changed buckets to the current file and to the one being written.
    fn append_changes(&mut self, now: Timestamp) -> io::Result<()> {
        let mut buffer = Vec::new();
        for shard in 0..SHARDS {
            push_frame(&mut buffer, |body| {
                self.memory.drain_changed(shard, |record, was_lowered| {
                    if was_lowered || is_worth_a_crash(record.usage, now) {
                        push_record(body, record);
                    }
                });
            });
            if buffer.len() >= BUFFER_BYTES || shard + 1 == SHARDS {
                let mut dated = Vec::new();
                if !buffer.is_empty() {
                    push_clock(&mut dated, now);
                }
                dated.append(&mut buffer);
                for mut file in
                    self.current.iter().chain(self.rewrite.iter().map(|rewrite| &rewrite.file))
                {
                    file.write_all(&dated)?;
                }
            }
        }
        Ok(())
    }

    /// Starts or carries on writing a new file, and puts it in place once it is whole.
    fn rewrite(&mut self, now: Timestamp, extent: Extent) -> io::Result<()> {
        let (path, started) = (self.directory.join(NEW_FILE), Instant::now());
        let Rewrite { mut file, mut next_shard } = match self.rewrite.take() {
            Some(rewrite) => rewrite,
            None => {
                let mut file = private().create(true).write(true).truncate(true).open(&path)?;
                file.write_all(&header(self.memory.secret()))?;
                Rewrite { file, next_shard: 0 }
            }
        };
        let mut buffer = Vec::new();
        while next_shard < SHARDS {
            if extent == Extent::Slice && started.elapsed() > REWRITE_SLICE {
                self.rewrite = Some(Rewrite { file, next_shard });
                return Ok(());
            }
            push_frame(&mut buffer, |body| {
                self.memory.for_each(next_shard, |record| {
                    if is_worth_a_crash(record.usage, now)
                        || (extent == Extent::Everything && !record.usage.is_recovered_by(now))
                    {
                        push_record(body, record);
                    }
                });
            });
            file.write_all(&buffer)?;
            buffer.clear();
            next_shard += 1;
        }
        push_clock(&mut buffer, now);
        file.write_all(&buffer)?;
        file.sync_data()?;
        // Not every Windows file system replaces a file that is open.
        self.current = None;
        fs::rename(&path, self.directory.join(FILE))?;
        #[cfg(unix)]
        File::open(&self.directory)?.sync_all()?;
        (self.rewritten_bytes, self.synced_at) = (file.metadata()?.len(), Instant::now());
        self.current = Some(file);
        Ok(())
    }
}

impl Drop for Saver {
    /// Closing the file is not enough: a child process that another thread is starting shares the lock
    /// until it has replaced its program.
    fn drop(&mut self) {
        // If this fails, the lock still goes with the file.
        let _ = self.lock.unlock();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// What a crash should not lose, for as long as one save may take.
    Slice,
    /// Every bucket in use, in one go.
    Everything,
}

/// Holds are left out: brought back after a crash, those that had ended would block their slots.
fn is_worth_a_crash(usage: &Usage, now: Timestamp) -> bool {
    !usage.is_holds() && !usage.is_recovered_by(now + SHORT_LIVED)
}

/// Reads any bytes as a usage file, for the fuzzer.
#[cfg(fuzzing)]
pub fn fuzz_usage_file(bytes: &[u8]) {
    // A fuzzer cannot guess checksums, so the bytes are also given a sound frame.
    let mut framed = header(&[7; _]);
    push_frame(&mut framed, |body| body.extend(bytes));
    for file in [bytes, &framed] {
        if let Ok((memory, end)) = restore(file, 1000, Timestamp(1 << 50)) {
            assert!(end.length <= file.len());
            (0..SHARDS).for_each(|shard| {
                memory.for_each(shard, |record| _ = record.usage.used(Timestamp(1 << 50)))
            });
        }
    }
}
