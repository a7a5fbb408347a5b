//! The background work of a limiter.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::Engine;
use crate::Micros;
use crate::clock::Clock;

pub(super) const TICK: Micros = Micros::from_millis(100);

/// A thread that repeats a job until it is dropped.
pub(crate) struct Chore {
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Chore {
    /// Runs `job` with pauses of `every`, and once more at the end with `true`.
    pub(crate) fn start(
        name: &str,
        every: Micros,
        mut job: impl FnMut(bool) + Send + 'static,
    ) -> Self {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            while stopped.recv_timeout(every.into()) == Err(RecvTimeoutError::Timeout) {
                job(false);
            }
            job(true);
        };
        let thread = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(work)
            .expect("a thread can be started");
        Self { stop: Some(stop), thread: Some(thread) }
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            // A panic in the job has been printed already, and there is nothing left to stop.
            let _ = thread.join();
        }
    }
}

/// Owns a limiter's chores, and ends them in the order that they were added.
pub(super) struct Housekeeper(Mutex<Vec<Chore>>);

impl Housekeeper {
    pub(super) fn start(engine: Arc<Engine>, others: impl IntoIterator<Item = Chore>) -> Self {
        let tidy = Chore::start("sluicegate-tidy", TICK, move |is_last| match &engine.shared {
            Some(shared) if is_last => {
                engine.metrics.report_last(&engine);
                shared.close();
            }
            _ => tick(&engine),
        });
        Self(Mutex::new([tidy].into_iter().chain(others).collect()))
    }

    /// Adds a chore that must end before the store is closed.
    pub(super) fn add_first(&self, chore: Chore) {
        self.0.lock().insert(0, chore);
    }

    pub(super) fn stop(&self) {
        self.0.lock().clear();
    }
}

fn tick(engine: &Engine) {
    engine.clock.correct();
    let now = engine.clock.now();
    engine.memory.sweep_some(now);
    engine.membership.expire(now);
    engine.expire_emergency(now);
    engine.count_clients(&engine.active());
    engine.metrics.tick(engine, now);
    if matches!(engine.clock, Clock::System { .. }) {
        engine.protections.tick(&engine.membership, now);
    }
}
