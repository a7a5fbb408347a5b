//! `lock_for`, and the errors that lead to it under `count: errors`.
//!
//! A lock is a bucket that admits one token in any `lock_for`. Every request asks whether a token would
//! fit, and locking takes it: so a lock is kept, shared and reset as any usage is, and locking a key that
//! is locked changes nothing. Errors have a bucket of their own too, since the rule's also holds the
//! attempts that have yet to end.

use crate::op::{BucketOp, Place, Role};
use crate::rules::OnFailure;
use crate::{Charge, Fit, Micros, Op, Quota, Reason, RuleName, SlidingWindow};

pub(crate) struct Lockout {
    lock: RuleName,
    /// Under `count: errors`, where they are counted.
    errors: Option<RuleName>,
    lasts: Micros,
}

impl Lockout {
    pub(super) fn new(rule: RuleName, lasts: Micros, counts_errors: bool) -> Self {
        Self {
            lock: rule.apart("lock"),
            errors: counts_errors.then(|| rule.apart("errors")),
            lasts,
        }
    }

    /// An operation on the lock of the key that `own` is for.
    pub(crate) fn on_lock<'a>(&self, own: &BucketOp<'a>, op: Op) -> BucketOp<'a> {
        let quota =
            Quota::SlidingWindow(SlidingWindow { limit: 1, period: self.lasts, sub_windows: 1 });
        let mut lock = own.secondary(self.lock, Charge { quota, tokens: 1, op, ..own.charge });
        (lock.role, lock.cause, lock.needs_store) = (Role::Lock, Reason::Locked, op != Op::Peek);
        // A lock that cannot reach the store waits for it as any usage does.
        if op == Op::Take {
            lock.on_failure = OnFailure::Local;
        }
        lock
    }

    /// An operation on the errors of the key that `own` is for, if they are counted.
    pub(crate) fn on_errors<'a>(&self, own: &BucketOp<'a>, op: Op) -> Option<BucketOp<'a>> {
        let bucket = self.errors.filter(|_| own.charge.quota.counts())?;
        let mut errors = own.secondary(bucket, Charge { op, ..own.charge });
        (errors.role, errors.needs_store) = (Role::Errors, true);
        Some(errors)
    }

    /// Gives the rule's own operation the verdict of its lock, and says whether the key is to be locked
    /// now because this is its first denial. Under `count: errors` that is so only for a caller without
    /// tickets, whose errors are never heard of.
    pub(crate) fn judge(&self, own: &mut BucketOp<'_>, lock: &BucketOp<'_>) -> bool {
        let is_limited = |op: &BucketOp<'_>| {
            matches!(op.verdict.fit, Fit::RetryIn(_))
                && matches!(op.cause, Reason::Limit | Reason::Locked)
        };
        // A verdict that was only remembered may be from before a reset.
        let locks = own.role != Role::Attempt
            && own.takes
            && is_limited(own)
            && own.place != Place::Answered;
        let (left, locks) = match lock.verdict.fit {
            Fit::RetryIn(left) if is_limited(lock) => (left, false),
            Fit::After(_) if locks => (self.lasts, true),
            _ => return false,
        };
        if own.verdict.fit < Fit::TooLarge {
            (own.verdict.fit, own.cause) =
                (own.verdict.fit.max(Fit::RetryIn(left)), Reason::Locked);
        }
        (own.verdict.level.remaining, own.verdict.level.reset) =
            (0, own.verdict.level.reset.max(left));
        locks
    }
}
