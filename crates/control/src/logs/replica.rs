//! A node's copy of one log: following it, adding to it, and putting it back when it is lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sluicegate_core::changelog::LogHead;
use sluicegate_core::{Error, Micros, Timestamp};

use super::entry::{checksum, pack, unpack};
use super::file::{self, Frame, SavedLog};
use super::store::LogStore;
use crate::host::Owner;
use crate::report::LiveError;

/// How long a change keeps trying while other nodes' changes get in first.
const CONTENTION_WAIT: Duration = Duration::from_secs(3);
/// A log is rewritten once it has twice the records of a snapshot, and this many more.
const SPARE_RECORDS: usize = 1024;
/// It is also rewritten at this many entries, which Redis deletes in a few milliseconds.
const ENTRIES_MAX: u64 = 65_536;
/// Between attempts to write to a store or a disk that has refused.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Well above what writing a record takes. Nodes spread their put-backs over this for each record,
/// so that they do not all send the same million rows.
const TIME_PER_RECORD: Duration = Duration::from_micros(5);

/// What a log's records add up to.
pub(crate) trait Contents {
    type Record: Serialize + DeserializeOwned;

    /// Takes records that were appended.
    fn apply(&mut self, records: Vec<Self::Record>);

    /// Becomes what these records add up to, at one instant.
    fn replace(&mut self, records: Vec<Self::Record>);

    /// Records that add up to the present contents.
    fn snapshot(&self) -> Vec<Self::Record>;

    /// About how many records a snapshot has.
    fn size(&self) -> usize;
}

pub(crate) struct Replica<C> {
    name: String,
    store: Arc<LogStore>,
    pub(super) contents: C,
    head: Option<LogHead>,
    /// How many records the log has.
    records: usize,
    /// A head whose entries this release cannot read.
    unreadable: Option<LogHead>,
    /// The head of a log that was begun anew, whose records have been added to this copy.
    absorbed: Option<LogHead>,
    /// When a snapshot that nobody waits for may next be written.
    next_snapshot: Option<Instant>,
    /// When to write the whole file, if it is behind.
    next_save: Option<Instant>,
}

/// A log's entries and the records in them.
struct Batch<R> {
    entries: Vec<Vec<u8>>,
    records: Vec<R>,
}

impl<R: Serialize> Batch<R> {
    fn of(records: Vec<R>) -> Self {
        Self { entries: pack(&records), records }
    }

    /// The head of a new generation that holds this batch.
    fn head(&self, begun_at: Timestamp, changed_at: Timestamp) -> LogHead {
        let (length, checksum) = (self.entries.len() as u64, checksum(0, &self.entries));
        LogHead { generation: rand::random(), length, checksum, begun_at, changed_at }
    }
}

impl<C: Contents> Replica<C> {
    pub(super) fn new(name: &str, store: &Arc<LogStore>, contents: C) -> Self {
        Self {
            name: name.to_owned(),
            store: Arc::clone(store),
            contents,
            head: None,
            records: 0,
            unreadable: None,
            absorbed: None,
            next_snapshot: None,
            next_save: None,
        }
    }

    pub(super) fn restore(
        &mut self,
        SavedLog { path, log, is_torn }: SavedLog,
    ) -> Result<(), Error> {
        let cause = "it holds records of a later version".to_owned();
        let records = unpack(&log.entries).ok_or(Error::Damaged { path, cause })?;
        (self.head, self.records) = (Some(log.head), records.len());
        self.contents.replace(records);
        self.next_save = is_torn.then(Instant::now);
        Ok(())
    }

    /// Takes records from elsewhere as the log as of `changed_at`, unless this copy is as new.
    pub(super) fn seed(&mut self, records: Vec<C::Record>, changed_at: Timestamp) {
        if self.head.is_none_or(|own| own.changed_at < changed_at) {
            let batch = Batch::of(records);
            self.take(None, batch.head(Timestamp::EPOCH, changed_at), batch);
        }
    }

    pub(super) fn is_at(&self, head: Option<&LogHead>) -> bool {
        self.head.as_ref() == head
    }

    /// Catches up if the store's head, as lately seen, is not this copy's.
    pub(super) fn follow(&mut self, seen: Option<LogHead>) -> Result<(), LiveError> {
        let is_kept = seen.is_none() && self.store.owner == Owner::TokenServer;
        if seen != self.head && !is_kept && (seen.is_none() || seen != self.unreadable) {
            let theirs = self.catch_up()?;
            if theirs != self.head && self.store.owner != Owner::TokenServer {
                return self.put_back(theirs);
            }
        }
        Ok(())
    }

