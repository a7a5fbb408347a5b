//! The one pipeline that every request goes through. It has no thread, socket or clock.
//!
//! ```text
//! request → match → list of bucket operations → place → commit or undo → ruling, receipt
//!                     ▲ stages                    └ memory | lease | share | store | outage share
//! ```
//!
//! A request is matched once, into one [`List`], whose operations keep a narrow form for as long as they can.
//!
//! [`begin`](Engine::begin) decides a request, or says that it must wait for a shared store. A waiting
//! request is [enqueued](Engine::enqueue) for the [`Dispatcher`], whose owner carries its batches to
//! the store. [`finish`](Engine::finish) ends a receipt, and [`tick`](Engine::tick) does what is due.

mod conclude;
mod direct;
mod ids;
mod lending;
mod list;
mod receipt;
mod request;
mod ruling;
mod sequel;
mod settle;
mod usage;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrayvec::ArrayVec;

pub use self::conclude::{Conclude, Decided};
use self::conclude::{conclude, unruled};
pub use self::ids::WithId;
use self::lending::Lending;
use self::list::{General, TAKES_MAX};
pub use self::receipt::{Attempt, Part, Receipt};
pub use self::request::{Attribute, Item, List, Matching, OneRule, Request};
pub use self::ruling::Ruling;
use self::sequel::Sequel;
pub use self::settle::{SettleError, Settling};
pub use self::usage::{KeyUsage, UsageError, UsageNotice, UsagePage};
#[cfg(doc)]
use crate::fleet::Dispatcher;
use crate::fleet::Fleet;
pub use crate::inlining::out_of_line;
use crate::membership::Membership;
use crate::memory::Memory;
use crate::op::{BucketOp, BucketOps, Placed, Role};
use crate::policy::Policy;
use crate::rules::Rules;
use crate::stage::{Outcome, Protections, may_be_low};
use crate::{HoldId, Micros, Now, Operation, Quota, Timestamp};

/// How often [`Engine::tick`] is to be called.
pub const TICK: Micros = Micros::from_millis(100);
/// How long a request id is remembered, unless an engine is told otherwise.
pub const ID_LIFETIME: Micros = Micros::from_secs(600);
/// The membership's topic for the number of Sentinel clients in each namespace.
pub const CLIENTS_TOPIC: &str = "clients";

/// Decides requests under a [`Policy`], which its caller keeps so that threads need share nothing.
pub struct Engine {
    memory: Arc<Memory>,
    membership: Arc<Membership>,
    fleet: Option<Arc<Fleet>>,
    lending: Lending,
    protections: Protections,
    sequel: Sequel,
}

/// What became of a request at once.
pub enum Begun<T> {
    /// It is decided.
    Done(T),
    /// It needs the shared store, and must be [enqueued](Engine::enqueue).
    Waiting(Box<Waiting>),
}

/// A request that waits for the shared store.
pub struct Waiting {
    ops: Vec<BucketOp<'static>>,
    policy: Arc<Policy>,
    state: RequestState,
}

/// What concluding a request needs to know besides its operations.
#[derive(Clone, Copy)]
struct RequestState {
    began: Now,
    /// The id of its receipt, if it may need one.
    id: Option<HoldId>,
    is_staged: bool,
}

impl RequestState {
    #[inline(always)]
    fn new(began: Now, is_staged: bool) -> Self {
        Self { began, id: None, is_staged }
    }

    fn plain(began: Now) -> Self {
        Self::new(began, false)
    }
}

impl Engine {
    /// An engine that counts in `memory` or, given a `fleet`, on a shared store.
    pub fn new(
        memory: Arc<Memory>,
        membership: Arc<Membership>,
        fleet: Option<Arc<Fleet>>,
    ) -> Self {
        let sequel = Sequel {
            memory: Arc::clone(&memory),
            fleet: fleet.clone(),
            node: membership.node().0,
            id_lifetime: ID_LIFETIME,
            notices: Arc::default(),
        };
        Self {
            memory,
            membership,
            fleet,
            lending: Lending::default(),
            protections: Protections::default(),
            sequel,
        }
    }

    /// The same engine, remembering request ids for this long.
    #[must_use]
    pub fn with_id_lifetime(mut self, lifetime: Micros) -> Self {
        self.sequel.id_lifetime = lifetime;
        self
    }

