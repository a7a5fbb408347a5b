//! Token servers as the store.
//!
//! The first healthy server leads: it takes the heartbeat. Batches take turns among it and the other
//! healthy servers that it knows as nodes of its own store. Servers that count apart are therefore
//! never used side by side, which would give each bucket twice over.

mod address;
mod link;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sluicegate_core::Timestamp;
use tokio::time::{sleep, timeout};

use self::address::Address;
use self::link::{Link, Settings};
pub use self::serve::Permission;
use self::wire::{Body, Call, Entry, Reply};
use super::backend::{Answer, Backend, Beat, DOCUMENT_PATIENCE, Failure, News, CALL_TIMEOUT, Request};
use super::trip::no_answer;
use sluicegate_core::Error;
use crate::store::{Document, Membership, NodeId, StoreOptions};

/// How often each of several servers is asked whether it is there.
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// A server that takes this many timeouts to say so is passed over. One slow answer is no reason to
/// move to a server that may count apart.
const WATCH_TIMEOUTS: u32 = 4;

struct Remote {
    address: String,
    servers: Vec<Arc<Server>>,
    membership: Arc<Membership>,
    timeout: Duration,
    watching: Once,
    turn: AtomicUsize,
    /// The nodes on the store of the server that took the last heartbeat.
    nodes: Mutex<Vec<NodeId>>,
}

struct Server {
    name: String,
    settings: Settings,
    /// For batches and hellos.
    quick: Link,
    /// For heartbeats, which may bring a document that no batch should queue behind.
    bulky: Link,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    is_down: bool,
    node: Option<NodeId>,
    /// A reading of its clock, and when that arrived.
    time: Option<(Timestamp, Instant)>,
}

/// The client of the token servers that `options` name. It connects when it is first used.
pub(super) fn open(
    options: &StoreOptions,
    board: &Arc<Membership>,
) -> Result<Arc<dyn Backend>, Error> {
    let Address { scheme, token, endpoints } = Address::parse(options)?;
    let names: Vec<_> = endpoints.iter().map(ToString::to_string).collect();
    let server = |(endpoint, name): (_, &String)| {
        let settings =
            Settings { endpoint, token: token.clone(), patience: CALL_TIMEOUT.max(options.timeout) };
        Arc::new(Server {
            name: name.clone(),
            quick: Link::new(settings.clone()),
            bulky: Link::new(settings.clone()),
            settings,
            state: Mutex::default(),
        })
    };
    Ok(Arc::new(Remote {
        address: format!("{scheme}://{}", names.join(",")),
        servers: endpoints.into_iter().zip(&names).map(server).collect(),
        membership: Arc::clone(board),
        timeout: options.timeout,
        watching: Once::new(),
        turn: 0.into(),
        nodes: Mutex::default(),
    }))
}

impl Server {
    async fn call(&self, link: &Link, payload: Vec<u8>) -> Result<Body, Failure> {
        let reply = link.call(payload).await.and_then(|bytes| {
            wire::decode::<Reply>(&bytes).map(|(reply, _)| reply).map_err(Failure::unknown)
        });
        let mut state = self.state.lock();
        match &reply {
            Ok(reply) => {
                (state.node, state.time) = (Some(reply.server), Some((reply.time, Instant::now())))
            }
            Err(_) => state.is_down = true,
        }
        let named = |failure: Failure| Failure {
            cause: format!("{}: {}", self.name, failure.cause),
            ..failure
        };
        reply.and_then(|reply| reply.body).map_err(named)
    }

    async fn watch(self: Arc<Self>, patience: Duration) {
        loop {
            let hello = timeout(patience, self.call(&self.quick, wire::encode(&Call::Hello))).await;
            self.state.lock().is_down = !matches!(hello, Ok(Ok(_)));
            sleep(WATCH_EVERY).await;
        }
    }

    fn is_up(&self) -> bool {
        !self.state.lock().is_down
    }

    /// Finishes once the server is passed over.
    async fn is_lost(&self) {
        while self.is_up() {
            sleep(WATCH_EVERY).await;
        }
    }
}

