//! Tells a server that is silent from one that is still carrying a large document.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::dial::Stream;

/// Counts the signs of life from the other end of a stream.
#[derive(Clone, Default)]
pub(super) struct IoActivity(Arc<AtomicU64>);

impl IoActivity {
    pub(super) fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn watch(&self, stream: Box<dyn Stream>) -> impl Stream + use<> {
        Watched { stream, activity: self.clone(), is_backed_up: false }
    }

    fn note(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

struct Watched {
    stream: Box<dyn Stream>,
    activity: IoActivity,
    /// A write proves the other end alive only if it had to wait for room.
    is_backed_up: bool,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer).map_ok(|()| self.activity.note())
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        if std::mem::replace(&mut self.is_backed_up, written.is_pending()) && written.is_ready() {
            self.activity.note();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
