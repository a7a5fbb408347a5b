//! One running limiter: the engine with its clock, its rules in force, its meters and its driver.

#[cfg(feature = "fleet")]
mod driver;
#[cfg(not(feature = "fleet"))]
#[path = "no_driver.rs"]
mod driver;
mod host;
mod ticket_keys;

use std::cell::{Ref, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use arc_swap::ArcSwap;
use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sluicegate_core::algorithm::CLOCK_STEP_MIN;
use sluicegate_core::changelog::MemoryLogs;
use sluicegate_core::engine::{Begun, Conclude, Decided, Engine, Request, TICK, Waiting};
use sluicegate_core::{Now, Operation, Policy};
use thread_local::ThreadLocal;

pub(crate) use self::driver::Driver;
pub(crate) use self::ticket_keys::{TicketKey, TicketKeys};
use crate::clock::Clock;
use crate::denials::{DenialLog, Label, ThreadSlots};
use crate::metrics::{HasStore, Meters, RuleMeters, ThreadCounters};
use crate::pending::Pending;
use crate::store::StoreStatus;
use crate::{Rules, Timestamp};

/// The rules in force, with their meters. A change makes a new one.
#[derive(Clone, Default)]
pub(crate) struct Active {
    /// Rises with each change.
    pub(crate) version: u32,
    pub(crate) policy: Arc<Policy>,
    meters: RuleMeters,
}

impl Active {
    #[inline(always)]
    fn versioned(&self) -> (&Policy, u32) {
        (&self.policy, self.version)
    }
}

/// What one thread keeps, so that a check reads its rules and counts without sharing a written line.
pub(crate) struct Local {
    pub(crate) active: Active,
    counters: ThreadCounters,
    denials: Arc<ThreadSlots>,
}

/// What the caller of [`Node::decide`] makes of a decision. It may be asked on another thread.
pub(crate) trait Deliver: Copy + Send + 'static {
    type Output: Send + 'static;

    fn deliver(
        self,
        node: &Arc<Node>,
        policy: &Policy,
        decided: Decided<'_, impl Operation>,
    ) -> Self::Output;

    /// Disposes of an output that its caller no longer waits for.
    fn discard(_output: Self::Output) {}
}

/// Counts a decision that did not have to wait, and delivers it.
struct Counted<'a, D, F> {
    node: &'a Arc<Node>,
    local: &'a Local,
    label: &'a Label<'a>,
    deliver: D,
    then: F,
}

impl<D: Deliver, T, F: FnOnce(D::Output) -> T> Conclude for Counted<'_, D, F> {
    type Output = T;

    #[inline(always)]
    fn conclude(self, policy: &Policy, decided: Decided<'_, impl Operation>) -> T {
        let Self { node, local, label, deliver, then } = self;
        // A drop while unwinding would need its address, which would keep all of it in memory.
        let decided = ManuallyDrop::new(decided);
        local.counters.record(&decided);
        node.denials.recorder.record(&local.denials, local.active.versioned(), &decided, label);
        then(deliver.deliver(node, policy, ManuallyDrop::into_inner(decided)))
    }
}

/// An output on its way to a caller who may have gone.
struct Parcel<D: Deliver>(Option<D::Output>);

impl<D: Deliver> Drop for Parcel<D> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(D::discard);
    }
}

/// All that the clones of a limiter, its handles and its tickets share.
pub(crate) struct Node {
    pub(crate) clock: Clock,
    pub(crate) engine: Engine,
    pub(crate) driver: Option<Driver>,
    pub(crate) meters: Meters,
    pub(crate) denials: DenialLog,
    pub(crate) ticket_keys: TicketKeys,
    /// The logs of the memory store.
    pub(crate) logs: MemoryLogs,
    active: ArcSwap<Active>,
    /// The version of `active`. Each thread keeps its own copy until this changes.
    version: AtomicU32,
    locals: ThreadLocal<RefCell<Local>>,
    /// Held while `active` is replaced.
    changing: Mutex<()>,
    /// When a manual clock next owes the stages a tick.
    next_tick: AtomicU64,
}

impl Node {
    pub(crate) fn new(
        clock: Clock,
        engine: Engine,
        driver: Option<Driver>,
        ticket_keys: TicketKeys,
    ) -> Self {
        Self {
            ticket_keys,
            meters: Meters::new(&clock),
            denials: DenialLog::default(),
            clock,
            engine,
            driver,
            logs: MemoryLogs::default(),
            active: ArcSwap::default(),
            version: AtomicU32::new(0),
            locals: ThreadLocal::new(),
            changing: Mutex::default(),
            next_tick: AtomicU64::new(0),
        }
    }

    /// The time. Reading a manual clock also does what the housekeeper would, so that replays are the
    /// same on every run.
    #[inline(always)]
    pub(crate) fn now(&self) -> Now {
        let now = self.clock.now();
        if self.clock.is_manual() {
            self.follow_manual_clock(now.wall);
        }
        now
    }

    #[inline(never)]
    fn follow_manual_clock(&self, now: Timestamp) {
        let next = Timestamp(self.next_tick.load(Relaxed));
        if now >= next || next.since(now) > CLOCK_STEP_MIN + TICK {
            let last = Timestamp(self.next_tick.swap((now + TICK).0 - now.0 % TICK.0, Relaxed));
            if last.since(now) > CLOCK_STEP_MIN + TICK {
                self.engine.memory().follow_clock_back(last - TICK, last.since(now + TICK), || ());
            }
            self.engine.tick_stages(now);
        }
    }

