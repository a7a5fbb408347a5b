//! The answer to a request.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use sluicegate_core::engine::{Decided, Ruling};
use sluicegate_core::{
    BucketOp, Fit, Micros, Operation, Policy, Quota, Reason, RequestError, RuleName,
};

use crate::node::{Deliver, Node};
use crate::settling::RequestId;
use crate::ticket::Ticket;
use crate::{Pending, SettleError};

/// Whether a request may go ahead, and the state of the rule that came closest to stopping it.
///
/// Under a concurrency, breaker or adaptive rule it holds a [`Ticket`]: keep the decision, or
/// [take the ticket](Self::take_ticket), until the work is done.
#[derive(Debug)]
#[must_use = "a request may go ahead only if its decision is allowed"]
pub struct Decision {
    ruling: Ruling,
    ticket: Ticket,
    notes: Notes,
}

/// What few decisions have. Its drop is given the box and not the decision, which so can stay in the
/// caller's registers.
#[derive(Debug)]
struct Notes(ManuallyDrop<Option<Box<Rare>>>);

#[derive(Debug, Default)]
struct Rare {
    error: Option<RequestError>,
    would_deny: Vec<RuleName>,
    is_replayed: bool,
    id: Option<RequestId>,
}

impl Drop for Notes {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(_: Box<Rare>) {}
        if let Some(rare) = self.0.take() {
            free(rare);
        }
    }
}

impl Notes {
    const NONE: Self = Self(ManuallyDrop::new(None));

    #[cold]
    fn of(ops: &[BucketOp<'_>], error: Option<RequestError>, is_replayed: bool) -> Self {
        let mut rare = Rare { error, is_replayed, ..Rare::default() };
        for rule in ops.iter().filter(|op| op.would_deny()).map(BucketOp::rule_name) {
            if !rare.would_deny.contains(&rule) {
                rare.would_deny.push(rule);
            }
        }
        Self(ManuallyDrop::new(Some(Box::new(rare))))
    }
}

/// Delivers a [`Decision`].
#[derive(Clone, Copy)]
pub(crate) struct ToDecision;

impl Deliver for ToDecision {
    type Output = Decision;

    #[inline(always)]
    fn deliver(
        self,
        node: &Arc<Node>,
        _: &Policy,
        decided: Decided<'_, impl Operation>,
    ) -> Decision {
        let would_deny = decided.would_deny();
        let Decided { ruling, ops, receipt, error, is_replayed, .. } = decided;
        let has_notes = error.is_some() || is_replayed || would_deny;
        let notes = if has_notes {
            Notes::of(Operation::all_general(ops).unwrap_or_default(), error, is_replayed)
        } else {
            Notes::NONE
        };
        Decision { ruling, ticket: Ticket::new(node, receipt), notes }
    }

    fn discard(mut decision: Decision) {
        decision.abandon();
    }
}

impl Decision {
    /// A decision that holds nothing.
    pub(crate) const fn of(ruling: Ruling) -> Self {
        Self { ruling, ticket: Ticket::NONE, notes: Notes::NONE }
    }

    /// Ends its ticket as that of a call that was never made.
    pub(crate) fn abandon(&mut self) {
        self.take_ticket().into_iter().for_each(|ticket| ticket.abandon(Duration::ZERO));
    }

    /// The same decision, by which its request can be settled.
    pub(crate) fn with_id(mut self, id: RequestId) -> Self {
        self.notes.0.get_or_insert_default().id = Some(id);
        self
    }

    /// Sets the final cost of an admitted request that had an [id](crate::Request::id), as
    /// [`Limiter::settle`](crate::Limiter::settle) does.
    pub fn settle(&self, cost: u64) -> Pending<Result<(), SettleError>> {
        match self.rare().and_then(|rare| rare.id.as_ref()) {
            Some(id) if self.is_allowed() => id.settle(cost),
            _ => Pending::Ready(Err(SettleError::Unknown)),
        }
    }

    #[inline]
    fn rare(&self) -> Option<&Rare> {
        self.notes.0.as_deref()
    }

    /// Whether the request may go ahead, after [`wait`](Self::wait).
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.ruling.fit.fits()
    }

