//! A node's side of a shared store, as a state machine without threads, sockets or clocks.
//!
//! A check is [placed](place) on its own thread as far as leases, standing shares and remembered denials
//! allow. What is left waits in the inbox for the [`Dispatcher`], which gathers checks, renewals and the
//! [`journal`] into batches for its owner to carry. Where the store is silent, the [`outage`] share
//! decides, and [`doubt`] squares that with what the store did.

mod answers;
mod dispatch;
mod doubt;
mod health;
mod journal;
mod lease;
mod outage;
mod place;
mod stamps;
mod upkeep;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use thread_local::ThreadLocal;

pub use self::dispatch::{Batch, BatchId, Dispatcher, Topology};
pub use self::health::StoreHealth;
use self::journal::Journal;
pub(crate) use self::journal::Marker;
pub use self::journal::SavedUsage;
use self::lease::LeaseTable;
use crate::membership::Membership;
use crate::memory::Memory;
use crate::op::{BucketId, BucketOp};
use crate::policy::Policy;
use crate::store::{BucketCharge, CALL_TIMEOUT};
use crate::{Key, Micros, Now, Op};

/// Beyond this many waiting checks, which is seconds of any store's work, further ones are denied.
const CHECKS_MAX: u64 = 100_000;
/// The most corrections kept for the store's return. Further holds end by themselves.
const CORRECTIONS_MAX: usize = 16_384;

/// The most keys that standing shares count at once, each for a few seconds.
const SHARE_BUCKETS_MAX: usize = 4_000_000;

/// How a node uses its store.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a check waits for a store that is silent.
    pub timeout: Micros,
    /// How often a call that cannot have been charged is sent again.
    pub retries: u32,
    /// Whether the node holds leases and standing shares, and remembers denials.
    pub leases: bool,
    /// The number of nodes to assume until the store has said.
    pub fleet_size: u32,
}

impl Settings {
    /// How late a store still carries out a call.
    pub fn call_timeout(&self) -> Micros {
        self.timeout.max(CALL_TIMEOUT)
    }
}

