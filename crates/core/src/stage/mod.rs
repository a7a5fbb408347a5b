//! The stages of a rule: all that it does beyond charging one quota.
//!
//! A stage has its say before the operations are placed, where it may set the quota, refuse the request
//! or add a secondary operation on a bucket of its own. It hears the decision afterwards, and the
//! outcome when the ticket ends. A stage never stands in for a store's verdict.

mod adaptive;
mod anomaly;
mod breaker;
mod fair;
mod keyed;
mod lockout;
mod log;
mod metering;
mod protections;
mod terms;

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use self::adaptive::Adapter;
pub use self::adaptive::AdaptiveLimit;
use self::anomaly::Anomalies;
pub use self::anomaly::TightenedKey;
pub use self::breaker::BreakerStatus;
use self::breaker::Breakers;
use self::fair::Sharing;
pub(crate) use self::fair::may_be_low;
pub use self::fair::{PriorityShare, Shedding};
use self::lockout::Lockout;
use self::log::Log;
pub use self::log::{Change, Event};
pub(crate) use self::metering::{Label, Meter, PERIODS_KEPT};
pub use self::protections::{LoadError, Protections};
pub use self::terms::{Action, Terms};
use crate::op::{BreakerToken, BucketOp, BucketOps, Role, push_with};
use crate::protect::Call;
use crate::rules::{Count, Flow, OnFailure, Rule, Rules, Unit, Warming};
use crate::{Charge, Family, HoldId, Key, Micros, Op, Quota, RuleName, Timestamp, WarmUp};

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The backend did its job.
    #[default]
    Ok,
    /// The backend failed.
    Error,
    /// The caller gave up, which says nothing about the backend unless the call was slow already.
    Abandoned,
    /// The call is over, and nobody has said how it went. Breakers and adaptive limits take that for a
    /// success, but under `count: errors` its attempt stays charged.
    Unstated,
}

/// What the stages of a request's rules share.
pub(crate) struct Context {
    pub(crate) now: Timestamp,
    /// The id of the request's holds and of its receipt, once a stage has asked for one.
    pub(crate) id: Option<HoldId>,
    /// Makes the ids of this node unlike any other's.
    pub(crate) node: u64,
}

impl Context {
    /// Asks for a receipt, and gives its id.
    pub(crate) fn receipt_id(&mut self) -> HoldId {
        let fresh = || (u128::from(self.node) << 64 | u128::from(fastrand::u64(..))).to_le_bytes();
        *self.id.get_or_insert_with(|| HoldId(fresh()))
    }
}

/// One rule's stages.
pub(crate) struct Stages {
    /// Whether they are only `sharing` and `anomalies`, which leave most requests as they are.
    pub(crate) only_watch: bool,
    unit: Unit,
    /// What `per_client` multiplies the limit by, and then divides it by.
    clients: Option<(AtomicU64, u64)>,
    warm_up: Option<Warming>,
    breakers: Option<Breakers>,
    adapter: Option<Adapter>,
    anomalies: Option<Anomalies>,
    pub(crate) sharing: Option<Sharing>,
    counts_errors: bool,
    pub(crate) lockout: Option<Lockout>,
    pub(crate) meter: Option<Meter>,
    log: Arc<Log>,
}

impl Stages {
    /// The rule's stages, with the state of its `earlier` ones; `None` if it needs none.
    fn of(name: RuleName, rule: &Rule, holds: bool, earlier: Option<&Self>) -> Option<Self> {
        let breakers = rule.breaker.map(|settings| {
            Breakers::new(settings, rule.hold, earlier.and_then(|it| it.breakers.as_ref()))
        });
        let anomalies = rule.anomaly.map(|settings| {
            let earlier = earlier.and_then(|it| it.anomalies.as_ref());
            Anomalies::new(settings, (name, rule.mode), earlier)
        });
        let adapter = Adapter::new(rule, earlier.and_then(|it| it.adapter.as_ref()));
        let sharing = Sharing::new(rule, earlier.and_then(|it| it.sharing.as_ref()));
        let counts_errors = rule.count == Count::Errors;
        let does_more = breakers.is_some()
            || counts_errors
            || rule.lock_for.is_some()
            || rule.usage.is_some()
            || adapter.is_some()
            || rule.unit == Unit::Requests
            || rule.warm_up.is_some()
            || rule.per_client.is_some()
            || holds;
        (does_more || sharing.is_some() || anomalies.is_some()).then(|| Self {
            only_watch: !does_more,
            unit: rule.unit,
            clients: rule.per_client.as_ref().map(|_| (1.into(), rule.per_client_divisor)),
            warm_up: rule.warm_up,
            breakers,
            adapter,
            anomalies,
            sharing,
            counts_errors,
            lockout: rule.lock_for.map(|lasts| Lockout::new(name, lasts, counts_errors)),
            meter: rule.usage.as_ref().map(|usage| Meter::new(name, usage)),
            log: earlier.map_or_else(|| Log::new(name).into(), |it| Arc::clone(&it.log)),
        })
    }

