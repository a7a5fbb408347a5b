//! The last step of the pipeline: from placed operations to what the caller is given.

use std::slice::from_ref;
use std::sync::Arc;

use super::sequel::Sequel;
use super::{Receipt, RequestState, Ruling, ids, out_of_line, ruling};
use crate::op::{BucketOp, BucketOps, Operation, Role};
use crate::policy::Policy;
use crate::rules::OnFailure;
use crate::store::Verdicts;
use crate::{Emergency, Fit, Micros, Reason, RequestError, Timestamp};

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
            ops.iter().for_each(|take| policy.push_general(&mut room, take, take.key()));
            &room
        });
        self(Decided { ruling, ops, receipt, error, began, is_replayed })
    }
}

/// The decision on a request that no rule has a say in.
#[cold]
pub(super) fn unruled(
    policy: &Policy,
    refusal: Option<Micros>,
    error: Option<RequestError>,
    began: Timestamp,
) -> Decided<'static> {
    let ruling = match refusal {
        _ if error.is_some() => Ruling::unruled(Fit::Blocked, Reason::Invalid),
        Some(wait) => Ruling::unruled(Fit::RetryIn(wait), Reason::Emergency),
        None => {
            let is_closed = match policy.switch(began).0 {
                Emergency::Off => policy.awaiting_rules == Some(OnFailure::Deny),
                switch => switch == Emergency::FailClosed,
            };
            let fit = if is_closed { Fit::RetryIn(Micros::SECOND) } else { Fit::NOW };
            Ruling { degraded: true, ..Ruling::unruled(fit, Reason::StoreUnavailable) }
        }
    };
    Decided { ruling, ops: &[], receipt: None, error, began, is_replayed: false }
}

/// Turns placed operations into a decision. A request that stages had a say in has a `sequel`.
#[inline(always)]
pub(super) fn conclude<C: Conclude>(
    sequel: Option<&Sequel>,
    policy: &Arc<Policy>,
    ops: &mut [BucketOp<'_>],
    state: RequestState,
    done: C,
) -> C::Output {
    let (mut own, mut receipt) = (ops.len(), None);
    if let Some(sequel) = sequel.filter(|_| state.is_staged) {
        if ops.last().is_some_and(|last| last.role == Role::Id) {
            return out_of_line(move || {
                done.conclude(policy, conclude_id(sequel, policy, ops, state))
            });
        }
        let admitted = !ops.iter().any(BucketOp::denies);
        (own, receipt) = conclude_stages(sequel, policy, ops, &state, (admitted, false));
    }
    // One rule gets a copy of its own, which has no loops.
    match &ops[..own] {
        [only] => done.conclude(policy, Decided::of(from_ref(only), receipt, state.began.wall)),
        ops => done.conclude(policy, Decided::of(ops, receipt, state.began.wall)),
    }
}

impl<'a, O: Operation> Decided<'a, O> {
    /// Whether a rule or stage in shadow mode would have denied it.
    #[inline(always)]
    pub fn would_deny(&self) -> bool {
        O::all_general(self.ops).is_some_and(|ops| ops.iter().any(BucketOp::would_deny))
    }

    #[inline(always)]
    pub(super) fn of(ops: &'a [O], receipt: Option<Box<Receipt>>, began: Timestamp) -> Self {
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

/// Tells the stages what became of a request, which may be the repeat of one that they have heard of.
/// Gives the number of the rules' own operations, which it moves to the front, and the receipt.
#[inline(never)]
fn conclude_stages(
    sequel: &Sequel,
    policy: &Arc<Policy>,
    ops: &mut [BucketOp<'_>],
    state: &RequestState,
    (admitted, is_repeat): (bool, bool),
) -> (usize, Option<Box<Receipt>>) {
    let began = state.began;
    if !is_repeat && ops.iter().any(|op| op.role != Role::Plain) {
        sequel.follow(policy, ops, admitted, began);
    }
    let receipt = state.id.filter(|_| admitted).and_then(|id| Receipt::of(ops, id, began.wall));
    let stages_of = |op: &BucketOp<'_>| policy.list[op.rule? as usize].stages.as_deref();
    for position in 0..if policy.has_fair_shares { ops.len() } else { 0 } {
        let stages = stages_of(&ops[position]).filter(|_| !ops[position].is_secondary);
        if let Some(sharing) = stages.and_then(|stages| stages.sharing.as_ref()) {
            sharing.hear(ops, position, (admitted, is_repeat), policy.rules(), began.wall);
        }
    }
    let needs_folding = ops.iter().any(|op| op.is_secondary || op.refusal > Micros::ZERO);
    let ops = if needs_folding { ruling::fold(ops) } else { ops };
    for op in ops {
        if let Some(stages) = stages_of(op) {
            stages.after(op, admitted, began.wall);
        }
    }
    (ops.len(), receipt)
}

/// Concludes a request whose last operation is on the record of its id.
#[inline(never)]
fn conclude_id<'a>(
    sequel: &Sequel,
    policy: &Arc<Policy>,
    ops: &'a mut [BucketOp<'_>],
    state: RequestState,
) -> Decided<'a> {
    let (admitted, began) = (!ops.iter().any(BucketOp::denies), state.began);
    let (record, ops) = ops.split_last_mut().expect("there is a last");
    // Where the store is too far behind, the rules' own operations say so.
    let is_known = record.denies() && (record.cause == Reason::Limit || ops.is_empty());
    if let Some(ruling) = is_known.then(|| ids::lock_on_errors(ops)).flatten() {
        return Decided { ruling, ..Decided::of(&[], None, began.wall) };
    }
    let admission = admitted.then(|| sequel.admission(policy, ops, true));
    let is_degraded = record.is_degraded() || ops.iter().any(BucketOp::is_degraded);
    let unsure = if admitted && is_degraded { ops.to_vec() } else { Vec::new() };
    let (own, receipt) = conclude_stages(sequel, policy, ops, &state, (admitted, is_known));
    let decided = Decided::of(&ops[..own], receipt, began.wall);
    if let Some(admission) = admission {
        sequel.keep_answer(record, (admission, &unsure), &decided.ruling, began);
    }
    if is_known { ids::answer_again(record, decided.ruling, began.wall) } else { decided }
}
