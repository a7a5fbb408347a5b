//! The traffic record: how many requests came in each second, by a few named attributes.
//!
//! A record is a directory of segments. Each is Zstandard-compressed text with tabs between cells:
//!
//! ```text
//! #sluicegate-record 1    second  requests  cost  api  user  merchant  ip
//! 1738108815              12      12        pay   u-7  -     203.0.113.7
//! dropped                 40
//! ```
//!
//! A check only adds to counts that its own thread keeps. Once a second another thread takes the
//! counts and writes them.

mod counts;
mod segments;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sluicegate::{Limiter, Micros, Rules, Timestamp};
use thread_local::ThreadLocal;

use self::counts::{Counts, Names};
use self::segments::Segments;
pub(crate) use self::segments::{is_segment, segments_in};

/// A limiter's, since only those have a key to hash secrets with.
static NO_RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| Limiter::new(Rules::default()).rules());

/// Starts a segment's first line, and is followed by the version.
pub(crate) const MAGIC: &str = "#sluicegate-record ";
pub(crate) const VERSION: &str = "1";
/// The cell of an attribute that the requests did not have.
pub(crate) const ABSENT: &[u8] = b"-";
/// Starts a line that counts requests which were left out.
pub(crate) const DROPPED: &str = "dropped";
/// More than one thread decides in a second. It bounds the work that a forged line can ask of a replay.
pub(crate) const ROW_REQUESTS_MAX: u32 = 100_000_000;

/// Where and what a [`Recorder`] records.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordOptions {
    /// The record's directory, which is made if need be. One recorder at a time may use it.
    pub directory: PathBuf,
    /// The only attributes that are kept: `api`, `user`, `merchant` and `ip` by default, 32 at most.
    pub attributes: Vec<String>,
    /// The oldest segments are deleted to stay under this size: 10 GiB by default, 1 MiB at least.
    pub bytes_max: u64,
    /// Segments are deleted this long after their last write: 62 days by default.
    pub retention: Duration,
}

impl RecordOptions {
    /// The defaults, in this directory.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            attributes: ["api", "user", "merchant", "ip"].map(String::from).into(),
            bytes_max: 10 << 30,
            retention: Duration::from_secs(62 * 24 * 3600),
        }
    }
}

/// Keeps a traffic record. Share one among threads in an `Arc`.
///
/// ```
/// use sluicegate::Timestamp;
/// use sluicegate_traffic::{Analyzer, Input, ReadOptions, RecordOptions, Recorder};
///
/// let directory = tempfile::tempdir()?;
/// let recorder = Recorder::start(RecordOptions::new(directory.path()))?;
/// recorder.record(Timestamp(1_738_108_815_000_000), &[("api", "pay"), ("card", "never kept")], 1);
/// recorder.close();
///
/// let analysis = Analyzer::default().run(&[Input::path(directory.path())], &ReadOptions::default())?;
/// assert_eq!(analysis.requests, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorder {
    shared: Arc<Shared>,
    writer: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

struct Shared {
    names: Names,
    threads: ThreadLocal<Pair>,
    dropped: AtomicU64,
    /// Its rules say which values are secret.
    limiter: OnceLock<Limiter>,
}

/// One thread's counts. The writer locks one of the two at a time, so a check always finds one free
/// and never waits.
#[derive(Default)]
#[repr(align(128))]
struct Pair([spin::Mutex<Counts>; 2]);

impl Recorder {
    /// Opens the directory, and starts the thread that writes to it.
    ///
    /// # Errors
    /// If an option is out of range, or the directory cannot be written or is in use.
    pub fn start(options: RecordOptions) -> io::Result<Self> {
        let names = Names::new(&options.attributes)?;
        let place = options.directory.display().to_string();
        let segments =
            Segments::open(options, names.header(), SystemTime::now()).map_err(|cause| {
                io::Error::new(cause.kind(), format!("cannot record traffic in {place}: {cause}"))
            })?;
        let shared = Arc::new(Shared {
            names,
            threads: ThreadLocal::new(),
            dropped: AtomicU64::new(0),
            limiter: OnceLock::new(),
        });
        let mut writer = Writer::new(shared.clone(), segments);
        let (stop, stopped) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("sluicegate-record".into()).spawn(move || {
                while stopped.recv_timeout(until_next_second()) == Err(RecvTimeoutError::Timeout) {
                    writer.write();
                }
                writer.write();
                writer.close();
            })?;
        Ok(Self { shared, writer: Mutex::new(Some((stop, thread))) })
    }