    /// Whether a fair share wants to know each request's flow. Until then it only wants to hear of a bucket
    /// that denies or [runs low](may_be_low).
    #[inline]
    pub(crate) fn needs_flow(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| !sharing.is_idle())
    }

    /// In place of [`before`](Self::before), for a take that they [only watch](Self::only_watch). If its key
    /// is tightened, gives what adds the operation that holds it back.
    #[inline(always)]
    pub(crate) fn watch(
        &self,
        key: &[u8],
        now: Timestamp,
    ) -> Option<impl FnOnce(&mut BucketOps<'_>)> {
        let anomalies = self.anomalies.as_ref()?;
        let allowance = anomalies.count(key, &self.log, now)?;
        Some(move |ops: &mut BucketOps<'_>| anomalies.restrain(ops, allowance))
    }

    /// Says how many Sentinel clients a rule with `per_client` has.
    pub(crate) fn set_clients(&self, count: u64) {
        self.clients.iter().for_each(|(clients, _)| clients.store(count.max(1), Relaxed));
    }

    /// Sets the quota that the key has now, from the one that the rules give it.
    #[inline(always)]
    pub(crate) fn scale(&self, charge: &mut Charge) {
        if let Some((clients, divisor)) = &self.clients {
            charge.quota = charge.quota.scaled(clients.load(Relaxed), *divisor);
        }
        if let Some(adapter) = &self.adapter {
            adapter.scale(charge);
        }
    }

    /// Has its say on the last of `ops`, which is the rule's own.
    #[inline(never)]
    pub(crate) fn before(
        &self,
        ops: &mut BucketOps<'_>,
        terms: &Terms,
        flow: Option<Flow>,
        rules: &Rules,
        context: &mut Context,
    ) {
        let position = ops.len() - 1;
        let own = &mut ops[position];
        if self.unit == Unit::Requests {
            own.charge.tokens = own.charge.tokens.min(1);
        }
        self.scale(&mut own.charge);
        self.prepare_ticket(own, terms, context);
        if matches!(own.charge.op, Op::Reset) {
            self.forget(&own.key);
            return self.add_resets(ops);
        }
        own.needs_store |= self.counts_errors || self.lockout.is_some();
        if let Some(breakers) = self.breakers.as_ref().filter(|_| terms.ends_tickets) {
            breakers.admit(own, context.now);
        }
        if let Some(anomalies) = self.anomalies.as_ref().filter(|_| own.charge.op.is_admission()) {
            anomalies.watch(ops, &self.log, context.now);
        }
        if let (Some(sharing), Some(flow)) = (&self.sharing, flow) {
            sharing.admit(&mut ops[position], flow, rules, context.now);
        }
        if let Some(warming) = &self.warm_up {
            add_pace(ops, position, warming);
        }
        if self.lockout.is_some() || self.meter.is_some() {
            self.add_readings(ops, position, rules, context.now);
        }
    }

    /// Adds to a rule's own operation, at `position`, those on its key's lock and total.
    #[inline(never)]
    pub(crate) fn add_readings(
        &self,
        ops: &mut BucketOps<'_>,
        position: usize,
        rules: &Rules,
        now: Timestamp,
    ) {
        if let Some(lockout) =
            self.lockout.as_ref().filter(|_| ops[position].charge.op.is_admission())
        {
            ops.push(lockout.on_lock(&ops[position], Op::Peek));
        }
        if let Some(meter) = &self.meter {
            ops.push(meter.on_total(&ops[position], rules, now));
        }
    }

    /// Has the last operation, which is the rule's own, only add to its key's total.
    pub(crate) fn only_meter(&self, ops: &mut BucketOps<'_>, rules: &Rules, now: Timestamp) {
        let (Some(meter), Some(own)) = (&self.meter, ops.last_mut()) else { return };
        if self.unit == Unit::Requests {
            own.charge.tokens = own.charge.tokens.min(1);
        }
        own.on_failure = OnFailure::Allow;
        let total = meter.on_total(own, rules, now);
        own.charge.quota = Quota::Unlimited;
        ops.push(total);
    }

    /// Adds to the last operation, which resets a key, those that lift its lock. Its totals stay.
    #[inline(never)]
    pub(crate) fn add_resets(&self, ops: &mut BucketOps<'_>) {
        if let (Some(lockout), Some(own)) = (&self.lockout, ops.last()) {
            let resets = [Some(lockout.on_lock(own, Op::Reset)), lockout.on_errors(own, Op::Reset)];
            ops.extend(
                resets.into_iter().flatten().map(|reset| BucketOp { role: Role::Plain, ..reset }),
            );
        }
    }

    /// Turns a take into a hold, and asks for a receipt, where the rule wants to hear of the call's end.
    fn prepare_ticket(&self, own: &mut BucketOp<'_>, terms: &Terms, context: &mut Context) {
        let holds = own.charge.quota.family() == Family::Holds;
        if !terms.ends_tickets {
            // Under `count: errors` the attempt stays charged, as nothing says that it went well.
            own.passed_over = holds || self.breakers.is_some();
            if holds {
                own.charge.quota = Quota::Unlimited;
            }
        } else if own.takes {
            if holds {
                own.charge.op = Op::Hold(context.receipt_id());
            }
            if self.counts_errors {
                context.receipt_id();
                own.role = Role::Attempt;
            }
            if self.breakers.is_some() || self.adapter.is_some() {
                context.receipt_id();
                own.token = Some(BreakerToken::Passed);
            }
        }
    }

    /// Learns what became of the rule's own operation, in a request that began at `began`.
    #[inline(always)]
    pub(crate) fn after(&self, op: &BucketOp<'_>, admitted: bool, began: Timestamp) {
        if let Some(adapter) = &self.adapter {
            adapter.after(op, admitted);
        }
        if let (Some(breakers), Some(BreakerToken::Probe), false) =
            (&self.breakers, op.token, admitted)
        {
            breakers.cancel_probe(&op.key, began);
        }
    }

    /// Learns how a call ended.
    pub(crate) fn finish(&self, op: &BucketOp<'_>, outcome: Outcome, call: Call, now: Timestamp) {
        let Some(token) = op.token else { return };
        if let Some(adapter) = &self.adapter
            && (outcome != Outcome::Abandoned || adapter.is_slow(call.latency))
        {
            adapter.ended(call.latency, call.failed);
        }
        let Some(breakers) = self.breakers.as_ref().filter(|_| token != BreakerToken::Refused)
        else {
            return;
        };
        if outcome != Outcome::Abandoned || breakers.is_slow(call.latency) {
            breakers.ended(&op.key, call, &self.log, now);
        } else if token == BreakerToken::Probe {
            breakers.cancel_probe(&op.key, call.admitted_at);
        }
    }

    /// Drops what the stages know of a key.
    pub(crate) fn forget(&self, key: &Key<'_>) {
        if let Some(breakers) = &self.breakers {
            breakers.circuits.remove(key);
        }
        if let Some(anomalies) = &self.anomalies {
            anomalies.seen.keys.remove(key);
        }
    }

    fn tick(&self, now: Timestamp) {
        if let Some(breakers) = &self.breakers {
            breakers.tick(now);
        }
        if let Some(anomalies) = &self.anomalies {
            anomalies.tick(&self.log, now);
        }
    }
}

/// Adds the pace that warms up the operation at `position`, if its quota has a rate.
#[inline(never)]
fn add_pace(ops: &mut BucketOps<'_>, position: usize, warming: &Warming) -> Option<()> {
    let (own, &Warming { period, cold_factor_permille }) = (&ops[position], warming);
    let (saves, max_wait) = match &own.charge.quota {
        Quota::LeakyBucket(queue) => (Micros::ZERO, queue.max_wait),
        quota => (quota.period()?, Micros::ZERO),
    };
    let pace =
        WarmUp { rate: own.charge.quota.rate()?, period, cold_factor_permille, saves, max_wait };
    // A drop while unwinding would need its address, so it would be built aside and copied.
    let secondary = ManuallyDrop::new(
        own.secondary(own.bucket, Charge { quota: Quota::WarmUp(pace), ..own.charge }),
    );
    push_with(ops, || ManuallyDrop::into_inner(secondary));
    Some(())
}
