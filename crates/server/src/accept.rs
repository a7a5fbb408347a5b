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
use crate::net::{Connection, Drain, Listener, Peer, Socket, Stream, Tls, Worker};
use crate::{envoy, http, resp, response, sentinel};

/// The status listener has connection slots of its own, so that probes answer when the others are full.
const STATUS_CONNECTIONS_MAX: usize = 64;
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
    tls: Option<Tls>,
    slots: Arc<Semaphore>,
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
        tls: Option<Tls>,
        max_connections: usize,
    ) -> Self {
        let workers = workers.iter().map(|worker| worker.handle().clone()).collect();
        let slots = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        Self {
            context,
            sentinel: Arc::default(),
            workers,
            next_worker: AtomicUsize::new(0),
            tls,
            slots,
        }
    }

    /// Accepts until the server drains.
    pub(crate) async fn run(
        self: Arc<Self>,
        front_end: FrontEnd,
        listener: Listener,
        mut drain: Drain,
    ) {
        let tls = self.tls.as_ref().filter(|_| matches!(listener.address(), Address::Tcp(_)));
        let tls = tls.and_then(|tls| tls.acceptor(front_end));
        let slots = match front_end {
            FrontEnd::Status => Arc::new(Semaphore::new(STATUS_CONNECTIONS_MAX)),
            _ => Arc::clone(&self.slots),
        };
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
            } else if let Ok(slot) = Arc::clone(&slots).try_acquire_owned() {
                let (acceptor, tls, drain) = (Arc::clone(&self), tls.clone(), drain.clone());
                let worker = self.next_worker.fetch_add(1, Ordering::Relaxed) % self.workers.len();
                self.workers[worker].spawn(async move {
                    if let Err(cause) = acceptor.serve(front_end, socket, peer, tls, drain).await {
                        tracing::debug!("{front_end}: no connection with {peer}: {cause}");
                    }
                    drop(slot);
                });
            } else {
                let cause = "max number of clients reached (--max-connections)";
                refuser.refuse(socket, StatusCode::SERVICE_UNAVAILABLE, cause);
            }
        }
    }

    async fn serve(
        &self,
        front_end: FrontEnd,
        socket: Socket,
        peer: Peer,
        tls: Option<TlsAcceptor>,
        mut drain: Drain,
    ) -> io::Result<()> {
        let context = Arc::clone(&self.context);
        let mut transport = socket.register()?;
        if let Some(tls) = tls {
            transport = tokio::select! {
                secured = timeout(context.client_timeout, tls.accept(transport)).boxed() => Box::new(secured??),
                () = &mut drain => return Ok(()),
            };
        }
        let connection =
            Connection { stream: Stream::new(transport, context.client_timeout), peer, drain };
        // Boxed, so that no connection pays for the state of the largest front end.
        match front_end {
            FrontEnd::Http | FrontEnd::Status => {
                http::serve(front_end, connection, context).boxed()
            }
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
