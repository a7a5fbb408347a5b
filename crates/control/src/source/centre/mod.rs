//! Follows a config centre from a thread of its own.

mod address;
mod apollo;
mod http;
mod nacos;

use std::pin::pin;
use std::sync::Arc;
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
/// The pause after a failure doubles up to this.
const PAUSE_MAX: Duration = Duration::from_secs(3);

const NOT_PUBLISHED: &str = "is not published";

/// One document in a config centre.
#[derive(Clone, PartialEq, Eq)]
struct Document {
    name: String,
    /// Or why there is none, such as [`NOT_PUBLISHED`].
    content: Result<Vec<u8>, &'static str>,
}

/// How to talk to one server. Errors are causes, free of secrets.
trait Protocol {
    async fn fetch(&mut self) -> Result<Vec<Document>, String>;

    /// Returns when the documents may differ from those last fetched.
    async fn wait(&mut self) -> Result<(), String>;
}

type Mailbox = Arc<Mutex<Option<Reading>>>;

/// Dropping it ends the thread.
pub(crate) struct Listener {
    latest: Mailbox,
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
        let mailbox = Arc::clone(&latest);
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
                    follow(servers.collect(), &address, &mailbox).await;
                }
                Centre::Apollo(place) => {
                    let servers = peers.map(|(client, server, secret)| {
                        Apollo::new(client, server, place.clone(), secret)
                    });
                    follow(servers.collect(), &address, &mailbox).await;
                }
            }
        };
        let run = move || _ = runtime.block_on(futures_util::future::select(pin!(work), stopped));
        let thread = std::thread::Builder::new().name("sluicegate-centre".to_owned()).spawn(run);
        thread.map(|_| Self { latest, _stop: stop }).map_err(|error| failed(error.to_string()))
    }

    pub(super) fn poll(&self) -> Option<Reading> {
        self.latest.lock().take()
    }
}

/// Stays with a server until it fails, and reports a failure once all of them have.
async fn follow(mut servers: Vec<impl Protocol>, address: &Address, mailbox: &Mailbox) {
    let report = |reading: Result<Loaded, String>| {
        *mailbox.lock() =
            Some(reading.map_err(|cause| Error::Source(format!("{}: {cause}", address.name))));
    };
    let (mut known, mut pause) = (None, PAUSE_MIN);
    loop {
        let mut failure = None;
        for server in &mut servers {
            failure = loop {
                let started = Instant::now();
                let documents = match server.fetch().await {
                    Ok(documents) => documents,
                    Err(cause) => break Some(cause),
                };
                if known.as_ref() != Some(&documents) {
                    report(load(&documents, &address.format));
                    known = Some(documents);
                }
                pause = PAUSE_MIN;
                // A proxy may cut a long poll short. That is no failure unless the next read fails too.
                let is_held = server.wait().await.is_ok();
                sleep_until(started + if is_held { PAUSE_MIN } else { PAUSE_MIN * 5 }).await;
            };
        }
        failure.into_iter().for_each(|cause| report(Err(cause)));
        known = None;
        sleep(pause).await;
        pause = (pause * 2).min(PAUSE_MAX);
    }
}

fn load(documents: &[Document], format: &Format) -> Result<Loaded, String> {
    let files = documents.iter().map(Document::as_file).collect::<Result<Vec<_>, _>>()?;
    let Format::Sentinel(namespace) = format else {
        let rules = Rules::parse(files[0].text).map_err(|error| error.to_string())?;
        return Ok(Loaded { rules, omissions: Vec::new() });
    };
    let imported =
        import::sentinel(&files, namespace.as_deref()).map_err(|error| error.to_string())?;
    let rules = Rules::parse(&imported.yaml).map_err(|error| error.to_string())?;
    match imported.omissions.first() {
        // `[]` says that there are no rules; a list of which none can be used is a mistake.
        Some(omission) if rules.list().is_empty() => Err(omission.clone()),
        _ => Ok(Loaded { rules, omissions: imported.omissions }),
    }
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
