//! The engine's log, handed to the application's logger.
//!
//! The engine logs on any thread, perhaps under a lock, and a logger may block or need its runtime's
//! lock. So lines pass through a bounded queue to a thread of their own.

use std::fmt::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use crate::completion::spawn;
use crate::fork::PerProcess;
use crate::{Error, catch};

/// The lines that may wait for a slow logger. More are dropped and counted.
const QUEUE_LINES_MAX: usize = 1024;

type Sink = Box<dyn Fn(Level, &str) + Send + Sync>;

static SINK: OnceLock<Sink> = OnceLock::new();
static QUEUE: PerProcess<SyncSender<(Level, String)>> = PerProcess::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Something changed, such as the rules.
    Info,
    /// Something is wrong, and is being coped with.
    Warning,
    /// Something was lost.
    Error,
}

/// From now on gives `sink` each line that any limiter logs, on a background thread. Only the first
/// call has an effect.
pub fn forward_logs(sink: impl Fn(Level, &str) + Send + Sync + 'static) {
    if SINK.set(Box::new(sink)).is_ok() {
        // Each native library has its own copy of `tracing`, so no other subscriber can be there.
        let _ = tracing::subscriber::set_global_default(Forwarder);
    }
}

fn start_queue() -> Result<SyncSender<(Level, String)>, Error> {
    let (queue, lines) = mpsc::sync_channel::<(Level, String)>(QUEUE_LINES_MAX);
    let deliver = |level, line: &str| _ = catch(|| Ok(SINK.get().map(|sink| sink(level, line))));
    spawn("sluicegate-log", move || {
        for (level, line) in lines {
            deliver(level, &line);
            if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
                deliver(Level::Warning, &format!("the logger is slow; {dropped} lines were lost"));
            }
        }
    })?;
    Ok(queue)
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("sluicegate")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warning,
            _ => Level::Info,
        };
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        if !QUEUE.get_or_make(start_queue).is_ok_and(|queue| queue.try_send((level, line)).is_ok())
        {
            DROPPED.fetch_add(1, Relaxed);
        }
    }

    // Spans are never enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
