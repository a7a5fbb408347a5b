//! Moving one connection's bytes.

use std::io;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::session::Session;
use super::{State, race};
use crate::context::Context;
use crate::net::Connection;

/// The least room for a read: 200 FLOW requests.
const READ_BYTES: usize = 4096;

/// Serves one connection until it ends or the server drains. An idle one is kept for good: Sentinel's
/// client sends no heartbeat.
pub(crate) async fn serve(mut connection: Connection, context: Arc<Context>, state: &State) {
    match converse(&mut connection, &context, state).await {
        Ok(()) => connection.stream.close().await,
        Err(cause) => tracing::debug!("sentinel: lost {}: {cause}", connection.peer),
    }
}

async fn converse(connection: &mut Connection, context: &Context, state: &State) -> io::Result<()> {
    let Connection { stream, peer, drain } = connection;
    let shares_host = peer.ip.is_some_and(|ip| ip.is_loopback());
    let (mut session, mut input) = (Session::new(context, state), Vec::with_capacity(READ_BYTES));
    let mut is_reading = true;
    // Set while the client owes the rest of a frame.
    let mut deadline = None;
    loop {
        let mut rest = &input[..];
        let is_garbled = session.run(&mut rest).is_err();
        let used = if is_garbled { input.len() } else { input.len() - rest.len() };
        input.drain(..used);
        if !session.output.is_empty() {
            if shares_host {
                race::let_the_caller_catch_up();
            }
            stream.write_all(&session.output).await?;
            stream.flush().await?;
            session.output.clear();
        }
        is_reading &= !is_garbled && !drain.has_begun();
        if !is_reading {
            session.leave();
            if session.awaited.is_empty() {
                return Ok(());
            }
        }
        let wants_input = is_reading && session.has_room();
        if input.is_empty() || !wants_input {
            deadline = None;
        } else if used > 0 || deadline.is_none() {
            deadline = Some(Instant::now() + context.client_timeout);
        }
        input.reserve(READ_BYTES / 2);
        tokio::select! {
            biased;
            Some(first) = session.awaited.next(), if !session.awaited.is_empty() => {
                let others = std::iter::from_fn(|| session.awaited.next().now_or_never()?);
                for (head, reply) in std::iter::once(first).chain(others) {
                    reply.write(head, &mut session.output);
                }
            }
            read = stream.read_buf(&mut input), if wants_input => is_reading = read? > 0,
            () = &mut *drain, if is_reading => {}
            Some(()) = OptionFuture::from(deadline.map(sleep_until)) => is_reading = false,
        }
    }
}
