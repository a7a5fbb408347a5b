//! Telling connections that the server shuts down, and waiting for them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

/// The server's end.
#[derive(Clone, Default)]
pub(crate) struct Drainer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    has_begun: AtomicBool,
    begun: Arc<Notify>,
    watchers: Mutex<usize>,
    all_gone: Condvar,
}

impl Drainer {
    pub(crate) fn watch(&self) -> Drain {
        *self.0.watchers.lock() += 1;
        let begun = Box::pin(Arc::clone(&self.0.begun).notified_owned());
        Drain { drainer: self.clone(), begun, waker: None }
    }

    /// Makes every [`Drain`] ready.
    pub(crate) fn begin(&self) {
        self.0.has_begun.store(true, Ordering::SeqCst);
        self.0.begun.notify_waiters();
    }

    /// Makes every [`Drain`] ready, and says whether all were dropped within `timeout`.
    pub(crate) fn drain(&self, timeout: Duration) -> bool {
        self.begin();
        let mut watchers = self.0.watchers.lock();
        self.0.all_gone.wait_while_for(&mut watchers, |watchers| *watchers > 0, timeout);
        *watchers == 0
    }
}

/// A future that is ready from the moment the server shuts down, which then waits for it to be
/// dropped. It may be polled any number of times, and polling it again takes no lock.
pub(crate) struct Drain {
    drainer: Drainer,
    begun: Pin<Box<OwnedNotified>>,
    /// The waker that `begun` holds.
    waker: Option<Waker>,
}

impl Drain {
    pub(crate) fn has_begun(&self) -> bool {
        self.drainer.0.has_begun.load(Ordering::SeqCst)
    }
}

impl Clone for Drain {
    fn clone(&self) -> Self {
        self.drainer.watch()
    }
}

impl Future for Drain {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_begun() {
            return Poll::Ready(());
        }
        if self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            return Poll::Pending;
        }
        self.waker = Some(cx.waker().clone());
        self.begun.as_mut().poll(cx)
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        let mut watchers = self.drainer.0.watchers.lock();
        *watchers -= 1;
        if *watchers == 0 {
            self.drainer.0.all_gone.notify_all();
        }
    }
}