    /// Appends the records that `make` gives for the latest contents, all or none. It is asked again
    /// whenever another node has got in first.
    pub(super) fn append(
        &mut self,
        mut make: impl FnMut(&C) -> Result<Vec<C::Record>, LiveError>,
    ) -> Result<(), LiveError> {
        let (deadline, mut refused) = (Instant::now() + CONTENTION_WAIT, None);
        loop {
            let theirs = self.catch_up()?;
            let batch = Batch::of(make(&self.contents)?);
            let changed_at = self.next_date(theirs);
            // A store that has refused a head which is still its own has lost that log's entries.
            let own = self.head.filter(|_| self.head == theirs && refused != theirs);
            if let (Some(own), [entry]) = (own, &batch.entries[..]) {
                let checksum = checksum(own.checksum, &batch.entries);
                let head = LogHead { length: own.length + 1, checksum, changed_at, ..own };
                if self.store.commit(&self.name, theirs, Some(head), Some(entry))? {
                    self.take(theirs, head, batch);
                    self.compact(head);
                    return Ok(());
                }
                refused = theirs;
            } else if self.rewrite(theirs, batch.records, changed_at)? {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(LiveError::contended());
            }
        }
    }

    /// Makes these records the whole log.
    pub(super) fn replace(&mut self, records: Vec<C::Record>) -> Result<(), LiveError> {
        let batch = Batch::of(records);
        let mut head = batch.head(Timestamp::EPOCH, Timestamp::EPOCH);
        for (at, entry) in batch.entries.iter().enumerate() {
            if !self.store.draft(&self.name, head.generation, at, entry)? {
                return Err(LiveError::Store("it lost a part of the table".to_owned()));
            }
        }
        let deadline = Instant::now() + CONTENTION_WAIT;
        while Instant::now() < deadline {
            let theirs = self.store.head(&self.name)?;
            head.changed_at = self.next_date(theirs);
            if self.store.commit(&self.name, theirs, Some(head), None)? {
                self.take(None, head, batch);
                return Ok(());
            }
        }
        Err(LiveError::contended())
    }

    /// Takes what the store has that is newer, and gives the store's head. If that is not this copy's,
    /// this copy has what the store has lost.
    pub(super) fn catch_up(&mut self) -> Result<Option<LogHead>, LiveError> {
        let deadline = Instant::now() + CONTENTION_WAIT;
        loop {
            let Some(theirs) = self.store.head(&self.name)? else { return Ok(None) };
            let is_lost = self.store.owner == Owner::Nodes
                && self.head.is_some_and(|own| own.changed_at > theirs.changed_at);
            if Some(theirs) == self.head || is_lost && !self.is_elder_of(theirs) {
                return Ok(Some(theirs));
            }
            if self.download(theirs)? {
                return Ok(Some(theirs));
            }
            // Unless it has moved on meanwhile, the head has outlived its entries. Without it, the
            // nodes that have a copy put the log back.
            self.store.commit(&self.name, Some(theirs), None, None)?;
            if Instant::now() >= deadline {
                return Err(LiveError::contended());
            }
        }
    }

    /// Whether a node without a copy began the store's log anew, after this one's was lost.
    fn is_elder_of(&self, theirs: LogHead) -> bool {
        let has_grown = |it: LogHead| it.begun_at == theirs.begun_at && it != theirs;
        self.store.owner == Owner::Nodes
            && (self.head.is_some_and(|own| own.changed_at < theirs.begun_at)
                || self.absorbed.is_some_and(has_grown))
    }

