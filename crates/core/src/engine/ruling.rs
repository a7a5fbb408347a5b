//! From the verdicts of a request's buckets to one answer.

use crate::op::{BucketOp, Place, Role};
use crate::record::to_payload;
use crate::{Fit, Level, Micros, Mode, Operation, Quota, Reason, RuleName};

/// Whether a request may go ahead, and the state of the rule that came closest to stopping it.
#[derive(Clone, Copy, Debug)]
pub struct Ruling {
    /// The denying rule with the longest wait, or else the one with the least left of its limit.
    pub rule: Option<RuleName>,
    /// That rule's quota for this request.
    pub quota: Quota,
    /// The worst fit of any enforced rule.
    pub fit: Fit,
    /// That rule's bucket.
    pub level: Level,
    /// The reason for a [`Fit::RetryIn`], and for a request that is not valid.
    pub cause: Reason,
    /// Whether `on_failure` had a part in it.
    pub degraded: bool,
}

impl Ruling {
    /// The ruling of no rule at all.
    #[inline(always)]
    pub const fn unruled(fit: Fit, cause: Reason) -> Self {
        let (quota, level) = (Quota::Unlimited, Level { remaining: 0, reset: Micros::ZERO });
        Self { rule: None, quota, fit, level, cause, degraded: false }
    }

    /// The ruling of one bucket, as if its rule were enforced.
    #[inline(always)]
    pub fn of_one(op: &impl Operation) -> Self {
        Self {
            rule: Some(op.rule_name()),
            quota: *op.quota(),
            fit: op.fit(),
            level: op.verdict().level,
            cause: op.cause(),
            degraded: op.is_degraded(),
        }
    }

    /// The ruling of the enforced rules among `ops`.
    #[inline(always)]
    pub fn of<'a, O: Operation + 'a>(mut ops: impl Iterator<Item = &'a O>) -> Self {
        let mut closest = loop {
            match ops.next() {
                Some(op) if op.mode() == Mode::Enforce => break op,
                Some(_) => {}
                None => return Self::unruled(Fit::NOW, Reason::Limit),
            }
        };
        let (mut worst, mut degraded) = (closest.fit(), closest.is_degraded());
        for op in ops {
            if op.mode() != Mode::Enforce {
                continue;
            }
            let all_fit = worst.fits() && op.fit().fits();
            if if all_fit { has_less_left(op, closest) } else { op.fit() > worst } {
                closest = op;
            }
            (worst, degraded) = (worst.max(op.fit()), degraded || op.is_degraded());
        }
        Self { fit: worst, degraded, ..Self::of_one(closest) }
    }

    /// Why the request is denied, if it is.
    #[inline(always)]
    pub fn reason(&self) -> Option<Reason> {
        // A `match` would be a jump table, which an admitted request would pay for each time it is asked.
        let lasting = if self.fit == Fit::TooLarge { Reason::TooLarge } else { Reason::Blocked };
        let has_cause = matches!(self.fit, Fit::RetryIn(_)) | (self.cause == Reason::Invalid);
        (!self.fit.fits()).then_some(if has_cause { self.cause } else { lasting })
    }
}

/// Whether the one has less left than the other, each as a share of its own limit.
#[inline(always)]
fn has_less_left<O: Operation>(one: &O, other: &O) -> bool {
    let share = |op: &O| match op.quota().limit() {
        Some(limit) => (u128::from(op.verdict().level.remaining), u128::from(limit)),
        None => (1, 0),
    };
    let ((left, limit), (other_left, other_limit)) = (share(one), share(other));
    left * other_limit < other_left * limit
}

/// Makes each stage's refusal a verdict, and folds each secondary operation into its rule's own.
/// Returns the rules' own.
#[inline(never)]
pub(super) fn fold<'l, 'k>(ops: &'l mut [BucketOp<'k>]) -> &'l [BucketOp<'k>] {
    let mut kept = 0;
    for position in 0..ops.len() {
        ops[position].absorb_refusal();
        if !ops[position].is_secondary {
            if kept != position {
                ops.swap(kept, position);
            }
            kept += 1;
            continue;
        }
        let [own, secondary] =
            ops.get_disjoint_mut([kept - 1, position]).expect("a secondary follows its rule's own");
        fold_into(own, secondary);
    }
    &ops[..kept]
}

#[inline]
fn fold_into(own: &mut BucketOp<'_>, secondary: &BucketOp<'_>) {
    if secondary.is_degraded() && secondary.charge.mode == own.charge.mode {
        own.place = secondary.place;
    }
    if secondary.role == Role::Total
        && secondary.place != Place::Answered
        && !secondary.is_degraded()
    {
        own.payload = Some(to_payload(&secondary.verdict.level.total()));
    }
    // A total limits nothing, and a lock has had its say unless the store could not be asked.
    if secondary.role == Role::Total
        || (secondary.role == Role::Lock && secondary.cause == Reason::Locked)
    {
        return;
    }
    if secondary.charge.mode == Mode::Shadow && own.charge.mode == Mode::Enforce {
        own.flagged |= !secondary.verdict.fit.fits();
        return;
    }
    if secondary.verdict.fit > own.verdict.fit {
        (own.verdict.fit, own.cause) = (secondary.verdict.fit, secondary.cause);
    }
    let level = &mut own.verdict.level;
    level.remaining = level.remaining.min(secondary.verdict.level.remaining);
    if let Fit::RetryIn(wait) = own.verdict.fit {
        level.reset = level.reset.max(wait);
    }
}
