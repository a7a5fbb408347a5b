//! One connection to one server, kept open by a task of its own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, InfoDict, Pipeline, RedisError, Value, cmd, pipe};
use sluicegate_core::store::Failure;
use sluicegate_core::{Micros, Timestamp};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::address::{Host, Login};
use super::proxy::ProxyDetector;
use super::{heartbeat, script};
use crate::backend::CALL_TIMEOUT;
use crate::connection::{Connection, End};
use crate::dial::Dialer;

/// A server that has not answered for this long, or for the store's timeout if that is longer, is down.
pub(super) const IDLE_TIMEOUT: Duration = CALL_TIMEOUT.saturating_sub(Duration::from_millis(100));
const REDIAL_AFTER: Duration = Duration::from_millis(100);

/// A Lua script.
pub(super) struct Script {
    pub(super) text: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub(super) const fn new(text: &'static str) -> Self {
        Self { text, hash: OnceLock::new() }
    }

    pub(super) fn hash(&self) -> &str {
        self.hash.get_or_init(|| redis::Script::new(self.text).get_hash().to_owned())
    }
}

/// How to get into a server.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) dialer: Dialer,
    /// The next is tried only if the server turns this one down.
    pub(super) logins: Vec<Login>,
    /// Whether it holds buckets, as opposed to being a Redis Sentinel.
    pub(super) holds_data: bool,
    /// For an address that may be a proxy's.
    pub(super) proxy: Option<Arc<ProxyDetector>>,
    /// A server that is silent for this long is down.
    pub(super) idle_timeout: Duration,
}

#[derive(Clone)]
enum State {
    Dialling,
    Up(Arc<Session>),
    Down(String),
}

/// An open connection.
pub(super) struct Session {
    host: Host,
    connection: Connection,
    /// The server's time as last heard, and when that was.
    clock: Mutex<(Timestamp, Instant)>,
}

impl Session {
    /// The time on the server's clock, or a little earlier.
    pub(super) fn now(&self) -> Timestamp {
        let (time, heard_at) = *self.clock.lock();
        time + heard_at.elapsed().into()
    }

    pub(super) fn set_clock(&self, time: Timestamp) {
        *self.clock.lock() = (time, Instant::now());
    }

    /// Closes the connection; the server counts as down until a new one is open.
    pub(super) fn close(&self, cause: &str) {
        self.connection.fail(&cause);
    }

    /// The server's reply, which may be an error.
    pub(super) async fn call(&self, command: &Cmd) -> Result<Value, Failure> {
        self.connection.call(command).await.map_err(|cause| self.unanswered(&cause))
    }

    /// The server's replies, any of which may be an error.
    pub(super) async fn call_all(&self, commands: &Pipeline) -> Result<Vec<Value>, Failure> {
        self.connection.call_all(commands).await.map_err(|cause| self.unanswered(&cause))
    }

    fn unanswered(&self, cause: &RedisError) -> Failure {
        Failure::unknown(format_args!("{}: {cause}", self.host))
    }

    /// Reads the clock, loads the scripts and checks the eviction policy. The server may refuse any of
    /// these: a script call sets the clock and loads its script too.
    async fn prepare(&self, has_warned: &mut bool) -> Result<(), Failure> {
        let mut commands = pipe();
        commands.cmd("TIME").cmd("INFO").arg("memory");
        for script in [&script::APPLY, &heartbeat::HEARTBEAT] {
            commands.cmd("SCRIPT").arg("LOAD").arg(script.text);
        }
        let mut replies = self.call_all(&commands).await?.into_iter();
        if let Some(Ok((seconds, micros))) = replies.next().map(<(u64, u64)>::from_redis_value) {
            self.set_clock(Timestamp(micros) + Micros::from_secs(seconds));
        }
        if let Some(Ok(info)) = replies.next().map(InfoDict::from_redis_value)
            && let Some(policy) = info.get::<String>("maxmemory_policy")
            && policy != "noeviction"
            && !std::mem::replace(has_warned, true)
        {
            tracing::warn!(
                server = %self.host,
                policy,
                "Redis's eviction policy can drop buckets, which hands their usage back; set maxmemory-policy to noeviction"
            );
        }
        Ok(())
    }
}