    /// The buckets that this process holds.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The other nodes' reports.
    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// This node's side of its shared store, if it has one.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.fleet.as_ref()
    }

    /// The breakers, adaptive limits and anomalies.
    pub fn protections(&self) -> &Protections {
        &self.protections
    }

    /// The policy that follows `current`, with other rules. Calls must not overlap.
    pub fn compile(&self, current: &Policy, rules: Arc<Rules>) -> Policy {
        let policy = current.with_rules(rules, &self.protections);
        self.count_clients(&policy);
        policy
    }

    /// Takes a request as far as it goes without waiting, and gives it to `done` if that decides it.
    #[inline(always)]
    pub fn begin<'a, C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        request: impl Request<'a>,
        now: Now,
        done: C,
    ) -> Begun<C::Output> {
        let made_key = OnceCell::new();
        let mut list = List {
            engine: self,
            policy,
            now: now.wall,
            narrow: &mut ArrayVec::new(),
            cost: 0,
            made_key: &made_key,
            is_watched: false,
            general: &mut None,
        };
        if let Err(error) = request.add_to(&mut list) {
            list.widen().error = Some(error);
        }
        // A lone take in memory stays in the registers.
        if let ([only], None) = (&list.narrow[..], &self.fleet) {
            let takes = &mut [only.take(&self.memory, list.cost)];
            return self.drive(None, policy, takes, RequestState::new(now, list.is_watched), done);
        }
        // A queue books its turn by the other operations'.
        let has_queue = list.narrow.iter().any(|op| matches!(op.quota, Quota::LeakyBucket(_)));
        if has_queue || policy.awaiting_rules.is_some() {
            list.widen();
        }
        let List { narrow, cost, is_watched, general, .. } = list;
        match general {
            Some(general) => out_of_line(move || self.run_general(policy, general, now, done)),
            None => out_of_line(move || {
                let mut takes = ArrayVec::<_, TAKES_MAX>::new();
                for op in narrow {
                    takes.push(op.take(&self.memory, cost));
                }
                self.drive(
                    self.fleet.as_deref(),
                    policy,
                    &mut takes,
                    RequestState::new(now, is_watched),
                    done,
                )
            }),
        }
    }

    /// Runs a list in the general form, unless no rule has a say in its request.
    #[inline(always)]
    fn run_general<C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        list: &mut General<'_>,
        now: Now,
        done: C,
    ) -> Begun<C::Output> {
        let lacks_rules =
            policy.awaiting_rules.is_some() && list.ops.iter().all(|op| op.role == Role::Id);
        if list.error.is_some() || list.refusal.is_some() || lacks_rules {
            let decided = unruled(policy, list.refusal, list.error.take(), now.wall);
            return Begun::Done(done.conclude(policy, decided));
        }
        let state = RequestState { began: now, id: list.context.id, is_staged: list.is_staged };
        self.drive(self.fleet.as_deref(), policy, &mut list.ops, state, done)
    }

    /// One copy of [`drive`](Self::drive) for the requests that name their buckets.
    #[inline(never)]
    fn run<C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        ops: &mut [BucketOp<'_>],
        state: RequestState,
        done: C,
    ) -> Begun<C::Output> {
        self.drive(self.fleet.as_deref(), policy, ops, state, done)
    }

    /// Places a list of operations, and concludes unless that has to wait. It is told of the engine's
    /// `fleet`, so that a caller which knows there is none gets a copy without one.
    #[inline(always)]
    fn drive<C: Conclude, O: Operation>(
        &self,
        fleet: Option<&Fleet>,
        policy: &Arc<Policy>,
        ops: &mut [O],
        state: RequestState,
        done: C,
    ) -> Begun<C::Output> {
        O::with_all_general(ops, |ops| {
            if state.is_staged && ops.iter().any(BucketOp::denies) {
                ops.iter_mut().for_each(BucketOp::only_peek);
            }
        });
        let placed = self.place(fleet, Placed::First(0), policy, ops, state.began);
        // The only stage that hears of a take is a fair share.
        let is_heard = || state.is_staged && ops.iter().any(|op| op.denies() || may_be_low(op));
        if placed == Placed::All && O::all_general(ops).is_none() && !is_heard() {
            return Begun::Done(done.conclude(policy, Decided::of(ops, None, state.began.wall)));
        }
        policy.widen(
            ops,
            #[inline(always)]
            move |ops| match self.place(fleet, placed, policy, ops, state.began) {
                Placed::All => Begun::Done(conclude(Some(&self.sequel), policy, ops, state, done)),
                _ => Begun::Waiting(Waiting::new(policy, ops, state)),
            },
        )
    }

    /// Goes on placing operations, as far as their form allows.
    #[inline(always)]
    fn place<O: Operation>(
        &self,
        fleet: Option<&Fleet>,
        placed: Placed,
        policy: &Policy,
        ops: &mut [O],
        now: Now,
    ) -> Placed {
        let Placed::First(first) = placed else { return placed };
        match fleet {
            Some(fleet) => fleet.place_from(first, policy, ops, now),
            None if self.lending.is_on() => {
                O::with_all_general(ops, |ops| self.apply_beside_shares(policy, ops, now))
                    .map_or(placed, |()| Placed::All)
            }
            None => {
                self.memory.apply(ops, now.wall);
                Placed::All
            }
        }
    }

    /// Starts loading the buckets that the rule at `index` has for these values, if they are too many to be
    /// in the processor's cache.
    #[inline]
    pub fn prefetch(&self, policy: &Policy, index: usize, values: &[impl AsRef<[u8]>]) {
        if self.memory.is_beyond_cache() {
            let select = |value| policy.rules().select_plainly(index, value);
            for it in values.iter().map(AsRef::as_ref).filter_map(select) {
                self.memory.prefetch(it.bucket, it.key.as_bytes(), it.quota.family());
            }
        }
    }

    /// Hands a waiting request to the dispatcher. `done` is called once, within the store's timeout if
    /// the store is silent and within a second in all, unless the dispatcher is dropped first.
    pub fn enqueue(&self, waiting: Waiting, done: impl FnOnce(Decided<'_>) + Send + 'static) {
        let Waiting { ops, policy, state } = waiting;
        let fleet = self.fleet.as_ref().expect("only a fleet makes a request wait");
        let sequel = state.is_staged.then(|| self.sequel.clone());
        let reply = move |policy: &Arc<Policy>, ops: &mut [BucketOp<'static>]| {
            conclude(sequel.as_ref(), policy, ops, state, done);
        };
        fleet.enqueue(ops, policy, state.began, Box::new(reply));
    }

    /// Frees a receipt's holds and ends its attempts, and gives `done` those operations. Its stages hear of the call from
    /// [`Receipt::report`].
    #[inline]
    pub fn finish<T>(
        &self,
        policy: &Arc<Policy>,
        receipt: &Receipt,
        outcome: Outcome,
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Begun<T> {
        let mut ops = BucketOps::new();
        receipt.add_releases(&mut ops);
        let is_staged = self.end_attempts(policy, receipt, outcome, &mut ops, now);
        if ops.is_empty() {
            return Begun::Done(done(Decided::of(&ops, None, now.wall)));
        }
        self.run(policy, &mut ops, RequestState::new(now, is_staged), done)
    }

    /// Drops recovered buckets, and keeps up what other nodes have a part in. Call it every [`TICK`].
    pub fn tick(&self, policy: &Policy, now: Now) {
        self.memory.sweep_some(now.wall);
        self.membership.expire(now.wall);
        self.count_clients(policy);
        self.count_shares(policy, now);
    }

    /// Moves adaptive limits and fair shares, and ages breakers and anomalies. Call it every [`TICK`] of the wall clock.
    pub fn tick_stages(&self, now: Timestamp) {
        let nodes = self.fleet.as_ref().map_or(1, |fleet| fleet.size() as u32);
        self.protections.tick(&self.membership, nodes, now);
    }

    /// The Sentinel clients of a namespace, on all nodes.
    pub fn clients(&self, namespace: &str) -> u64 {
        let nodes = self.membership.read::<BTreeMap<String, u64>>(CLIENTS_TOPIC);
        let counts = nodes.values().filter_map(|clients| clients.get(namespace));
        counts.fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// Brings the multiplier of each `per_client` rule up to date.
    pub fn count_clients(&self, policy: &Policy) {
        let mut counted = BTreeMap::new();
        for (rule, compiled) in policy.rules().list().iter().zip(policy.list.iter()) {
            if let (Some(namespace), Some(stages)) = (&rule.per_client, &compiled.stages) {
                stages.set_clients(
                    *counted.entry(namespace).or_insert_with(|| self.clients(namespace)),
                );
            }
        }
    }
}

impl Waiting {
    #[inline(never)]
    fn new(policy: &Arc<Policy>, ops: &[BucketOp<'_>], state: RequestState) -> Box<Self> {
        let ops = ops.iter().map(BucketOp::to_owned).collect();
        Box::new(Self { ops, policy: Arc::clone(policy), state })
    }
}
