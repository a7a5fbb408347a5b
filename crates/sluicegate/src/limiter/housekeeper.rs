//! The background work of a limiter.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use sluicegate_core::engine::TICK;

use crate::node::Node;
use crate::persist::{DataDirectory, SAVE_EVERY};
use crate::{Error, Micros};

/// A thread that repeats a job until it is dropped.
pub(super) struct PeriodicThread {
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl PeriodicThread {
    /// Runs `job` with pauses of `every`.
    pub(super) fn start(name: &str, every: Micros, mut job: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            while stopped.recv_timeout(every.into()) == Err(RecvTimeoutError::Timeout) {
                job();
            }
        };
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
        Self { stop: Some(stop), thread: Some(thread.expect("a thread can be started")) }
    }
}

impl Drop for PeriodicThread {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            // A panic in the job has been printed already, and there is nothing left to stop.
            let _ = thread.join();
        }
    }
}

/// Owns a limiter's threads and its data directory, and closes them in order.
pub(super) struct Housekeeper {
    node: Arc<Node>,
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<PeriodicThread>,
    directory: Option<Arc<Mutex<DataDirectory>>>,
}

impl Housekeeper {
    pub(super) fn start(node: Arc<Node>, directory: Option<DataDirectory>) -> Self {
        let (tidied, mut ticks) = (Arc::clone(&node), 0_u64);
        let tidy = move || {
            tidied.tick();
            ticks += 1;
            if ticks.is_multiple_of(Micros::SECOND.0 / TICK.0) {
                tidied.ticket_keys.tick(tidied.engine.membership(), tidied.clock.now().wall);
            }
        };
        let mut threads = vec![PeriodicThread::start("sluicegate-tidy", TICK, tidy)];
        let directory = directory.map(|directory| Arc::new(Mutex::new(directory)));
        if let Some(directory) = directory.clone() {
            let clock = node.clock.clone();
            let save = move || directory.lock().save(clock.now());
            threads.push(PeriodicThread::start("sluicegate-save", SAVE_EVERY, save));
        }
        Self { node, running: Mutex::new(Some(Running { threads, directory })) }
    }

    /// Adds a thread that must end before the others.
    pub(super) fn add_first(&self, thread: PeriodicThread) {
        self.running.lock().as_mut().expect("it has just started").threads.insert(0, thread);
    }

    /// Stops the threads, leaves the store and saves. A second call does nothing.
    pub(super) fn close(&self) -> Result<(), Error> {
        let (node, mut running) = (&self.node, self.running.lock());
        let Some(Running { threads, directory }) = running.take() else { return Ok(()) };
        drop(threads);
        if let Some(driver) = &node.driver {
            node.meters.report_last(&node.engine, &**node, node.clock.now().wall);
            node.denials.report_last(&**node);
            driver.close();
        }
        match (directory, node.engine.fleet().map_or(0, |fleet| fleet.unwritten())) {
            (Some(directory), _) => directory.lock().save_all(node.clock.now()),
            (None, 0) => Ok(()),
            (None, buckets) => {
                Err(Error::UsageLost(buckets)).inspect_err(|error| tracing::warn!("{error}"))
            }
        }
    }
}

impl Drop for Housekeeper {
    fn drop(&mut self) {
        // A save that fails has been logged.
        _ = self.close();
    }
}
