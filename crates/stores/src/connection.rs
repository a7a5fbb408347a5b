//! One pipelined RESP connection, to Redis or to a token server. Nothing is ever sent twice here.

use std::io;
use std::pin::pin;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisError, RedisResult, Value};
use sluicegate_core::store::Failure;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::activity::IoActivity;
use crate::dial::Stream;

/// Why a connection takes no more calls.
#[derive(Clone)]
pub(crate) enum End {
    /// The other end closed it, as servers and proxies do with idle ones.
    Closed,
    Failed(#[cfg_attr(not(feature = "redis"), expect(dead_code))] String),
}

/// An open connection. Calls that are on their way when it [fails](Self::fail) still get their replies.
pub(crate) struct Connection {
    multiplexed: MultiplexedConnection,
    activity: IoActivity,
    /// A connection that owes a reply and is silent for this long has failed.
    idle_timeout: Duration,
    end: watch::Sender<Option<End>>,
    /// Reads and writes until the connection is dropped.
    _carrier: JoinSet<()>,
}

fn silent(idle_timeout: Duration) -> RedisError {
    io::Error::new(io::ErrorKind::TimedOut, Failure::no_answer(idle_timeout).cause).into()
}

impl Connection {
    /// Dials and logs in. Any error but one of I/O is the server's answer to the login.
    pub(crate) async fn open(
        dial: impl Future<Output = io::Result<Box<dyn Stream>>>,
        login: RedisConnectionInfo,
        idle_timeout: Duration,
    ) -> RedisResult<Self> {
        let (activity, login) = (IoActivity::default(), login.set_skip_set_lib_name());
        let stream = timeout(idle_timeout, dial).await.map_err(|_| silent(idle_timeout))??;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let log_in = MultiplexedConnection::new_with_config(&login, activity.watch(stream), config);
        let (multiplexed, carry) =
            timeout(idle_timeout, log_in).await.map_err(|_| silent(idle_timeout))??;
        let (end, mut carrier) = (watch::Sender::new(None), JoinSet::new());
        let ended = end.clone();
        carrier.spawn(async move {
            carry.await;
            ended.send_modify(|end| _ = end.get_or_insert(End::Closed));
        });
        Ok(Self { multiplexed, activity, idle_timeout, end, _carrier: carrier })
    }

    /// Why it has ended, if it has.
    pub(crate) fn end(&self) -> Option<End> {
        self.end.borrow().clone()
    }

    #[cfg(feature = "redis")]
    pub(crate) async fn ended(&self) {
        _ = self.end.subscribe().wait_for(Option::is_some).await;
    }

    /// Ends it.
    pub(crate) fn fail(&self, cause: &impl ToString) {
        self.end.send_replace(Some(End::Failed(cause.to_string())));
    }

    /// The server's reply, which may be an error.
    pub(crate) async fn call(&self, command: &Cmd) -> RedisResult<Value> {
        self.wait(self.multiplexed.clone().send_packed_command(command)).await
    }

    /// The server's replies, any of which may be an error.
    #[cfg(feature = "redis")]
    pub(crate) async fn call_all(&self, commands: &redis::Pipeline) -> RedisResult<Vec<Value>> {
        self.wait(self.multiplexed.clone().send_packed_commands(commands, 0, commands.len())).await
    }

    async fn wait<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        let mut reply = pin!(reply);
        loop {
            let activity = self.activity.count();
            let result = match timeout(self.idle_timeout, &mut reply).await {
                Ok(result) => result,
                Err(_) if self.activity.count() != activity => continue,
                Err(_) => Err(silent(self.idle_timeout)),
            };
            return result.inspect_err(|cause| self.fail(cause));
        }
    }
}
