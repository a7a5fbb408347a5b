//! The one pipeline that every request goes through. It has no thread, socket or clock.
//!
//! ```text
//! request → match → list of bucket operations → place → commit or undo → ruling, receipt
//!                     ▲ stages                    └ memory | lease | share | store | outage share
//! ```
//!
//! [`begin`](Engine::begin) decides a request, or says that it must wait for a shared store. A waiting
//! request is [enqueued](Engine::enqueue) for the [`Dispatcher`], whose owner carries its batches to
//! the store. [`finish`](Engine::finish) ends a receipt, and [`tick`](Engine::tick) does what is due.

mod direct;
mod ids;
mod lending;
mod receipt;
mod request;
mod ruling;
mod sequel;
mod settle;
mod takes;
mod usage;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::ids::WithId;
use self::lending::Lending;
pub use self::receipt::{Attempt, Part, Receipt};
pub use self::request::{Attribute, Item, List, Matching, OneRule, Request};
pub use self::ruling::Ruling;
use self::sequel::Sequel;
pub use self::settle::{SettleError, Settling};
pub use self::takes::Picks;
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
use crate::stage::{Context, Outcome, Protections};
use crate::store::Verdicts;
use crate::{Emergency, Fit, HoldId, Micros, Now, Operation, Reason, RequestError, Timestamp};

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

/// A request that has been decided.
pub struct Decided<'a, O = BucketOp<'a>> {
    /// The answer.
    pub ruling: Ruling,
    /// One operation for each item and rule that applies to it, in that order.
    pub ops: &'a [O],
    /// What it still holds, if it was admitted.
    pub receipt: Option<Box<Receipt>>,
    /// Why it is not valid, if it is not.
    pub error: Option<RequestError>,
    /// When it began.
    pub began: Timestamp,
    /// Whether it is the answer to an earlier request with the same id.
    pub is_replayed: bool,
}

/// What a caller makes of a request that has been decided. A closure is one, and is given the
/// operations in the general form.
pub trait Conclude {
    /// What it makes.
    type Output;

    /// Makes it.
    fn conclude(self, policy: &Policy, decided: Decided<'_, impl Operation>) -> Self::Output;
}

impl<T, F: FnOnce(Decided<'_>) -> T> Conclude for F {
    type Output = T;

    #[inline(always)]
    fn conclude(self, policy: &Policy, decided: Decided<'_, impl Operation>) -> T {
        let (Decided { ruling, ops, receipt, error, began, is_replayed }, mut room) =
            (decided, BucketOps::new());
        let ops = Operation::all_general(ops).unwrap_or_else(|| {
            policy.generalize(ops, &mut room);
            &room
        });
        self(Decided { ruling, ops, receipt, error, began, is_replayed })
    }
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
    fn plain(began: Now) -> Self {
        Self { began, id: None, is_staged: false }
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
        let picks = &mut Picks::new(policy, &made_key, now.wall);
        if policy.is_ruled(now.wall) && request.pick(picks).is_some() {
            return self.run_takes(policy, picks, now, done);
        }
        out_of_line(move || self.begin_general(policy, request, now, done))
    }

    #[inline(always)]
    fn begin_general<'a, C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        request: impl Request<'a>,
        now: Now,
        done: C,
    ) -> Begun<C::Output> {
        let mut ops = BucketOps::new();
        let mut list = List {
            policy,
            memory: &self.memory,
            sequel: &self.sequel,
            ops: &mut ops,
            context: Context { now: now.wall, id: None, node: self.membership.node().0 },
            item: 0,
            is_staged: false,
            refusal: None,
        };
        let error = request.add_to(&mut list).err();
        let state = RequestState { began: now, id: list.context.id, is_staged: list.is_staged };
        if error.is_some() || list.refusal.is_some() || policy.lacks_rules {
            let decided = unruled(policy, list.refusal, error, now.wall);
            return Begun::Done(done.conclude(policy, decided));
        }
        self.run(policy, &mut ops, state, done)
    }

    /// Places a list of operations, and concludes unless that has to wait.
    #[inline(always)]
    fn run<C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        ops: &mut [BucketOp<'_>],
        state: RequestState,
        done: C,
    ) -> Begun<C::Output> {
        if state.is_staged && ops.iter().any(BucketOp::denies) {
            ops.iter_mut().for_each(BucketOp::only_peek);
        }
        self.run_from(Placed::First(0), policy, ops, state, done)
    }

