//! Moving one connection's bytes.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{self, Poll, ready};

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Sleep, sleep};

use super::Replies;
use super::session::{Session, Stop};
use crate::context::Context;
use crate::net::{Connection, Drain, Stream, UNREAD_BYTES_FREE};

/// The room for a connection's first read. It doubles whenever a read fills it.
const BUFFER_BYTES_MIN: usize = 2 * 1024;
/// The most that one connection reads before the others get a turn, and that an empty buffer keeps.
const BATCH_BYTES_MAX: usize = 64 * 1024;
/// No command is run while this much is waiting for the client to read it.
const UNREAD_BYTES_MAX: usize = 16 * 1024 * 1024;

/// Serves one connection until it ends or the server drains.
pub(crate) async fn serve(connection: Connection, context: Arc<Context>) {
    let Connection { stream, peer, drain } = connection;
    let input = Vec::with_capacity(BUFFER_BYTES_MIN);
    let mut conversation =
        Conversation { stream, drain, input, replies: Replies::default(), sent: 0, deadline: None };
    match conversation.converse(Session::new(&context, peer), &context).await {
        Ok(Ending::Close) => {}
        Ok(Ending::Linger) => conversation.stream.close().await,
        Err(cause) => tracing::debug!("resp: lost {peer}: {cause}"),
    }
}

struct Conversation {
    stream: Stream,
    drain: Drain,
    /// What has been read and not yet run.
    input: Vec<u8>,
    replies: Replies,
    /// How much of `replies` has been written.
    sent: usize,
    /// Runs while the client owes a token or the rest of a command.
    deadline: Option<Pin<Box<Sleep>>>,
}

enum Ending {
    Close,
    /// The client may still be sending.
    Linger,
}

enum Event {
    Input,
    End,
    Timeout,
}

impl Conversation {
    async fn converse(
        &mut self,
        mut session: Session<'_>,
        context: &Context,
    ) -> io::Result<Ending> {
        let ending = loop {
            let was_full = self.input.len() == self.input.capacity();
            let mut rest = &self.input[..];
            let unread_max = self.unread_max(&session);
            let stop = session.run(&mut rest, &mut self.replies, unread_max);
            let used = self.input.len() - rest.len();
            self.input.drain(..used);
            if self.replies.awaited() > 0 {
                self.replies.complete().await;
            }
            match stop {
                Stop::Closing => break Ending::Linger,
                Stop::Full => {
                    // A client that sends a long pipeline before it reads must not be waited for.
                    let must_wait = self.replies.bytes.len() >= unread_max || session.needs_auth();
                    poll_fn(|cx| match self.poll_send(cx) {
                        Poll::Pending if !must_wait => Poll::Ready(Ok(())),
                        sent => sent,
                    })
                    .await?;
                    continue;
                }
                Stop::NeedsInput if self.drain.has_begun() && self.input.is_empty() && used > 0 => {
                    break Ending::Linger;
                }
                Stop::NeedsInput => {}
            }
            if used > 0 && !session.needs_auth() {
                self.deadline = None;
            }
            if session.needs_auth() || !self.input.is_empty() {
                self.deadline.get_or_insert_with(|| Box::pin(sleep(context.client_timeout)));
            }
            self.make_room(was_full);
            if used >= BATCH_BYTES_MAX / 2 {
                tokio::task::yield_now().await;
            }
            match poll_fn(|cx| self.poll_event(cx)).await? {
                Event::Input => {}
                Event::End => break Ending::Close,
                Event::Timeout => {
                    let owed = if session.needs_auth() { "AUTH" } else { "the rest of a command" };
                    self.replies.error(format_args!("ERR timed out waiting for {owed}"));
                    break Ending::Close;
                }
            }
        };
        poll_fn(|cx| self.poll_send(cx)).await?;
        Ok(ending)
    }

    /// How many bytes of replies may wait before no more commands are run.
    fn unread_max(&self, session: &Session<'_>) -> usize {
        if session.needs_auth() || self.stream.is_congested() {
            UNREAD_BYTES_FREE
        } else {
            UNREAD_BYTES_MAX
        }
    }

