//! What follows from a decision and that nobody waits for: locking a key, keeping the answer to a request
//! id, and reporting a key's usage. Each is a further request through the same places.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::usage::UsageNotice;
use crate::fleet::Fleet;
use crate::memory::Memory;
use crate::op::{BucketOp, Role};
use crate::policy::Policy;
use crate::{Micros, Now, Op, Operation};

/// The places of an engine, in a form that a waiting request can take along.
#[derive(Clone)]
pub(super) struct Sequel {
    pub(super) memory: Arc<Memory>,
    pub(super) fleet: Option<Arc<Fleet>>,
    pub(super) node: u64,
    pub(super) id_lifetime: Micros,
    /// The notices that this node is to give.
    pub(super) notices: Arc<Mutex<VecDeque<UsageNotice>>>,
}

impl Sequel {
    /// Carries out one operation, and gives it to `then` with its verdict.
    pub(super) fn send(
        &self,
        policy: &Arc<Policy>,
        op: BucketOp<'static>,
        now: Now,
        then: impl FnOnce(&BucketOp<'static>) + Send + 'static,
    ) {
        let mut ops = [op];
        match &self.fleet {
            None => _ = self.memory.apply_general(&mut ops, now.wall),
            Some(fleet) if fleet.place(policy, &mut ops, now) => {}
            Some(fleet) => {
                return fleet.enqueue(
                    ops.into(),
                    Arc::clone(policy),
                    now,
                    Box::new(|_, ops| then(&ops[0])),
                );
            }
        }
        then(&ops[0]);
    }

    /// Does what follows from the verdicts on locks, errors and totals.
    #[inline(never)]
    pub(super) fn follow(
        &self,
        policy: &Arc<Policy>,
        ops: &mut [BucketOp<'_>],
        admitted: bool,
        now: Now,
    ) {
        let mut own = 0;
        for position in 0..ops.len() {
            let (before, [op, ..]) = ops.split_at_mut(position) else { return };
            own = if op.is_secondary { own } else { position };
            if !matches!(op.role, Role::Lock | Role::Errors | Role::Total) {
                continue;
            }
            let Some(stages) = policy.rule_of(op).and_then(|rule| rule.stages.as_deref()) else {
                continue;
            };
            match (op.role, &stages.lockout, &stages.meter) {
                (Role::Total, _, Some(meter)) => self.give_notice(policy, meter, op, now),
                (Role::Lock | Role::Errors, Some(lockout), _) => {
                    let locks = match op.role {
                        Role::Lock => lockout.judge(&mut before[own], op),
                        _ => {
                            admitted
                                && op.charge.op != Op::Clear
                                && !op.is_degraded()
                                && op.verdict.level.remaining == 0
                        }
                    };
                    if locks {
                        self.send(policy, lockout.on_lock(op, Op::Take).to_owned(), now, |_| ());
                    }
                }
                _ => {}
            }
        }
    }
}
