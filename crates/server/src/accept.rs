//! The one accept loop, which every listener runs.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ::http::StatusCode;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::address::Address;
use crate::context::Context;
use crate::front_end::FrontEnd;
use crate::net::{
    Connection, Drain, Drainer, Listener, Peer, Socket, Stream, UnreadBudget, Worker,
};
use crate::{envoy, http, resp, response, sentinel};

/// The status listener has connection slots of its own, so that probes answer when the others are full.
const STATUS_CONNECTIONS_MAX: usize = 64;
/// When `--max-connections` are open, each listener that answers probes takes this many more for a
/// moment, so that idle clients cannot make a healthy server look dead.
const RESERVE_CONNECTIONS_MAX: usize = 32;
/// A connection in the reserve is asked to close after this long, and closed after twice as long.
const RESERVE_TIME: Duration = Duration::from_secs(1);
/// Keeps an accept that fails again and again from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);
/// A listener logs at most one refusal in this time, so that a flood cannot fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Hands connections to the workers in next_worker.
pub(crate) struct Acceptor {
    context: Arc<Context>,
    sentinel: Arc<sentinel::State>,
    workers: Vec<Handle>,
    next_worker: AtomicUsize,
    slots: Arc<Semaphore>,
    unread: Arc<UnreadBudget>,
}

/// A connection that has a slot, and has yet to be read from.
struct Accepted {
    front_end: FrontEnd,
    socket: Socket,
    peer: Peer,
    tls: Option<TlsAcceptor>,
    is_in_reserve: bool,
}

/// One listener's way of turning a connection away.
struct Refuser {
    front_end: FrontEnd,
    is_encrypted: bool,
    warned_at: Option<Instant>,
    /// A descriptor to give up when none is left, so that a client can still be told.
    spare: Option<File>,
}

impl Acceptor {
    pub(crate) fn new(
        context: Arc<Context>,
        workers: &[Worker],
        max_connections: usize,
        max_unread_bytes: usize,
    ) -> Self {
        let workers = workers.iter().map(|worker| worker.handle().clone()).collect();
        let slots = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        Self {
            context,
            sentinel: Arc::default(),
            workers,
            next_worker: AtomicUsize::new(0),
            slots,
            unread: UnreadBudget::new(max_unread_bytes),
        }
    }