    /// Hashes the values that this limiter's rules call secret, as those rules change. Without it,
    /// only what is secret by default is hashed. Only the first call counts.
    pub fn conceal_by(&self, limiter: Limiter) {
        self.shared.limiter.get_or_init(|| limiter);
    }

    /// Counts a request, admitted or not. It never blocks: what does not fit in memory until the next
    /// write is [dropped](Self::dropped). A request of cost 0 only asks, and is not traffic.
    #[inline]
    pub fn record<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        time: Timestamp,
        attributes: &[(N, V)],
        cost: u64,
    ) {
        if cost == 0 {
            return;
        }
        let Shared { names, threads, dropped, .. } = &*self.shared;
        let Pair([first, second]) = threads.get_or_default();
        let counts = first.try_lock().or_else(|| second.try_lock()).or_else(|| first.try_lock());
        let attributes = attributes.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        if !counts.is_some_and(|mut counts| {
            counts.add(names, time.0 / Micros::SECOND.0, attributes, cost)
        }) {
            dropped.fetch_add(1, Relaxed);
        }
    }

    /// How many requests were left out, for want of memory or because the disk failed.
    pub fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }

    /// Writes what has been counted, and stops. Dropping the recorder does the same.
    pub fn close(&self) {
        if let Some((stop, thread)) = self.writer.lock().take() {
            drop(stop);
            // A panic in the writer has been printed already, and there is nothing left to stop.
            let _ = thread.join();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.close();
    }
}

/// Writing as a second ends gives most keys one line for it instead of two.
fn until_next_second() -> Duration {
    let into_second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    Duration::from_secs(1) - Duration::from_nanos(into_second.into())
}

struct Writer {
    shared: Arc<Shared>,
    segments: Segments,
    /// Swapped with each thread's counts in turn, so that their memory is used again.
    taken: Counts,
    /// The drops that the record already tells of.
    noted_drops: u64,
    failing: bool,
}

impl Writer {
    fn new(shared: Arc<Shared>, segments: Segments) -> Self {
        Self { shared, segments, taken: Counts::default(), noted_drops: 0, failing: false }
    }

    fn write(&mut self) {
        let Shared { names, threads, dropped, limiter } = &*self.shared;
        let rules = limiter.get().map_or_else(|| Arc::clone(&NO_RULES), Limiter::rules);
        let (now, mut failure, mut wrote) = (SystemTime::now(), None, false);
        let mut append = |text: &[u8]| {
            wrote = true;
            failure.is_none()
                && self.segments.append(text, now).map_err(|cause| failure = Some(cause)).is_ok()
        };
        for counts in threads.iter().flat_map(|pair| &pair.0) {
            let mut counts = lock(counts);
            if counts.is_empty() {
                continue;
            }
            std::mem::swap(&mut *counts, &mut self.taken);
            drop(counts);
            self.taken.drain(names, &rules, |text, requests| {
                if !append(text) {
                    dropped.fetch_add(requests, Relaxed);
                }
            });
        }
        let drops = dropped.load(Relaxed) - self.noted_drops;
        if drops > 0 && append(format!("{DROPPED}\t{drops}\n").as_bytes()) {
            if self.noted_drops == 0 {
                tracing::warn!(requests = drops, "the traffic record had to leave requests out");
            }
            self.noted_drops += drops;
        }
        match failure.or_else(|| self.segments.end_day(now).err()) {
            Some(cause) if !std::mem::replace(&mut self.failing, true) => {
                tracing::warn!(%cause, "cannot write the traffic record; requests are dropped from it until it can");
            }
            None if wrote && std::mem::take(&mut self.failing) => {
                tracing::info!("the traffic record is written again")
            }
            _ => {}
        }
    }

    fn close(mut self) {
        if let Err(cause) = self.segments.close() {
            tracing::warn!(%cause, "cannot finish the traffic record");
        }
    }
}

/// Yields instead of spinning, since the holder may be waiting for this very core.
fn lock(counts: &spin::Mutex<Counts>) -> spin::MutexGuard<'_, Counts> {
    loop {
        match counts.try_lock() {
            Some(counts) => return counts,
            None => std::thread::yield_now(),
        }
    }
}