/// Takes a request's operations once all are placed.
type Reply = Box<dyn FnOnce(&Arc<Policy>, &mut [BucketOp<'static>]) + Send>;

/// Gives the [sealed](crate::store::seal) key by which the store finds a bucket, if that is known yet.
type Seal = dyn Fn(&BucketCharge) -> Option<Key<'static>> + Send + Sync;

/// A request that waits for the store.
struct Check {
    ops: Vec<BucketOp<'static>>,
    policy: Arc<Policy>,
    began: Now,
    /// How often it has been sent.
    sends: u32,
    reply: Reply,
}

/// What checks have left for the dispatcher.
#[derive(Default)]
struct Inbox {
    checks: Vec<Check>,
    /// Charges that nobody waits for.
    corrections: VecDeque<BucketCharge>,
    /// The buckets whose leases have run low.
    low: Vec<BucketId>,
    is_closed: bool,
}

/// One thread's count of the requests that were admitted, and denied, without the store.
#[derive(Default)]
#[repr(align(64))]
struct Unasked([AtomicU64; 2]);

/// How a node's store is doing, and what the node has decided without it.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// What the dispatcher has seen of the store.
    pub health: StoreHealth,
    /// The last known number of nodes on the store.
    pub fleet_size: u32,
    /// Requests admitted on leases and standing shares.
    pub leased_decisions: u64,
    /// Requests denied from memory.
    pub remembered_denials: u64,
    /// Requests decided without a store that they needed.
    pub degraded_decisions: u64,
    /// The entries that wait for the store: one for each bucket, id and check in doubt.
    pub journal: u64,
    /// The admissions that the journal had no room for, and its entries that the store forbade for an hour.
    pub unrecorded: u64,
}

/// All that a node's checks and its dispatcher share.
pub struct Fleet {
    settings: Settings,
    /// Holds the buckets of `scope: node` and of outage shares.
    memory: Arc<Memory>,
    /// Holds the buckets of standing shares, on the steady clock.
    shares: Memory,
    membership: Arc<Membership>,
    leases: LeaseTable,
    journal: Journal,
    inbox: Mutex<Inbox>,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
    seal: OnceLock<Box<Seal>>,
    /// Whether the whole store is unreachable, so that checks need not even queue.
    is_down: AtomicBool,
    size: AtomicU32,
    waiting: AtomicU64,
    health: Mutex<StoreHealth>,
    unasked: ThreadLocal<Unasked>,
    degraded: AtomicU64,
}

impl Fleet {
    /// A node that has not yet heard from its store.
    pub fn new(settings: Settings, memory: Arc<Memory>, membership: Arc<Membership>) -> Self {
        Self {
            settings,
            shares: Memory::new(SHARE_BUCKETS_MAX, *memory.secret()),
            memory,
            journal: Journal::new(membership.node().0),
            membership,
            leases: LeaseTable::default(),
            inbox: Mutex::default(),
            wake: OnceLock::new(),
            seal: OnceLock::new(),
            is_down: false.into(),
            size: settings.fleet_size.into(),
            waiting: 0.into(),
            health: Mutex::default(),
            unasked: ThreadLocal::new(),
            degraded: 0.into(),
        }
    }

    /// How the node uses its store.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Has `wake` called, on any thread, whenever the dispatcher has something new to poll.
    pub fn set_waker(&self, wake: impl Fn() + Send + Sync + 'static) {
        _ = self.wake.set(Box::new(wake));
    }

    /// Says how keys are sealed for the store, without which no request can be settled by its id.
    pub fn set_seal(
        &self,
        seal: impl Fn(&BucketCharge) -> Option<Key<'static>> + Send + Sync + 'static,
    ) {
        _ = self.seal.set(Box::new(seal));
    }

    pub(crate) fn seal(&self, bucket: &BucketCharge) -> Option<Key<'static>> {
        self.seal.get()?(bucket)
    }

    fn wake(&self) {
        self.wake.get().inspect(|wake| wake());
    }

    /// Hands a request to the dispatcher, unless that has too many or has stopped.
    pub(crate) fn enqueue(
        &self,
        ops: Vec<BucketOp<'static>>,
        policy: Arc<Policy>,
        began: Now,
        reply: Reply,
    ) {
        let mut check = Check { ops, policy, began, sends: 0, reply };
        let is_full = self.waiting.fetch_add(1, Relaxed) >= CHECKS_MAX;
        let mut inbox = self.inbox.lock();
        if !(is_full || inbox.is_closed) {
            inbox.checks.push(check);
            let is_first = inbox.checks.len() == 1;
            drop(inbox);
            return if is_first {
                self.wake()
            };
        }
        drop(inbox);
        if is_full {
            self.turn_away(&mut check.ops);
        } else {
            self.place_on_outage_share(&check.policy, &mut check.ops, |_| true, began);
        }
        self.answer(check, began);
    }

    /// Commits or undoes a check whose operations are all placed, and replies to it.
    fn answer(&self, mut check: Check, now: Now) {
        if self.complete(&check.policy, &mut check.ops, check.began, now) {
            self.record(&check.policy, &mut check.ops, &[], check.began);
        }
        self.reply(check);
    }

    fn reply(&self, Check { mut ops, policy, reply, .. }: Check) {
        self.waiting.fetch_sub(1, Relaxed);
        reply(&policy, &mut ops);
    }

    /// Sends a charge that nobody waits for. A release is repeated until it is answered, and any other
    /// is sent once.
    fn correct(&self, correction: BucketCharge) {
        let mut inbox = self.inbox.lock();
        if inbox.corrections.len() == CORRECTIONS_MAX {
            inbox.corrections.pop_front();
        }
        inbox.corrections.push_back(correction);
        drop(inbox);
        if !self.is_down.load(Relaxed) {
            self.wake();
        }
    }

    /// Drops what this node holds of a bucket that has been reset.
    pub(crate) fn forget(&self, op: &BucketOp<'_>, now: Now) {
        self.leases.with(op.id, lease::BucketCache::forget);
        self.journal.forget(op.id);
        self.reset_outage_share(op.bucket, op.id, op.charge.quota, now);
        let reset = crate::Charge { op: Op::Reset, ..op.charge };
        self.shares.apply_one(op.bucket, op.id, reset, now.steady);
    }

    /// How the store is doing.
    pub fn status(&self) -> Status {
        let unasked = |kind: usize| self.unasked.iter().map(|it| it.0[kind].load(Relaxed)).sum();
        let (journal, unrecorded) = self.journal.counts();
        Status {
            health: self.health.lock().clone(),
            fleet_size: self.size.load(Relaxed),
            leased_decisions: unasked(0),
            remembered_denials: unasked(1),
            degraded_decisions: self.degraded.load(Relaxed),
            journal,
            unrecorded,
        }
    }

    /// The buckets whose usage waits for the store.
    pub fn unwritten(&self) -> u64 {
        self.journal.buckets()
    }

    /// Changes whenever what [`save`](Self::save) gives has, as it does when the wall clock is set.
    pub fn saved_version(&self, now: Now) -> (u64, u32, i64) {
        let set_by = now.wall.0.wrapping_sub(now.steady.0) as i64 / Micros::SECOND.0 as i64;
        (self.journal.version(), self.size.load(Relaxed), set_by)
    }

    /// The fleet's size and the usage that waits for the store, under the keys that `seal` gives. Usage
    /// for which it gives none is left out.
    pub fn save(
        &self,
        seal: impl Fn(&BucketCharge) -> Option<Key<'static>>,
        now: Now,
    ) -> (u32, Vec<SavedUsage>) {
        (self.size.load(Relaxed), self.journal.save(seal, now))
    }

    /// Takes back what an earlier run [saved](Self::save).
    pub fn restore(&self, fleet_size: u32, usage: Vec<SavedUsage>, now: Now) {
        self.size.fetch_max(fleet_size, Relaxed);
        self.journal.restore(usage, now);
    }
}

/// The charge of an operation, for the store.
fn to_store(op: &BucketOp<'_>, charge: crate::Charge) -> BucketCharge {
    BucketCharge {
        bucket: op.bucket,
        key: Key::from_bytes(op.key.as_bytes()).into_owned(),
        charge,
        payload: op.payload.clone(),
    }
}
