//! The thread that carries the dispatcher's batches to the store.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use sluicegate_core::fleet::{Batch, Dispatcher, Fleet, Status, Topology};
use sluicegate_core::store::{BucketCharge, Failure, Shard};
use sluicegate_stores::Backend;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::clock::Clock;
use crate::histogram::Histogram;
use crate::pending::Pending;
use crate::store::StoreStatus;
use crate::{Error, Micros, Timestamp};

/// Enough turns for an answer that has reached the socket to pass through a backend's tasks.
const LAST_LOOKS: usize = 4;

/// A node's connection to its shared store.
pub(crate) struct Driver {
    shared: Arc<Shared>,
    runtime: tokio::runtime::Handle,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    backend: Arc<dyn Backend>,
    fleet: Arc<Fleet>,
    clock: Clock,
    wake: Arc<Notify>,
    is_closing: AtomicBool,
    latency: Histogram,
}

/// The dispatcher, which answers whatever still waits when it goes, even in a panic.
struct Running<'a>(&'a Shared, Mutex<Dispatcher>);

struct Shards(Arc<dyn Backend>);

impl Topology for Shards {
    fn shard_of(&self, bucket: &BucketCharge) -> Shard {
        self.0.shard_of(bucket)
    }

    fn heartbeat_shard(&self) -> Shard {
        self.0.condition().heartbeat_shard
    }

    fn is_sharded(&self) -> bool {
        self.0.condition().is_sharded
    }

    fn pipelines_heartbeats(&self) -> bool {
        self.0.condition().pipelines_heartbeats
    }
}

impl Driver {
    pub(crate) fn start(
        backend: Arc<dyn Backend>,
        fleet: Arc<Fleet>,
        clock: Clock,
    ) -> Result<Self, Error> {
        let wake = Arc::new(Notify::new());
        let waker = Arc::clone(&wake);
        fleet.set_waker(move || waker.notify_one());
        let sealer = Arc::clone(&backend);
        fleet.set_seal(move |bucket| sealer.seal(bucket));
        let (is_closing, latency) = Default::default();
        let shared = Arc::new(Shared { backend, fleet, clock, wake, is_closing, latency });
        let cannot_start = |cause| Error::Store(format!("cannot start its thread: {cause}"));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        let (handle, driven) = (runtime.handle().clone(), Arc::clone(&shared));
        let drive = move || {
            let topology = Box::new(Shards(Arc::clone(&driven.backend)));
            let dispatcher = Dispatcher::new(Arc::clone(&driven.fleet), topology);
            runtime.block_on(Running(&driven, Mutex::new(dispatcher)).run());
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("sluicegate-store".into()).spawn(drive);
        Ok(Self {
            shared,
            runtime: handle,
            thread: Mutex::new(Some(thread.map_err(cannot_start)?)),
        })
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.shared.backend
    }

    /// Makes a call to the backend on the driver's thread.
    pub(crate) fn call<T: Send + 'static, F>(
        &self,
        call: impl FnOnce(Arc<dyn Backend>) -> F,
    ) -> Pending<Result<T, Failure>>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let task = self.runtime.spawn(call(Arc::clone(&self.shared.backend)));
        Pending::Later(Box::pin(
            task.map(|done| {
                done.unwrap_or_else(|_| Err(Failure::unknown("the limiter is closed")))
            }),
        ))
    }

    pub(crate) fn status(&self) -> StoreStatus {
        let Shared { backend, fleet, latency, .. } = &*self.shared;
        let (condition, status) = (backend.condition(), fleet.status());
        let Status {
            health,
            fleet_size,
            leased_decisions,
            remembered_denials,
            degraded_decisions,
            journal,
            unrecorded,
        } = status;
        StoreStatus {
            address: backend.address(),
            contacted: health.contacted,
            answered: health.answered,
            degraded: health.shards_down > 0,
            full: condition.is_full,
            data_losses: condition.data_losses,
            last_loss: condition.last_loss,
            fleet_size,
            round_trips: health.round_trips,
            heartbeats: health.heartbeats,
            latency: latency.snapshot(),
            errors: health.errors,
            last_error: health.last_error,
            leases: health.leases,
            leased_decisions,
            remembered_denials,
            degraded_decisions,
            journal,
            unrecorded,
        }
    }

    /// Hands leases back, sends the journal, leaves the fleet and stops.
    pub(crate) fn close(&self) {
        self.shared.is_closing.store(true, Relaxed);
        self.shared.wake.notify_one();
        // The driver's own thread drops the last reference if a waiting check held that.
        let is_other =
            |thread: &JoinHandle<()>| thread.thread().id() != std::thread::current().id();
        if let Some(thread) = self.thread.lock().take().filter(is_other) {
            // A panic in the driver has been printed already, and there is nothing left to stop.
            let _ = thread.join();
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.close();
    }
}