    fn make_room(&mut self, was_full: bool) {
        let (length, capacity) = (self.input.len(), self.input.capacity());
        if length == capacity || (was_full && capacity < BATCH_BYTES_MAX) {
            self.input.reserve_exact(2 * capacity - length);
        } else if length < BATCH_BYTES_MAX / 2 {
            self.input.shrink_to(BATCH_BYTES_MAX);
        }
    }

    /// Sends what it can, and meanwhile waits for more to do.
    fn poll_event(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<Event>> {
        let _ = self.poll_send(cx)?;
        if let Poll::Ready(read) = pin!(self.stream.read_buf(&mut self.input)).poll(cx) {
            return Poll::Ready(read.map(|read| if read == 0 { Event::End } else { Event::Input }));
        }
        if self.input.is_empty() && self.drain.poll_unpin(cx).is_ready() {
            return Poll::Ready(Ok(Event::End));
        }
        match &mut self.deadline {
            Some(deadline) => deadline.poll_unpin(cx).map(|()| Ok(Event::Timeout)),
            None => Poll::Pending,
        }
    }

    fn poll_send(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        let bytes = &mut self.replies.bytes;
        if bytes.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.sent < bytes.len() {
            match Pin::new(&mut self.stream).poll_write(cx, &bytes[self.sent..])? {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(written) => self.sent += written,
                Poll::Pending => {
                    // Only unsent bytes count against the budget, so the sent ones must not pile up.
                    if self.sent > bytes.len() / 2 {
                        *bytes = bytes.split_off(std::mem::take(&mut self.sent));
                    }
                    return Poll::Pending;
                }
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.sent = 0;
        bytes.clear();
        bytes.shrink_to(2 * BATCH_BYTES_MAX);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sluicegate::{Limiter, Rules};
    use sluicegate_testkit::RespClient;
    use tokio::io::{AsyncWriteExt, DuplexStream};

    use super::*;
    use crate::config::Config;
    use crate::net::{Drainer, Peer, UnreadBudget};

    const BUDGET: usize = 4 << 20;
    const ECHO_BYTES: usize = 8 << 10;

    /// Lets the other tasks, which share this thread, do all that they can.
    async fn quiescence() {
        for _ in 0..200 {
            tokio::task::yield_now().await;
        }
    }

    /// Sends commands until the server takes no more, and returns how many bytes of replies it holds.
    async fn flood(client: &mut DuplexStream) -> usize {
        let command = RespClient::encode(&format!("ECHO {}", "x".repeat(ECHO_BYTES)));
        let mut held = 0;
        loop {
            tokio::select! {
                biased;
                written = client.write_all(&command) => match written {
                    Ok(()) => held += ECHO_BYTES,
                    Err(_) => return 0,
                },
                () = quiescence() => return held,
            }
        }
    }

    #[tokio::test]
    async fn clients_that_read_nothing_share_one_bound_and_leave_a_reader_alone() {
        let limiter = Limiter::new(Rules::default());
        let context = Arc::new(Context::new(limiter, Config::default()).unwrap());
        let (budget, drainer) = (UnreadBudget::new(BUDGET), Drainer::default());
        let connect = || {
            let (client, server) = tokio::io::duplex(1024);
            let stream =
                Stream::new(Box::new(server), Duration::from_hours(1), Arc::clone(&budget));
            let (peer, drain) = (Peer { ip: None, is_local: true }, drainer.watch());
            tokio::spawn(serve(Connection { stream, peer, drain }, Arc::clone(&context)));
            client
        };
        let mut clients: Vec<_> = (0..20).map(|_| connect()).collect();
        let mut held = Vec::new();
        for client in &mut clients {
            held.push(flood(client).await);
        }
        assert!(held[0] >= BUDGET / 2 && !held.contains(&0), "{held:?}");
        assert!(held.iter().sum::<usize>() <= BUDGET, "{held:?}");

        let mut oversized = connect();
        let command = RespClient::encode(&format!("ECHO {}", "x".repeat(BUDGET / 2 - 100)));
        oversized.write_all(&command).await.unwrap();
        assert_eq!(flood(&mut oversized).await, 0, "it should have been closed");

        let (mut reader, mut reply) = (connect(), [0; 7]);
        reader.write_all(b"PING\r\n").await.unwrap();
        reader.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, b"+PONG\r\n");

        drop(clients);
        quiescence().await;
        assert!(flood(&mut connect()).await >= BUDGET / 2, "the budget should be free again");
    }
}