    #[inline(never)]
    fn run_from<C: Conclude>(
        &self,
        placed: Placed,
        policy: &Arc<Policy>,
        ops: &mut [BucketOp<'_>],
        state: RequestState,
        done: C,
    ) -> Begun<C::Output> {
        match (placed, &self.fleet) {
            (Placed::All, _) => {}
            (_, None) if self.lending.is_on() => self.apply_beside_shares(policy, ops, state.began),
            (_, None) => _ = self.memory.apply_general(ops, state.began.wall),
            (Placed::First(placed), Some(fleet))
                if fleet.place_from(placed, policy, ops, state.began) => {}
            (_, Some(_)) => return Begun::Waiting(Waiting::new(policy, ops, state)),
        }
        Begun::Done(conclude(Some(&self.sequel), policy, ops, state, done))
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
        self.run(policy, &mut ops, RequestState { is_staged, ..RequestState::plain(now) }, done)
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

/// The decision on a request that no rule has a say in.
#[cold]
fn unruled(
    policy: &Policy,
    refusal: Option<Micros>,
    error: Option<RequestError>,
    began: Timestamp,
) -> Decided<'static> {
    let ruling = match refusal {
        _ if error.is_some() => Ruling::unruled(Fit::Blocked, Reason::Invalid),
        Some(wait) => Ruling::unruled(Fit::RetryIn(wait), Reason::Emergency),
        None => {
            let is_closed = policy.switch(began).0 == Emergency::FailClosed;
            let fit = if is_closed { Fit::RetryIn(Micros::SECOND) } else { Fit::NOW };
            Ruling { degraded: true, ..Ruling::unruled(fit, Reason::StoreUnavailable) }
        }
    };
    Decided { ruling, ops: &[], receipt: None, error, began, is_replayed: false }
}

/// Turns placed operations into a decision. A request that stages had a say in has a `sequel`.
#[inline(always)]
fn conclude<C: Conclude>(
    sequel: Option<&Sequel>,
    policy: &Arc<Policy>,
    ops: &mut [BucketOp<'_>],
    state: RequestState,
    done: C,
) -> C::Output {
    let decided = match sequel {
        Some(sequel) if state.is_staged => conclude_stages(sequel, policy, ops, state),
        _ => Decided::of(ops, None, state.began.wall),
    };
    done.conclude(policy, decided)
}

impl<'a, O: Operation> Decided<'a, O> {
    /// Whether a rule or stage in shadow mode would have denied it.
    #[inline(always)]
    pub fn would_deny(&self) -> bool {
        let mut would_deny = false;
        for op in self.ops {
            would_deny |= op.would_deny();
        }
        would_deny
    }

    #[inline(always)]
    fn of(ops: &'a [O], receipt: Option<Box<Receipt>>, began: Timestamp) -> Self {
        Self {
            ruling: Ruling::of(ops.iter()),
            ops,
            receipt,
            error: None,
            began,
            is_replayed: false,
        }
    }
}

impl Decided<'_> {
    /// What a store answers, for the charges that [`Engine::apply`] was given.
    pub fn verdicts(&self) -> Verdicts {
        let mut verdicts: Verdicts = self.ops.iter().map(|op| op.verdict).collect();
        let giver = self.ops.iter().find(|op| op.gives_payload());
        verdicts.payload = giver.and_then(|op| op.payload.clone());
        verdicts
    }
}

#[inline(never)]
fn conclude_stages<'a>(
    sequel: &Sequel,
    policy: &Arc<Policy>,
    ops: &'a mut [BucketOp<'_>],
    state: RequestState,
) -> Decided<'a> {
    let (admitted, began) = (!ops.iter().any(BucketOp::denies), state.began);
    let (record, ops) = match ops {
        [.., last] if last.role == Role::Id => {
            let (record, ops) = ops.split_last_mut().expect("there is a last");
            (Some(&*record), ops)
        }
        _ => (None, ops),
    };
    // Where the store is too far behind, the rules' own operations say so.
    let known = record
        .filter(|record| record.denies() && (record.cause == Reason::Limit || ops.is_empty()));
    if let Some(ruling) = known.and_then(|_| ids::lock_on_errors(ops)) {
        return Decided { ruling, ..Decided::of(&[], None, began.wall) };
    }
    if known.is_none() {
        sequel.follow(policy, ops, admitted, began);
    }
    let receipt = state.id.filter(|_| admitted).and_then(|id| Receipt::of(ops, id, began.wall));
    let admission =
        record.filter(|_| admitted).map(|record| (record, sequel.admission(policy, ops, true)));
    for position in 0..ops.len() {
        let rule = ops[position].rule.filter(|_| !ops[position].is_secondary);
        if let Some(stages) = rule.and_then(|rule| policy.list[rule as usize].stages.as_ref())
            && let Some(sharing) = &stages.sharing
        {
            let is_repeat = known.is_some();
            sharing.hear(ops, position, (admitted, is_repeat), policy.rules(), began.wall);
        }
    }
    let ops = ruling::fold(ops);
    for op in ops {
        if let Some(stages) = op.rule.and_then(|rule| policy.list[rule as usize].stages.as_ref()) {
            stages.after(op, admitted, began.wall);
        }
    }
    let decided = Decided::of(ops, receipt, began.wall);
    if let Some((record, admission)) = admission {
        sequel.keep_answer(record, admission, &decided.ruling, began);
    }
    known.map_or(decided, |record| ids::answer_again(record, Ruling::of(ops.iter()), began.wall))
}
