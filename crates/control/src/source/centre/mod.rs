//! Follows a config centre from a thread of its own.

mod address;
mod apollo;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod http;
mod nacos;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::import::{self, File};
use futures_channel::oneshot;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

pub(super) use self::address::Address;
use self::address::{Centre, Format};
use self::apollo::Apollo;
use self::nacos::Nacos;
use super::{Loaded, Reading};
use sluicegate_core::Error;
use sluicegate_core::rules::Rules;

/// The least time between two reads, however fast a server answers its long poll.
const PAUSE_MIN: Duration = Duration::from_millis(100);
/// Between reads from a server whose long poll does not hold.
const POLL: Duration = Duration::from_secs(1);
/// The pause after a failure doubles up to this.
const PAUSE_MAX: Duration = Duration::from_secs(3);

/// One document in a config centre.
#[derive(PartialEq, Eq)]
struct Document {
    name: String,
    /// Or why there is none, with what to check.
    content: Result<Vec<u8>, &'static str>,
}

/// What a server holds at an address.
#[derive(PartialEq, Eq)]
struct Published {
    documents: Vec<Document>,
    warning: Option<String>,
}

/// How to talk to one server. Errors are causes, free of secrets.
trait Protocol {
    async fn fetch(&mut self) -> Result<Published, String>;

    /// Returns when the documents may differ from those last fetched, or at once if the server
    /// cannot tell.
    async fn wait(&mut self) -> Result<(), String>;

    /// The time between reads while [`wait`](Self::wait) keeps returning for nothing.
    fn poll_interval(&self) -> Duration {
        POLL
    }
}

type Mailbox = Arc<Mutex<Option<Reading>>>;

/// Dropping it ends the thread.
pub(crate) struct Listener {
    latest: Mailbox,
    is_unreachable: Arc<AtomicBool>,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    pub(super) fn start(address: Address) -> Result<Self, Error> {
        let name = address.name.clone();
        let failed = |cause: String| Error::Source(format!("{name}: {cause}"));
        let client = http::client(&address.servers[0]).map_err(failed)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failed(error.to_string()))?;
        let (latest, (stop, stopped)) = (Mailbox::default(), oneshot::channel());
        let is_unreachable = Arc::new(AtomicBool::new(false));
        let (mailbox, failing) = (Arc::clone(&latest), Arc::clone(&is_unreachable));
        let work = async move {
            let peers = address
                .servers
                .iter()
                .map(|server| (client.clone(), server.clone(), address.secret.clone()));
            match &address.centre {
                Centre::Nacos(place) => {
                    let servers = peers.map(|(client, server, secret)| {
                        Nacos::new(client, server, place.clone(), secret)
                    });
                    follow(servers.collect(), &address, &mailbox, &failing).await;
                }
                Centre::Apollo(place) => {
                    let servers = peers.map(|(client, server, secret)| {
                        Apollo::new(client, server, place.clone(), secret)
                    });
                    follow(servers.collect(), &address, &mailbox, &failing).await;
                }
            }
        };
        let run = move || _ = runtime.block_on(futures_util::future::select(pin!(work), stopped));
        let thread = std::thread::Builder::new().name("sluicegate-centre".to_owned()).spawn(run);
        thread
            .map(|_| Self { latest, is_unreachable, _stop: stop })
            .map_err(|error| failed(error.to_string()))
    }

    pub(super) fn poll(&self) -> Option<Reading> {
        self.latest.lock().take()
    }

    /// Whether the latest error is that no server could be read, and not a fault in the rules.
    pub(super) fn is_unreachable(&self) -> bool {
        self.is_unreachable.load(Relaxed)
    }
}

/// Stays with a server until it fails, and reports a failure once all of them have.
async fn follow(
    mut servers: Vec<impl Protocol>,
    address: &Address,
    mailbox: &Mailbox,
    is_unreachable: &AtomicBool,
) {
    let report = |reading: Result<Loaded, String>| {
        *mailbox.lock() =
            Some(reading.map_err(|cause| Error::Source(format!("{}: {cause}", address.name))));
    };
    let (mut known, mut pause) = (None, PAUSE_MIN);
    loop {
        let mut failure = None;
        for server in &mut servers {
            let mut interval = PAUSE_MIN;
            failure = loop {
                let started = Instant::now();
                let published = match server.fetch().await {
                    Ok(published) => published,
                    Err(cause) => break Some(cause),
                };
                if known.as_ref() == Some(&published) {
                    interval = (interval * 2).min(server.poll_interval());
                } else {
                    is_unreachable.store(false, Relaxed);
                    report(load(&published, &address.format));
                    (known, interval) = (Some(published), PAUSE_MIN);
                }
                pause = PAUSE_MIN;
                // A proxy may cut a long poll short. That is no failure unless the next read fails too.
                _ = server.wait().await;
                sleep_until(started + interval).await;
            };
        }
        is_unreachable.store(true, Relaxed);
        failure.into_iter().for_each(|cause| report(Err(cause)));
        known = None;
        sleep(pause).await;
        pause = (pause * 2).min(PAUSE_MAX);
    }
}

fn load(Published { documents, warning }: &Published, format: &Format) -> Result<Loaded, String> {
    let mut omissions = Vec::from_iter(warning.clone());
    let Format::Sentinel(namespace) = format else {
        let rules =
            Rules::parse(documents[0].as_file()?.text).map_err(|error| error.to_string())?;
        return Ok(Loaded { rules, omissions });
    };
    // Sentinel takes a missing document for no rules. With all of them missing, a wrong address is likelier.
    let has_any = documents.iter().any(|document| document.content.is_ok());
    let (missing, present): (Vec<_>, Vec<_>) =
        documents.iter().partition(|document| has_any && document.content.is_err());
    omissions.extend(
        missing.iter().map(|it| format!("{:?} is not published, so it has no rules", it.name)),
    );

    let files = present.into_iter().map(Document::as_file).collect::<Result<Vec<_>, _>>()?;
    let imported = import::sentinel_documents(&files, namespace.as_deref(), app_of)
        .map_err(|error| error.to_string())?;
    let rules = Rules::parse(&imported.yaml).map_err(|error| error.to_string())?;
    // `[]` says that there are no rules; a list of which none can be used is a mistake.
    if let Some(omission) = imported.omissions.first().filter(|_| rules.list().is_empty()) {
        return Err(omission.clone());
    }
    omissions.extend(imported.omissions);
    Ok(Loaded { rules, omissions })
}

/// Sentinel's token server finds a namespace's rules under `APP-flow-rules` and `APP-param-rules`.
fn app_of(document: &str) -> Option<&str> {
    ["-param-flow-rules", "-flow-rules", "-param-rules"]
        .iter()
        .find_map(|end| document.strip_suffix(end))
}

impl Document {
    fn as_file(&self) -> Result<File<'_>, String> {
        let name = &self.name;
        match self.content.as_deref().map(str::from_utf8) {
            Err(cause) => Err(format!("{name:?} {cause}")),
            Ok(Err(error)) => Err(format!("{name:?} is not UTF-8: {error}")),
            Ok(Ok(text)) if text.trim().is_empty() => Err(format!("{name:?} is empty")),
            Ok(Ok(text)) => Ok(File { name, text }),
        }
    }
}
