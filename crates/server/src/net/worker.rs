//! A thread with a runtime of its own. A connection stays on one, so serving it wakes no other.

use std::cell::Cell;
use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

thread_local! {
    static HAS_WOKEN: Cell<bool> = const { Cell::new(false) };
}

/// Whether this worker has waited for its sockets since it was last asked.
pub(crate) fn has_woken() -> bool {
    HAS_WOKEN.take()
}

/// Dropping it drops its tasks and joins the thread.
pub(crate) struct Worker {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    pub(crate) fn spawn(name: String) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::channel();
        // The runtime lives and dies on its thread: dropping one inside another would panic.
        let thread =
            thread::Builder::new().name(name).spawn(move || match Builder::new_current_thread()
                .enable_all()
                .on_thread_unpark(|| HAS_WOKEN.set(true))
                .build()
            {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                }
                Err(cause) => drop(report.send(Err(cause))),
            })?;
        let handle = started.recv().map_err(io::Error::other)??;
        Ok(Self { handle, running: Some((stop, thread)) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
