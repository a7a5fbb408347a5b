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
use super::session::{Session, Stop, UNREAD_BYTES_MAX};
use crate::context::Context;
use crate::net::{Connection, Drain, Stream};

/// The room for a connection's first read. It doubles whenever a read fills it.
const BUFFER_BYTES_MIN: usize = 2 * 1024;
/// The most that one connection reads before the others get a turn, and that an empty buffer keeps.
const BATCH_BYTES_MAX: usize = 64 * 1024;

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
            let stop = session.run(&mut rest, &mut self.replies);
            let used = self.input.len() - rest.len();
            self.input.drain(..used);
            if self.replies.awaited() > 0 {
                self.replies.complete().await;
            }
            match stop {
                Stop::Closing => break Ending::Linger,
                Stop::Full => {
                    // A client that sends a long pipeline before it reads must not be waited for.
                    let must_wait =
                        self.replies.bytes.len() >= UNREAD_BYTES_MAX || session.needs_auth();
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
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &bytes[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.sent = 0;
        bytes.clear();
        bytes.shrink_to(2 * BATCH_BYTES_MAX);
        Poll::Ready(Ok(()))
    }
}