impl Running<'_> {
    async fn run(&self) {
        let Self(shared, dispatcher) = self;
        let (clock, settings) = (&shared.clock, shared.fleet.settings());
        let (mut trips, mut timer) = (FuturesUnordered::new(), pin!(sleep(Duration::ZERO)));
        let (mut due, mut stop_at) = (Timestamp::EPOCH, None);
        loop {
            if clock.now().steady >= due {
                // After this process was stalled, the timer and the answers are ready together.
                for _ in 0..if trips.is_empty() { 0 } else { LAST_LOOKS } {
                    tokio::task::yield_now().await;
                    while trips.next().now_or_never().flatten().is_some() {}
                }
                dispatcher.lock().handle_timeout(clock.now());
                due = Timestamp(u64::MAX);
            }
            let now = clock.now();
            let next = {
                let dispatcher = &mut *dispatcher.lock();
                if stop_at.is_none() && shared.is_closing.load(Relaxed) {
                    dispatcher.close(now);
                    let has_journal = shared.fleet.status().journal > 0;
                    stop_at = Some(
                        now.steady
                            + if has_journal { settings.call_timeout() } else { settings.timeout },
                    );
                }
                while let Some(batch) = dispatcher.poll_batch(now) {
                    trips.push(self.carry(batch));
                }
                if stop_at.is_some_and(|at| now.steady >= at || dispatcher.is_idle()) {
                    break;
                }
                dispatcher.poll_timeout(now).min(stop_at.unwrap_or(due))
            };
            if next < due {
                due = next;
                timer.as_mut().reset((Instant::now() + due.since(now.steady).into()).into());
            }
            tokio::select! {
                biased;
                Some(()) = trips.next() => {}
                () = shared.wake.notified() => {}
                () = &mut timer => due = Timestamp::EPOCH,
            }
        }
        if !shared.fleet.status().health.is_unreachable {
            _ = timeout(settings.timeout.into(), shared.backend.leave()).await;
        }
    }

    /// Makes one round trip, and reports all that comes of it.
    async fn carry(&self, Batch { id, requests, heartbeat }: Batch) {
        let Self(Shared { backend, clock, latency, wake, fleet, .. }, dispatcher) = self;
        let (sent, is_timed) = (clock.now().steady, AtomicBool::new(false));
        let time = |now: Timestamp| {
            if !is_timed.swap(true, Relaxed) {
                latency.record(now.since(sent));
            }
        };
        let answer = |position, answer: Result<_, _>| {
            let now = clock.now();
            if answer.is_ok() {
                time(now.steady);
            }
            dispatcher.lock().handle_reply(id, position, answer, now);
        };
        let apply = async {
            if !requests.is_empty() {
                let patience = fleet.settings().call_timeout() + Micros::SECOND;
                _ = timeout(patience.into(), backend.apply(&requests, &answer)).await;
                dispatcher.lock().handle_end(id, clock.now());
            }
            if heartbeat {
                wake.notify_one();
            }
        };
        let beat = async {
            if heartbeat {
                let (answer, now) = (backend.heartbeat().await, clock.now());
                answer.iter().for_each(|()| time(now.steady));
                dispatcher.lock().handle_heartbeat(answer, now);
            }
        };
        tokio::join!(apply, beat);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.1.get_mut().give_up(self.0.clock.now());
    }
}
