//! Token servers as the store.
//!
//! The first healthy server leads: it takes the heartbeat. Batches take turns among it and the other
//! healthy servers that it knows as nodes of its own store. Servers that count apart are therefore
//! never used side by side, which would give each bucket twice over.

mod address;
mod link;
mod seal;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::{Document, Membership, NodeId, NodeReport};
use sluicegate_core::store::{BucketCharge, Failure, Shard, StoreRequest, Verdicts};
use sluicegate_core::{Error, FleetSecret, Key, Timestamp};
use tokio::time::{sleep, timeout};

use self::address::Address;
use self::link::{Link, Settings};
use self::seal::Sealer;
#[cfg(fuzzing)]
pub use self::serve::fuzz_batch;
pub use self::serve::{Permission, Served, ServedStore, serve};
use self::wire::{Body, Call, Entry, Reply};
use crate::backend::{
    Answer, Backend, CALL_TIMEOUT, Condition, DOCUMENT_TIMEOUT, Sealing, within_document_timeout,
};
use crate::{StoreOptions, reports};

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
    /// For calls that the server passes on to its own store, and no heartbeat should queue behind.
    slow: Link,
    secret: FleetSecret,
    /// `None` until the server has said how keys are sealed for it.
    sealer: Mutex<Option<Arc<Sealer>>>,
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
    membership: &Arc<Membership>,
) -> Result<Arc<dyn Backend>, Error> {
    let Address { scheme, token, token_source, endpoints } = Address::parse(options)?;
    let names: Vec<_> = endpoints.iter().map(ToString::to_string).collect();
    let server = |(endpoint, name): (_, &String)| {
        let settings = Settings {
            endpoint,
            token: token.clone(),
            token_source: token_source.clone(),
            idle_timeout: CALL_TIMEOUT.max(options.timeout),
        };
        Arc::new(Server {
            name: name.clone(),
            quick: Link::new(settings.clone()),
            bulky: Link::new(settings.clone()),
            slow: Link::new(Settings { idle_timeout: DOCUMENT_TIMEOUT, ..settings.clone() }),
            settings,
            secret: options.fleet_secret,
            sealer: Mutex::default(),
            state: Mutex::default(),
        })
    };
    Ok(Arc::new(Remote {
        address: format!("{scheme}://{}", names.join(",")),
        servers: endpoints.into_iter().zip(&names).map(server).collect(),
        membership: Arc::clone(membership),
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
        match (&reply, &mut *self.state.lock()) {
            (Ok(reply), state) => {
                (state.node, state.time) = (Some(reply.server), Some((reply.time, Instant::now())))
            }
            (Err(_), state) => state.is_down = true,
        }
        let named = |failure: Failure| Failure {
            cause: format!("{}: {}", self.name, failure.cause),
            ..failure
        };
        let body = reply.and_then(|reply| reply.body).map_err(named)?;
        if let Body::Ready(sealing) = &body {
            let sealer = Sealer::new(sealing.clone(), self.secret).map(Arc::new);
            *self.sealer.lock() = sealer.clone().ok();
            sealer.map_err(named)?;
        }
        Ok(body)
    }

    /// Asks the server how keys are sealed for it, unless it has said.
    async fn sealer(&self) -> Result<Arc<Sealer>, Failure> {
        if self.sealer.lock().is_none() {
            let hello = self.call(&self.quick, wire::encode(&Call::Hello)).await;
            hello.map_err(|failure| Failure::uncharged(failure.cause))?;
        }
        self.sealer.lock().clone().ok_or_else(unexpected)
    }

    async fn apply(
        &self,
        batch: &[StoreRequest],
    ) -> Result<Vec<Result<Verdicts, Failure>>, Failure> {
        // A server that has started afresh has a new secret, and answers the first try with it.
        for _ in 0..2 {
            let sealer = self.sealer().await?;
            let (time, heard_at) = self.state.lock().time.ok_or_else(unexpected)?;
            let not_after = time + (heard_at.elapsed() + self.settings.idle_timeout).into();
            let mut payload = wire::encode(&Call::Apply { not_after, sealing: sealer.fingerprint });
            for (position, one) in batch.iter().flat_map(|request| request.iter().enumerate()) {
                let entry = Entry {
                    starts_request: position == 0,
                    bucket: one.bucket.as_str(),
                    // This key holds no value, and a cluster takes from its buckets last.
                    key: if one.key == Key::SHARED { Key::SHARED } else { sealer.seal(one) },
                    charge: one.charge,
                    payload: one.payload.as_deref(),
                };
                payload = wire::append(payload, &entry);
            }
            match self.call(&self.quick, payload).await? {
                Body::Applied(answers) if answers.len() == batch.len() => return Ok(answers),
                Body::Ready(_) => {}
                _ => return Err(unexpected()),
            }
        }
        Err(Failure::uncharged(format_args!("{}: its hash secret keeps changing", self.name)))
    }

    /// Makes a call that may take seconds, on a connection of its own.
    async fn call_slowly(&self, call: &Call<'_>) -> Result<Body, Failure> {
        within_document_timeout(self.call(&self.slow, wire::encode(call))).await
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
    /// The first healthy server or, failing that, the first. From now on the servers are watched.
    fn leader(&self) -> &Server {
        self.watching.call_once(|| {
            for server in self.servers.iter().filter(|_| self.servers.len() > 1) {
                tokio::spawn(Arc::clone(server).watch(self.timeout * WATCH_TIMEOUTS));
            }
        });
        self.first_healthy()
    }

    fn first_healthy(&self) -> &Server {
        self.servers.iter().find(|server| server.is_up()).unwrap_or(&self.servers[0])
    }

    fn sealer(&self) -> Option<Arc<Sealer>> {
        self.first_healthy().sealer.lock().clone()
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

    /// A heartbeat may be repeated, so it goes on to the next server if one fails it.
    async fn report(&self, reports: BTreeMap<NodeId, NodeReport>) -> Result<(), Failure> {
        let reports = wire::encode_reports(&reports);
        let mut others = self.servers.len() - 1;
        loop {
            let server = self.leader();
            match self.report_to(server, &reports).await {
                Err(_) if others > 0 => server.state.lock().is_down = true,
                result => return result,
            }
            others -= 1;
        }
    }

    async fn report_to(&self, server: &Server, reports: &[u8]) -> Result<(), Failure> {
        let (node, seen) = (self.membership.node(), self.membership.document().revision);
        let topics = self.membership.topics().join("\n");
        let call = async {
            let sealing = server.sealer().await?.fingerprint;
            let call = Call::Heartbeat { node, reports, revision: seen, topics: &topics };
            Ok::<_, Failure>((sealing, server.call(&server.bulky, wire::encode(&call)).await?))
        };
        let (known, body) = tokio::select! {
            biased;
            reply = call => reply?,
            // A frozen server must not keep the heartbeat from one that is well.
            () = server.is_lost(), if self.servers.len() > 1 && server.is_up() => {
                let Failure { cause, .. } = Failure::no_answer(self.timeout * WATCH_TIMEOUTS);
                return Err(Failure::unknown(format_args!("{}: {cause}", server.name)));
            }
        };
        let Body::Heartbeat { sealing, reports, document } = body else {
            return Err(unexpected());
        };
        let reports = wire::decode_reports(&reports).map_err(Failure::unknown)?;
        *self.nodes.lock() = reports.keys().copied().collect();
        self.membership.incoming(reports);
        if let Some((revision, text)) = document {
            self.membership.replace_document(seen, Document { revision, text: text.into() });
        }
        if sealing != known {
            server.call(&server.quick, wire::encode(&Call::Hello)).await?;
        }
        Ok(())
    }
}

fn unexpected() -> Failure {
    Failure::unknown("the token server's reply does not answer the call")
}

impl Backend for Remote {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn condition(&self) -> Condition {
        Condition {
            is_token_server: true,
            is_sharded: self.servers.len() > 1,
            ..Condition::default()
        }
    }

    /// Any server takes any bucket.
    fn shard_of(&self, _: &BucketCharge) -> Shard {
        Shard::default()
    }

    fn seal(&self, bucket: &BucketCharge) -> Option<Key<'static>> {
        Some(self.sealer()?.seal(bucket))
    }

    fn sealing(&self) -> Option<Sealing> {
        Some(self.sealer()?.sealing.clone())
    }

    fn apply<'a>(&'a self, batch: &'a [StoreRequest], answer: Answer<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            match self.next().apply(batch).await {
                Ok(answers) => {
                    answers.into_iter().enumerate().for_each(|(at, one)| answer(at, one))
                }
                Err(failure) => (0..batch.len()).for_each(|at| answer(at, Err(failure.clone()))),
            }
        })
    }

    fn heartbeat(&self) -> BoxFuture<'_, Result<(), Failure>> {
        self.report(self.membership.outgoing()).boxed()
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        // If this fails, the report runs out by itself.
        self.report(reports::last(&self.membership)).map(drop).boxed()
    }

    fn swap_document(&self, seen: u64, text: String) -> BoxFuture<'_, Result<bool, Failure>> {
        Box::pin(async move {
            let swap = async {
                match self.leader().call_slowly(&Call::Swap { seen, text: &text }).await? {
                    Body::Swapped(is_swapped) => Ok(is_swapped),
                    _ => Err(unexpected()),
                }
            };
            reports::follow_swap(self, &self.membership, seen, &text, swap).await
        })
    }

    fn call_logs(&self, call: LogCall) -> BoxFuture<'_, Result<LogReply, Failure>> {
        Box::pin(async move {
            match self.leader().call_slowly(&Call::Logs(call)).await? {
                Body::Logs(reply) => Ok(reply),
                _ => Err(unexpected()),
            }
        })
    }
}
