//! The bytes of a connection, whatever carries them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, sleep, timeout};

use super::unread::{Unread, UnreadBudget};

/// How long a client that is still sending gets to read its last reply.
const LINGER: Duration = Duration::from_secs(1);

/// TCP, a Unix socket or TLS.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// A connection's bytes. A write fails once the client has read nothing for the client timeout, or
/// when all clients together leave too much unread, so no front end needs to watch for either.
pub(crate) struct Stream {
    transport: Box<dyn Transport>,
    write_timeout: Duration,
    /// Runs while a write is blocked.
    stall: Option<Pin<Box<Sleep>>>,
    unread: Unread,
}

impl Stream {
    pub(crate) fn new(
        transport: Box<dyn Transport>,
        write_timeout: Duration,
        budget: Arc<UnreadBudget>,
    ) -> Self {
        Self { transport, write_timeout, stall: None, unread: Unread::new(budget) }
    }

    /// Whether no more replies should be made until the client has read those that wait.
    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.unread.is_scarce()
    }

    /// As [`watch`](Self::watch), for a write of `length` bytes.
    #[inline]
    fn watch_write(
        &mut self,
        cx: &mut Context<'_>,
        length: usize,
        write: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if !self.unread.set(if write.is_ready() { 0 } else { length }) {
            return Poll::Ready(Err(io::Error::other("clients leave too many replies unread")));
        }
        self.watch(cx, write)
    }

    /// Closes after a refusal. What the client still sends is read and dropped for a moment, since
    /// closing on unread bytes resets the connection and could lose the refusal.
    pub(crate) async fn close(mut self) {
        let _ = timeout(LINGER, async {
            self.shutdown().await?;
            tokio::io::copy(&mut self, &mut tokio::io::sink()).await
        })
        .await;
    }

    /// Fails a write that has been blocked for too long.
    #[inline]
    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.stall = None;
            return write;
        }
        ready!(
            self.stall.get_or_insert_with(|| Box::pin(sleep(self.write_timeout))).as_mut().poll(cx)
        );
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client reads no replies")))
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.transport).poll_write(cx, bytes);
        self.watch_write(cx, bytes.len(), write)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.transport).poll_write_vectored(cx, slices);
        self.watch_write(cx, slices.iter().map(|slice| slice.len()).sum(), write)
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A socket's flush is always ready, which says nothing about a blocked write.
        match Pin::new(&mut self.transport).poll_flush(cx) {
            Poll::Pending => self.watch(cx, Poll::Pending),
            flushed => flushed,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let write = Pin::new(&mut self.transport).poll_shutdown(cx);
        self.watch(cx, write)
    }
}