pub(super) struct Link {
    pub(super) host: Host,
    state: watch::Receiver<State>,
    is_full: AtomicBool,
    /// Ends with the link.
    _task: JoinSet<()>,
}

impl Link {
    pub(super) fn open(host: Host, access: Access) -> Self {
        let (publish, state) = watch::channel(State::Dialling);
        let mut task = JoinSet::new();
        task.spawn(keep_open(host.clone(), access, publish));
        Self { host, state, is_full: false.into(), _task: task }
    }

    /// Whether the server was last found to have no room for new buckets.
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    pub(super) fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, Relaxed);
    }

    /// The open connection. This waits for a first attempt, but not for a server known to be down.
    pub(super) async fn session(&self) -> Result<Arc<Session>, Failure> {
        let down = |cause: &str| Failure::uncharged(format_args!("{}: {cause}", self.host));
        let mut states = self.state.clone();
        loop {
            match &*states.borrow_and_update() {
                State::Up(session) => match session.connection.end() {
                    None => return Ok(Arc::clone(session)),
                    Some(End::Failed(cause)) => return Err(down(&cause)),
                    // The task is about to dial again.
                    Some(End::Closed) => {}
                },
                State::Down(cause) => return Err(down(cause)),
                State::Dialling => {}
            }
            states.changed().await.map_err(|_| down("the limiter is closing"))?;
        }
    }
}

async fn keep_open(host: Host, access: Access, state: watch::Sender<State>) {
    let mut has_warned = false;
    loop {
        let started = Instant::now();
        match serve(&host, &access, &state, &mut has_warned).await {
            // Servers and proxies close idle connections, so calls may wait for the next.
            Ok(()) if started.elapsed() > REDIAL_AFTER => _ = state.send_replace(State::Dialling),
            ended => {
                let cause = ended.err().unwrap_or_else(|| "the connection was closed".into());
                state.send_replace(State::Down(cause));
                sleep(REDIAL_AFTER).await;
            }
        }
    }
}

/// Opens a connection and serves it until the other end closes it, or it fails.
async fn serve(
    host: &Host,
    access: &Access,
    state: &watch::Sender<State>,
    has_warned: &mut bool,
) -> Result<(), String> {
    let mut refusal = "the server needs a password; write it in the address as `:PASSWORD@`".into();
    for login in &access.logins {
        let dial = access.dialer.dial(&host.name, host.port);
        let connection = match Connection::open(dial, login.settings(), access.idle_timeout).await {
            Ok(connection) => connection,
            Err(cause) if cause.is_io_error() => return Err(cause.to_string()),
            Err(cause) => {
                refusal = cause.to_string();
                continue;
            }
        };
        let clock = Mutex::new((jiff::Timestamp::now().into(), Instant::now()));
        let session = Arc::new(Session { host: host.clone(), connection, clock });
        let greeted = async {
            let reply = session.call(&cmd("PING")).await?;
            let is_in = !matches!(reply, Value::ServerError(error) if error.code() == "NOAUTH");
            if is_in && access.holds_data {
                let probe = OptionFuture::from(access.proxy.as_ref().map(|it| it.probe(&session)));
                let (prepared, probed) = join(session.prepare(has_warned), probe).await;
                prepared.and(probed.unwrap_or(Ok(())))?;
            }
            Ok::<_, Failure>(is_in)
        };
        match greeted.await {
            Ok(false) => continue,
            Ok(true) => _ = state.send_replace(State::Up(Arc::clone(&session))),
            Err(_) => {}
        }
        session.connection.ended().await;
        return match session.connection.end() {
            Some(End::Failed(cause)) => Err(cause),
            _ => Ok(()),
        };
    }
    Err(refusal)
}
