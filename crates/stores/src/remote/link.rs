//! One connection to a token server, which is opened again whenever it is needed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{ErrorKind, RedisConnectionInfo, Value, cmd};
use sluicegate_core::store::Failure;
use tokio::sync::Mutex;

use super::address::Endpoint;
use crate::connection::Connection;
use crate::options::TokenSource;

const NOT_A_TOKEN_SERVER: &str = "that is not a token server's RESP port";

pub(super) struct Link {
    settings: Settings,
    /// Calls queue here in order while a connection is being opened.
    last_attempt: Mutex<Option<Attempt>>,
}

struct Attempt {
    connection: Result<Arc<Connection>, Failure>,
    ended_at: Instant,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) endpoint: Endpoint,
    pub(super) token: Option<String>,
    pub(super) token_source: Option<TokenSource>,
    /// A connection that owes a reply and is silent for this long is dead.
    pub(super) idle_timeout: Duration,
}

impl Link {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, last_attempt: Mutex::default() }
    }

    /// Sends the payload of one `SG.STORE`, and gives that of its reply.
    pub(super) async fn call(&self, payload: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let reply = self.connection().await?.call(cmd("SG.STORE").arg(payload)).await;
        if matches!(&reply, Ok(Value::ServerError(error)) if error.code() == "NOAUTH") {
            // The token has been revoked. A new connection shows the one that is now in force.
            *self.last_attempt.lock().await = None;
        }
        match reply {
            Ok(Value::BulkString(reply)) => Ok(reply),
            // A command that gets an error has been refused whole.
            Ok(Value::ServerError(error)) => match error.details().unwrap_or_default() {
                // Redis repeats the arguments of a command that it does not know.
                text if text.starts_with("unknown command") => {
                    Err(Failure::uncharged(NOT_A_TOKEN_SERVER))
                }
                text => Err(Failure::uncharged(
                    format!("{} {text}", error.code()).replace(char::is_control, " "),
                )),
            },
            Err(cause) if cause.kind() != ErrorKind::Parse => Err(Failure::unknown(cause)),
            _ => Err(Failure::unknown(NOT_A_TOKEN_SERVER)),
        }
    }

    async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let asked_at = Instant::now();
        let mut last = self.last_attempt.lock().await;
        // The calls that have waited for an attempt share its failure.
        let holds = |attempt: &&Attempt| match &attempt.connection {
            Ok(connection) => connection.end().is_none(),
            Err(_) => attempt.ended_at > asked_at,
        };
        if let Some(attempt) = last.as_ref().filter(holds) {
            return attempt.connection.clone();
        }
        let connection = self.open().await.map(Arc::new);
        last.insert(Attempt { connection, ended_at: Instant::now() }).connection.clone()
    }

    async fn open(&self) -> Result<Connection, Failure> {
        let Settings { endpoint, token, token_source, idle_timeout } = &self.settings;
        let token = token_source.as_ref().and_then(|source| source()).or_else(|| token.clone());
        let login =
            token.iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_password);
        Connection::open(endpoint.dial(), login, *idle_timeout).await.map_err(|cause| {
            match cause.kind() {
                ErrorKind::Parse => Failure::uncharged(NOT_A_TOKEN_SERVER),
                _ => Failure::uncharged(cause),
            }
        })
    }
}