    /// The rules in force.
    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.active.load().policy)
    }

    /// The rules in force and the counters, as this thread holds them.
    #[inline(always)]
    pub(crate) fn local(&self) -> Ref<'_, Local> {
        if let Some(local) = self.locals.get() {
            let local = local.borrow();
            if local.active.version == self.version.load(Acquire) {
                return local;
            }
        }
        self.refresh()
    }

    #[cold]
    fn refresh(&self) -> Ref<'_, Local> {
        let fresh = || {
            let active = Active::clone(&self.active.load());
            let denials = self.denials.recorder.for_thread();
            Local { counters: self.meters.for_thread(&active.meters), denials, active }
        };
        let cell = self.locals.get_or(|| RefCell::new(fresh()));
        // A check made from inside another finishes on the same rules as that one.
        if let Ok(mut local) = cell.try_borrow_mut()
            && local.active.version != self.version.load(Acquire)
        {
            *local = fresh();
        }
        cell.borrow()
    }

    fn change(&self, change: impl FnOnce(&Active) -> Active) {
        let _changing = self.changing.lock();
        let current = self.active.load_full();
        let version = current.version.wrapping_add(1);
        self.active.store(Arc::new(Active { version, ..change(&current) }));
        self.version.store(version, Release);
    }

    fn change_policy(&self, change: impl FnOnce(&Policy) -> Policy) {
        self.change(|active| Active { policy: Arc::new(change(&active.policy)), ..active.clone() });
    }

    fn install(&self, rules: Arc<Rules>) {
        self.change(|active| Active {
            meters: self.meters.install(&rules),
            policy: Arc::new(self.engine.compile(&active.policy, rules)),
            version: active.version,
        });
    }

    /// Takes a request through the engine, and counts it.
    #[inline(always)]
    pub(crate) fn decide<'a, D: Deliver>(
        self: &Arc<Self>,
        local: &Local,
        request: impl Request<'a>,
        label: &Label<'_>,
        now: Now,
        deliver: D,
    ) -> Pending<D::Output> {
        match self.decide_then(local, request, label, now, deliver, |output| output) {
            Ok(output) => Pending::Ready(output),
            Err(later) => Pending::Later(later),
        }
    }

    /// As [`decide`](Self::decide), but an output that is ready goes to `then`.
    #[inline(always)]
    pub(crate) fn decide_then<'a, D: Deliver, T>(
        self: &Arc<Self>,
        local: &Local,
        request: impl Request<'a>,
        label: &Label<'_>,
        now: Now,
        deliver: D,
        then: impl FnOnce(D::Output) -> T,
    ) -> Result<T, BoxFuture<'static, D::Output>> {
        let counted = Counted { node: self, local, label, deliver, then };
        match self.engine.begin(&local.active.policy, request, now, counted) {
            Begun::Done(output) => Ok(output),
            Begun::Waiting(waiting) => Err(self.wait(&local.active, *waiting, *label, deliver)),
        }
    }

    #[inline(never)]
    fn wait<D: Deliver>(
        self: &Arc<Self>,
        active: &Active,
        waiting: Waiting,
        label: Label<'_>,
        deliver: D,
    ) -> BoxFuture<'static, D::Output> {
        let (node, active, (sender, receiver)) =
            (Arc::clone(self), active.clone(), oneshot::channel());
        let label = label.into_owned();
        self.engine.enqueue(waiting, move |decided| {
            let local = node.local();
            node.denials.recorder.record(
                &local.denials,
                active.versioned(),
                &decided,
                &label.as_label(),
            );
            if local.active.version == active.version {
                local.counters.record(&decided);
            } else {
                node.meters.for_thread(&active.meters).record(&decided);
            }
            drop(local);
            _ = sender.send(Parcel::<D>(Some(deliver.deliver(&node, &active.policy, decided))));
        });
        let open =
            |parcel: Result<Parcel<D>, _>| parcel.ok().and_then(|mut parcel| parcel.0.take());
        Box::pin(receiver.map(move |parcel| open(parcel).expect(ALWAYS_ANSWERED)))
    }

    /// The answer to a request that no rule's meter counts: `begin` passes `read` to the engine.
    pub(crate) fn direct<T: Send + 'static>(
        &self,
        read: fn(Decided<'_>) -> T,
        begin: impl FnOnce(&Arc<Policy>, Now, fn(Decided<'_>) -> T) -> Begun<T>,
    ) -> Pending<T> {
        match begin(&self.local().active.policy, self.now(), read) {
            Begun::Done(output) => Pending::Ready(output),
            Begun::Waiting(waiting) => {
                let (sender, receiver) = oneshot::channel();
                self.engine.enqueue(*waiting, move |decided| _ = sender.send(read(decided)));
                Pending::Later(Box::pin(receiver.map(|output| output.expect(ALWAYS_ANSWERED))))
            }
        }
    }

    /// Does what is due every [`TICK`].
    pub(crate) fn tick(&self) {
        self.clock.correct(|now, step, set_back| {
            self.engine.memory().follow_clock_back(now, step, set_back)
        });
        let now = self.clock.now();
        self.meters.tick(&self.engine, self, now.wall);
        self.denials.tick(self);
        self.engine.tick(&self.policy(), now);
        if !self.clock.is_manual() {
            self.engine.tick_stages(now.wall);
        }
    }
}

impl HasStore for Node {
    fn store_status(&self) -> Option<StoreStatus> {
        self.driver.as_ref().map(Driver::status)
    }
}

const ALWAYS_ANSWERED: &str = "the driver answers every check, even as it stops";