    /// Says whether the store had the entries of its head.
    fn download(&mut self, theirs: LogHead) -> Result<bool, LiveError> {
        let start =
            self.head.filter(|it| it.generation == theirs.generation && it.length < theirs.length);
        // After a failover the store's log may have gone another way than this copy.
        for after in start.map(Some).into_iter().chain([None]) {
            let (from, before) = after.map_or((0, 0), |own| (own.length, own.checksum));
            let entries = self.store.read(&self.name, theirs, from)?;
            if checksum(before, &entries) != theirs.checksum {
                continue;
            }
            let Some(records) = unpack(&entries) else {
                let error = format!("the store's {} has records of a later version", self.name);
                self.unreadable = Some(theirs);
                self.store.errors.lock().insert(self.name.clone(), error.clone());
                return Err(LiveError::Store(error));
            };
            match self.head.filter(|_| self.is_elder_of(theirs)) {
                Some(own) => {
                    let batch = self.snapshot_with(records);
                    let head = batch.head(own.begun_at, self.next_date(Some(theirs)));
                    self.take(None, head, batch);
                    self.absorbed = Some(theirs);
                }
                None => self.take(after, theirs, Batch { entries, records }),
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn put_back(&mut self, theirs: Option<LogHead>) -> Result<(), LiveError> {
        let Some(own) = self.head else { return Ok(()) };
        let spread = match self.store.owner {
            Owner::Nodes => self.time_to_write().mul_f64(rand::random()),
            Owner::ThisNode | Owner::TokenServer => Duration::ZERO,
        };
        let due = *self.next_snapshot.get_or_insert_with(|| Instant::now() + spread);
        if Instant::now() >= due {
            self.pause_snapshots();
            self.rewrite(theirs, Vec::new(), own.changed_at)?;
        }
        Ok(())
    }

    fn compact(&mut self, head: LogHead) {
        let is_long =
            self.records > 2 * self.contents.size() + SPARE_RECORDS || head.length > ENTRIES_MAX;
        if is_long && self.next_snapshot.is_none_or(|due| Instant::now() >= due) {
            self.pause_snapshots();
            // The log is whole without it, and a later change tries again.
            _ = self.rewrite(Some(head), Vec::new(), head.changed_at);
        }
    }

    /// A draft that failed takes room in the store for a while, so a large one is not repeated soon.
    fn pause_snapshots(&mut self) {
        self.next_snapshot = Some(Instant::now() + RETRY_PAUSE + self.time_to_write() * 12);
    }

    fn time_to_write(&self) -> Duration {
        TIME_PER_RECORD * self.contents.size() as u32
    }

    fn snapshot_with(&self, more: Vec<C::Record>) -> Batch<C::Record> {
        let mut records = self.contents.snapshot();
        records.extend(more);
        Batch::of(records)
    }

    /// Writes the contents and `more` as a new generation, if the store's head is still `theirs`.
    fn rewrite(
        &mut self,
        theirs: Option<LogHead>,
        more: Vec<C::Record>,
        changed_at: Timestamp,
    ) -> Result<bool, LiveError> {
        let batch = self.snapshot_with(more);
        let head = batch.head(self.head.map_or(changed_at, |own| own.begun_at), changed_at);
        let (last, drafts) = batch.entries.split_last().expect("a batch has an entry");
        for (at, entry) in drafts.iter().enumerate() {
            let is_overtaken = at % 8 == 7 && self.store.head(&self.name)? != theirs;
            if is_overtaken || !self.store.draft(&self.name, head.generation, at, entry)? {
                return Ok(false);
            }
        }
        let is_written = self.store.commit(&self.name, theirs, Some(head), Some(last))?;
        if is_written {
            self.take(None, head, batch);
        }
        Ok(is_written)
    }

    fn next_date(&self, theirs: Option<LogHead>) -> Timestamp {
        let dates = theirs.into_iter().chain(self.head).map(|head| head.changed_at + Micros(1));
        dates.fold(self.store.clock.now(), Timestamp::max)
    }

    /// Puts in force, and saves, a batch that comes `after` a head or is the whole log.
    fn take(&mut self, after: Option<LogHead>, head: LogHead, batch: Batch<C::Record>) {
        self.absorbed = None;
        if self.unreadable.take().is_some() {
            self.store.errors.lock().remove(&self.name);
        }
        self.head = Some(head);
        if after.is_some() {
            self.records += batch.records.len();
            self.contents.apply(batch.records);
        } else {
            (self.records, self.next_snapshot) = (batch.records.len(), None);
            self.contents.replace(batch.records);
        }
        if after.is_none() || self.next_save.is_none() {
            self.save(after, head, &batch.entries);
        }
    }

    /// Writes the whole file, if it is behind.
    pub(super) fn retry_saving(&mut self) {
        if let Some(head) = self.head
            && self.next_save.is_some_and(|due| Instant::now() >= due)
        {
            self.save(None, head, &pack(&self.contents.snapshot()));
        }
    }

    fn save(&mut self, after: Option<LogHead>, head: LogHead, entries: &[Vec<u8>]) {
        let Some(disk) = self.store.disk.as_ref().filter(|_| !self.store.is_closed.load(Relaxed))
        else {
            return;
        };
        let frame = Frame { name: self.name.as_str().into(), after, head, entries: entries.into() };
        let saved = file::save(disk, &frame);
        let mut errors = self.store.disk_errors.lock();
        self.next_save =
            saved.is_err().then(|| Instant::now() + RETRY_PAUSE + self.time_to_write());
        match saved {
            Ok(()) => _ = errors.remove(&self.name),
            Err(error) => {
                if errors.insert(self.name.clone(), error.to_string()).is_none() {
                    tracing::warn!("the {} cannot be saved: {error}", self.name);
                }
            }
        }
    }
}