    /// Why it was denied.
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        self.ruling.reason()
    }

    /// What is wrong with the request, if it was denied as [invalid](Reason::Invalid).
    #[inline]
    pub fn error(&self) -> Option<&RequestError> {
        self.rare()?.error.as_ref()
    }

    /// Whether it is the admission of an earlier request with the same [id](crate::Request::id), so that
    /// nothing was charged. It then has no ticket.
    #[inline]
    pub fn is_replayed(&self) -> bool {
        self.rare().is_some_and(|rare| rare.is_replayed)
    }

    /// The rules in shadow mode that would have denied the request.
    #[inline]
    pub fn would_deny(&self) -> &[RuleName] {
        self.rare().map_or(&[], |rare| &rare.would_deny)
    }

    /// The denying rule with the longest wait, or else the one with the least left of its limit; `None` if no
    /// rule matched.
    #[inline]
    pub fn rule(&self) -> Option<&'static str> {
        self.ruling.rule.map(RuleName::as_str)
    }

    /// That rule's quota for this request.
    #[doc(hidden)]
    #[inline]
    pub fn quota(&self) -> &Quota {
        &self.ruling.quota
    }

    /// How much that rule's bucket holds: a token bucket's burst, a window's limit. `None` if nothing
    /// limits the request.
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        self.ruling.quota.limit()
    }

    /// How much of the limit is left, after this request if it was admitted.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        (!matches!(self.ruling.quota, Quota::Unlimited)).then_some(self.ruling.level.remaining)
    }

    /// When the same request will pass if nothing else is taken: zero if it just did, `None` if it
    /// never will.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_micros().map(Duration::from)
    }

    /// [`retry_after`](Self::retry_after) in milliseconds, rounded up.
    #[inline]
    pub fn retry_after_ms(&self) -> Option<u64> {
        self.retry_micros().map(Micros::millis_up)
    }

    #[inline]
    fn retry_micros(&self) -> Option<Micros> {
        match self.ruling.fit {
            Fit::After(_) => Some(Micros::ZERO),
            Fit::RetryIn(wait) => Some(wait),
            Fit::TooLarge | Fit::Blocked => None,
        }
    }

    /// The time until the bucket has fully refilled.
    #[inline]
    pub fn reset(&self) -> Duration {
        self.ruling.level.reset.into()
    }

    /// [`reset`](Self::reset) in milliseconds, rounded up.
    #[inline]
    pub fn reset_ms(&self) -> u64 {
        self.ruling.level.reset.millis_up()
    }

    /// How long an admitted request must wait for its turn in a leaky bucket.
    #[inline]
    pub fn wait(&self) -> Duration {
        self.wait_micros().into()
    }

    /// [`wait`](Self::wait) in milliseconds, rounded up.
    #[inline]
    pub fn wait_ms(&self) -> u64 {
        self.wait_micros().millis_up()
    }

    #[inline]
    fn wait_micros(&self) -> Micros {
        if let Fit::After(wait) = self.ruling.fit { wait } else { Micros::ZERO }
    }

    /// Whether it was made by `on_failure`, because the store was unreachable.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.ruling.degraded
    }

    /// Takes out the ticket, if the request has one.
    #[inline]
    pub fn take_ticket(&mut self) -> Option<Ticket> {
        self.ticket.take()
    }
}

/// The JSON of the HTTP API, but for `ticket`, which only [`Ticket::detach`] can give as text.
impl Serialize for Decision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let optional = [
            !self.is_allowed(),
            self.is_degraded(),
            self.is_replayed(),
            !self.would_deny().is_empty(),
        ];
        let length = 7 + optional.into_iter().filter(|&is_there| is_there).count();
        let mut fields = serializer.serialize_struct("Decision", length)?;
        fields.serialize_field("allowed", &self.is_allowed())?;
        if let Some(reason) = self.reason() {
            fields.serialize_field("reason", &reason)?;
        }
        fields.serialize_field("rule", &self.rule())?;
        fields.serialize_field("limit", &self.limit())?;
        fields.serialize_field("remaining", &self.remaining())?;
        fields.serialize_field("retry_after_ms", &self.retry_after_ms())?;
        fields.serialize_field("reset_ms", &self.reset_ms())?;
        fields.serialize_field("wait_ms", &self.wait_ms())?;
        if self.ruling.degraded {
            fields.serialize_field("degraded", &true)?;
        }
        if self.is_replayed() {
            fields.serialize_field("replayed", &true)?;
        }
        if !self.would_deny().is_empty() {
            fields.serialize_field("would_deny", self.would_deny())?;
        }
        fields.end()
    }
}
