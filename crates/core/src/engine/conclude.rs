//! The last step of the pipeline: from placed operations to what the caller is given.

use std::sync::Arc;

use super::sequel::Sequel;
use super::{Receipt, RequestState, Ruling, ids, ruling};
use crate::op::{BucketOp, BucketOps, Operation, Role};
use crate::policy::Policy;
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
            policy.generalize(ops, &mut room);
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
            let is_closed = policy.switch(began).0 == Emergency::FailClosed;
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