impl Remote {
    /// The first healthy server or, failing that, the first.
    fn leader(&self) -> &Server {
        self.watching.call_once(|| {
            for server in self.servers.iter().filter(|_| self.servers.len() > 1) {
                tokio::spawn(Arc::clone(server).watch(self.timeout * WATCH_TIMEOUTS));
            }
        });
        self.servers.iter().find(|server| server.is_up()).unwrap_or(&self.servers[0])
    }

    /// The server for the next batch.
    fn next(&self) -> &Server {
        let (leader, nodes) = (self.leader(), self.nodes.lock());
        let shares_store = |server: &Server| {
            let state = *server.state.lock();
            !state.is_down && state.node.is_some_and(|node| nodes.binary_search(&node).is_ok())
        };
        if !shares_store(leader) {
            return leader;
        }
        let sharing = || self.servers.iter().filter(|server| shares_store(server));
        let turn = self.turn.fetch_add(1, Relaxed) % sharing().count().max(1);
        sharing().nth(turn).map_or(leader, |server| server)
    }

    async fn beat_on(&self, server: &Server, beat: &Beat) -> Result<News, Failure> {
        let (revision, topics) = (beat.revision, self.membership.topics().join("\n"));
        let call =
            Call::Beat { node: beat.node, post: beat.post.as_deref(), revision, topics: &topics };
        let body = tokio::select! {
            biased;
            body = server.call(&server.bulky, wire::encode(&call)) => body?,
            // A frozen server must not keep the heartbeat from one that is well.
            () = server.is_lost(), if self.servers.len() > 1 && server.is_up() => {
                let cause = no_answer(self.timeout * WATCH_TIMEOUTS);
                return Err(Failure::unknown(format_args!("{}: {cause}", server.name)));
            }
        };
        let Body::News { nodes, posts, document } = body else { return Err(unexpected()) };
        *self.nodes.lock() = nodes;
        let document = document.map(|(revision, text)| Document { revision, text: text.into() });
        let author = server.state.lock().node.ok_or_else(unexpected)?;
        Ok(News { posts: vec![(author, posts)], document })
    }
}

fn unexpected() -> Failure {
    Failure::unknown("the token server's reply does not answer the call")
}

impl Backend for Remote {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn settle<'a>(&'a self, batch: &'a [Request], answer: Answer<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let server = self.next();
            let time = server.state.lock().time;
            let not_after =
                time.map(|(time, at)| time + (at.elapsed() + server.settings.patience).into());
            let mut payload = wire::encode(&Call::Settle { not_after });
            for (position, line) in batch.iter().flat_map(|request| request.iter().enumerate()) {
                let (rule, key) = (line.bucket.as_str(), line.key.clone());
                payload = wire::append(
                    payload,
                    &Entry { starts_request: position == 0, rule, key, charge: line.charge },
                );
            }
            let failure = match server.call(&server.quick, payload).await {
                Ok(Body::Settled(answers)) if answers.len() == batch.len() => {
                    return answers
                        .into_iter()
                        .enumerate()
                        .for_each(|(position, one)| answer(position, one));
                }
                Ok(_) => unexpected(),
                Err(failure) => failure,
            };
            (0..batch.len()).for_each(|position| answer(position, Err(failure.clone())));
        })
    }

    /// A heartbeat may be repeated, so it goes on to the next server if one fails it.
    fn beat(&self, beat: Beat) -> BoxFuture<'_, Result<News, Failure>> {
        Box::pin(async move {
            let mut others = self.servers.len() - 1;
            loop {
                let server = self.leader();
                match self.beat_on(server, &beat).await {
                    Err(_) if others > 0 => server.state.lock().is_down = true,
                    news => return news,
                }
                others -= 1;
            }
        })
    }

    fn swap_document(&self, seen: u64, text: String) -> BoxFuture<'_, Result<bool, Failure>> {
        Box::pin(async move {
            let server = self.leader();
            let link =
                Link::new(Settings { patience: DOCUMENT_PATIENCE, ..server.settings.clone() });
            match server.call(&link, wire::encode(&Call::Swap { seen, text: &text })).await? {
                Body::Swapped(swapped) => Ok(swapped),
                _ => Err(unexpected()),
            }
        })
    }
}
