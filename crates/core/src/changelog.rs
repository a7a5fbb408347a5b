//! Named, append-only logs in a store, by which tables, temporary limits and the audit trail reach
//! every node one change at a time.
//!
//! A store does not understand an entry. A log's entries belong to a *generation*, and its
//! [`LogHead`] says which generation is current and how long it is. One change is one
//! [`Commit`](LogCall::Commit) with an entry. A snapshot is a new generation, written as a
//! [`Draft`](LogCall::Draft) that nobody reads until a commit moves the head to it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Micros, Timestamp};

/// The largest entry.
pub const ENTRY_BYTES_MAX: usize = 256 << 10;
/// A read ends with the entry that reaches this many bytes, so that checks do not queue behind it.
pub const READ_BYTES_MAX: usize = 256 << 10;
/// A read has at most this many entries.
pub const READ_ENTRIES_MAX: usize = 1024;
/// A draft that has not been written to or committed for this long is dropped.
pub const DRAFT_LIFE: Micros = Micros::from_secs(60);
/// The log to which every kind of change adds an entry.
pub const AUDIT_LOG: &str = "audit";

/// The most logs, and the most drafts, that a process holds for its clients.
const LOGS_MAX: usize = 256;
/// The most bytes of entries that a process holds for its clients.
const BYTES_MAX: usize = 4 << 30;

/// Where a log stands. A store compares heads whole, and reads only `generation` and `length`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogHead {
    /// A random number that names the list of entries.
    pub generation: u64,
    /// How many entries it has; at least one.
    pub length: u64,
    /// The CRC-32 of all of them.
    pub checksum: u32,
    /// When the log was begun from nothing, or the epoch once it has been replaced whole.
    pub begun_at: Timestamp,
    /// Rises with each change, and so tells the newer of two copies.
    pub changed_at: Timestamp,
}

/// One atomic call to a store's logs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogCall {
    /// Asks for [`LogReply::Heads`].
    Heads,
    /// Asks for [`LogReply::Entries`].
    Read {
        /// The log.
        name: String,
        /// Which list of entries.
        generation: u64,
        /// The first entry wanted, from 0.
        from: u64,
    },
    /// Adds an entry to a generation that is not current. It is refused unless the generation has
    /// exactly `at` entries.
    Draft {
        /// The log.
        name: String,
        /// Which list of entries.
        generation: u64,
        /// The entry's place, from 0.
        at: u64,
        /// The entry.
        entry: Vec<u8>,
    },
    /// Moves a log's head. It is refused unless the head is `seen` and the new head's generation,
    /// with `entry` added, has that head's length. A generation that is no longer current is deleted.
    Commit {
        /// The log.
        name: String,
        /// `None` if there is no such log.
        seen: Option<LogHead>,
        /// `None` deletes the log.
        head: Option<LogHead>,
        /// The new head's last entry, unless a draft holds it.
        entry: Option<Vec<u8>>,
    },
}

impl LogCall {
    /// The log that the call would change, if any.
    pub fn writes_to(&self) -> Option<&str> {
        match self {
            Self::Heads | Self::Read { .. } => None,
            Self::Draft { name, .. } | Self::Commit { name, .. } => Some(name),
        }
    }
}

/// A store's answer to a [`LogCall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogReply {
    /// Where every log stands.
    Heads {
        /// The time on the store's clock, which the whole fleet goes by.
        now: Timestamp,
        /// Each log's name and head.
        heads: BTreeMap<String, LogHead>,
    },
    /// Consecutive entries, within the limits of one read; none if the first is not there.
    Entries(Vec<Vec<u8>>),
    /// Whether a draft or a commit was taken. If not, nothing has changed.
    Written(bool),
}

/// The logs of the memory store.
#[derive(Debug, Default)]
pub struct MemoryLogs(Mutex<Logs>);

#[derive(Debug, Default)]
struct Logs {
    heads: BTreeMap<String, LogHead>,
    generations: BTreeMap<(String, u64), Generation>,
}

#[derive(Debug, Default)]
struct Generation {
    entries: Vec<Vec<u8>>,
    bytes: usize,
    /// When it was last written to, while it is a draft.
    drafted_at: Option<Timestamp>,
}

impl MemoryLogs {
    /// Carries out one call.
    ///
    /// # Errors
    /// The cause, if the call would pass a bound.
    pub fn answer(&self, call: LogCall, now: Timestamp) -> Result<LogReply, String> {
        let mut logs = self.0.lock();
        logs.generations.retain(|_, it| it.drafted_at.is_none_or(|at| now.since(at) < DRAFT_LIFE));
        Ok(match call {
            LogCall::Heads => LogReply::Heads { now, heads: logs.heads.clone() },
            LogCall::Read { name, generation, from } => {
                LogReply::Entries(logs.read(&(name, generation), from))
            }
            LogCall::Draft { name, generation, at, entry } => {
                let is_current = logs.heads.get(&name).is_some_and(|it| it.generation == generation);
                let id = (name, generation);
                let fits = !is_current && logs.length(&id) == at;
                if fits {
                    logs.push(id, entry)?.drafted_at = Some(now);
                }
                LogReply::Written(fits)
            }
            LogCall::Commit { name, seen, head, entry } => {
                LogReply::Written(logs.commit(name, seen, head, entry)?)
            }
        })
    }
}

impl Logs {
    fn length(&self, id: &(String, u64)) -> u64 {
        self.generations.get(id).map_or(0, |generation| generation.entries.len() as u64)
    }

    fn read(&self, id: &(String, u64), from: u64) -> Vec<Vec<u8>> {
        let entries = self.generations.get(id).and_then(|it| it.entries.get(from as usize..));
        let mut bytes = 0;
        let has_room = |entry: &&Vec<u8>| {
            bytes += entry.len();
            bytes - entry.len() < READ_BYTES_MAX
        };
        entries.into_iter().flatten().take(READ_ENTRIES_MAX).take_while(has_room).cloned().collect()
    }

    fn push(&mut self, id: (String, u64), entry: Vec<u8>) -> Result<&mut Generation, String> {
        if entry.len() > ENTRY_BYTES_MAX || id.0.len() > 255 {
            return Err("a log's entry or name is too long".to_owned());
        }
        let bytes: usize = self.generations.values().map(|generation| generation.bytes).sum();
        if bytes >= BYTES_MAX || self.generations.len() >= 2 * LOGS_MAX && self.length(&id) == 0 {
            return Err("the store has no room for more tables".to_owned());
        }
        let generation = self.generations.entry(id).or_default();
        generation.bytes += entry.len() + size_of::<Vec<u8>>();
        generation.entries.push(entry);
        Ok(generation)
    }

    fn commit(
        &mut self,
        name: String,
        seen: Option<LogHead>,
        head: Option<LogHead>,
        entry: Option<Vec<u8>>,
    ) -> Result<bool, String> {
        if self.heads.get(&name) != seen.as_ref() {
            return Ok(false);
        }
        if let Some(head) = head {
            let id = (name.clone(), head.generation);
            if head.length == 0 || self.length(&id) + u64::from(entry.is_some()) != head.length {
                return Ok(false);
            }
            if let Some(entry) = entry {
                self.push(id.clone(), entry)?;
            }
            self.generations.entry(id).or_default().drafted_at = None;
        }
        let current = head.map(|head| head.generation);
        if let Some(old) = seen.filter(|old| Some(old.generation) != current) {
            self.generations.remove(&(name.clone(), old.generation));
        }
        match head {
            Some(head) => self.heads.insert(name, head),
            None => self.heads.remove(&name),
        };
        Ok(true)
    }
}