    /// Accepts until the server drains.
    pub(crate) async fn run(
        self: Arc<Self>,
        front_end: FrontEnd,
        listener: Listener,
        mut drain: Drain,
    ) {
        let tls =
            self.context.tls.as_ref().filter(|_| matches!(listener.address(), Address::Tcp(_)));
        let tls = tls.and_then(|tls| tls.acceptor(front_end));
        let slots = match front_end {
            FrontEnd::Status => Arc::new(Semaphore::new(STATUS_CONNECTIONS_MAX)),
            _ => Arc::clone(&self.slots),
        };
        let reserve = Arc::new(Semaphore::new(match front_end {
            FrontEnd::Http | FrontEnd::Grpc => RESERVE_CONNECTIONS_MAX,
            _ => 0,
        }));
        let mut refuser =
            Refuser { front_end, is_encrypted: tls.is_some(), warned_at: None, spare: spare() };
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut drain => return,
                accepted = listener.accept() => accepted,
            };
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(cause) => {
                    refuser.recover(&listener, &cause).await;
                    continue;
                }
            };
            if !self.context.access.admits(peer) {
                refuser.refuse(
                    socket,
                    StatusCode::FORBIDDEN,
                    format_args!("{peer} is not in --allow"),
                );
                continue;
            }
            let take = |slots: &Arc<Semaphore>| Arc::clone(slots).try_acquire_owned().ok();
            let regular = take(&slots);
            let is_in_reserve = regular.is_none();
            let Some(slot) = regular.or_else(|| take(&reserve)) else {
                refuser.refuse(socket, StatusCode::SERVICE_UNAVAILABLE, http::TOO_MANY_CLIENTS);
                continue;
            };
            if is_in_reserve {
                refuser.warn(http::TOO_MANY_CLIENTS);
            }
            let accepted = Accepted { front_end, socket, peer, tls: tls.clone(), is_in_reserve };
            let (acceptor, drain) = (Arc::clone(&self), drain.clone());
            let worker = self.next_worker.fetch_add(1, Ordering::Relaxed) % self.workers.len();
            self.workers[worker].spawn(async move {
                let served = match is_in_reserve {
                    false => acceptor.serve(accepted, drain).await,
                    true => acceptor.serve_briefly(accepted, drain).boxed().await,
                };
                if let Err(cause) = served {
                    tracing::debug!("{front_end}: no connection with {peer}: {cause}");
                }
                drop(slot);
            });
        }
    }

    async fn serve_briefly(&self, accepted: Accepted, drain: Drain) -> io::Result<()> {
        let own = Drainer::default();
        let expire = async {
            let _ = timeout(RESERVE_TIME, drain.clone()).await;
            own.begin();
            sleep(RESERVE_TIME).await;
        };
        tokio::select! {
            served = self.serve(accepted, own.watch()) => served,
            () = expire => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    async fn serve(&self, accepted: Accepted, mut drain: Drain) -> io::Result<()> {
        let Accepted { front_end, socket, peer, tls, is_in_reserve } = accepted;
        let context = Arc::clone(&self.context);
        let mut transport = socket.register()?;
        if let Some(tls) = tls {
            transport = tokio::select! {
                secured = timeout(context.client_timeout, tls.accept(transport)).boxed() => Box::new(secured??),
                () = &mut drain => return Ok(()),
            };
        }
        let stream = Stream::new(transport, context.client_timeout, Arc::clone(&self.unread));
        let connection = Connection { stream, peer, drain };
        // Boxed, so that no connection pays for the state of the largest front end.
        match front_end {
            FrontEnd::Status => http::serve(http::Scope::Status, connection, context).boxed(),
            FrontEnd::Http if is_in_reserve => {
                http::serve(http::Scope::Reserve, connection, context).boxed()
            }
            FrontEnd::Http => http::serve(http::Scope::All, connection, context).boxed(),
            FrontEnd::Resp => resp::serve(connection, context).boxed(),
            FrontEnd::Grpc => envoy::serve(connection, context).boxed(),
            FrontEnd::Sentinel => sentinel::serve(connection, context, &self.sentinel).boxed(),
        }
        .await;
        Ok(())
    }
}

impl Refuser {
    fn refuse(&mut self, socket: Socket, status: StatusCode, cause: impl Display) {
        self.warn(format_args!("refused a connection: {cause}"));
        socket.refuse(&match self.front_end {
            _ if self.is_encrypted => Vec::new(),
            FrontEnd::Http | FrontEnd::Status => response::refusal(status, &cause),
            FrontEnd::Resp => resp::refusal(&cause),
            FrontEnd::Grpc | FrontEnd::Sentinel => Vec::new(),
        });
    }

    /// After a failed accept. If descriptors ran out, the client would wait in the backlog unanswered.
    async fn recover(&mut self, listener: &Listener, cause: &io::Error) {
        self.warn(format_args!("cannot accept a connection: {cause}"));
        if spare().is_none() {
            self.spare = None;
            while let Some(Ok((socket, _))) = listener.accept().now_or_never() {
                self.refuse(socket, StatusCode::SERVICE_UNAVAILABLE, "out of file descriptors");
            }
            self.spare = spare();
        }
        sleep(ACCEPT_PAUSE).await;
    }

    fn warn(&mut self, message: impl Display) {
        if self.warned_at.is_none_or(|then| then.elapsed() >= WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("{}: {message}", self.front_end);
        }
    }
}

fn spare() -> Option<File> {
    File::open("/dev/null").ok()
}
