//! Tickets: the calls in flight under concurrency, breaker and adaptive rules.

mod text;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use sluicegate_core::Operation;
use sluicegate_core::engine::{Begun, Decided, Receipt};
use sluicegate_core::stage::Outcome;

use crate::node::Node;
use crate::pending::Pending;

/// Why a detached ticket could not be ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TicketError {
    /// The text is not a ticket.
    #[error("that is not a ticket")]
    Malformed,
    /// No such ticket is open.
    #[error(
        "the ticket is not open: it has been ended, has outlived its hold, or was never issued"
    )]
    NotOpen,
    /// Only the store can vouch for the ticket, and could not be asked. It ends by itself after its hold.
    #[error("the store is unreachable; the ticket ends by itself after its hold")]
    StoreUnavailable,
}

/// A call in flight. Ending it frees its concurrency slots and tells breakers and adaptive limits how
/// the call went.
///
/// Dropping it ends it too: as an error during a panic, and otherwise as [`Outcome::Unstated`].
///
/// ```
/// use sluicegate::{Limiter, Outcome, Rules};
///
/// let limiter = Limiter::new(Rules::parse("rules: [{name: db, algorithm: concurrency, limit: 1}]")?);
/// let ticket = limiter.check(&[("api", "pay")]).take_ticket().unwrap();
/// assert!(!limiter.check(&[("api", "pay")]).is_allowed());
/// ticket.done(Outcome::Ok, None);
/// assert!(limiter.check(&[("api", "pay")]).is_allowed());
/// # Ok::<(), sluicegate::Error>(())
/// ```
pub struct Ticket(
    /// Ending it takes the receipt out. So dropping a decision is one test that inlines in the caller.
    ManuallyDrop<Option<(Arc<Node>, Box<Receipt>)>>,
);

impl Ticket {
    /// Stands for no ticket in a decision.
    pub(crate) const NONE: Self = Self(ManuallyDrop::new(None));

    #[inline(always)]
    pub(crate) fn new(node: &Arc<Node>, receipt: Option<Box<Receipt>>) -> Self {
        Self(ManuallyDrop::new(receipt.map(|receipt| (Arc::clone(node), receipt))))
    }

    /// Moves it out, if it is open.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Self> {
        self.0.is_some().then(|| std::mem::replace(self, Self::NONE))
    }

    /// Ends the call. Without a `latency`, it took as long as the ticket lived.
    pub fn done(mut self, outcome: Outcome, latency: Option<Duration>) {
        self.end(Some(outcome), latency);
    }

    /// Ends a call that was given up `after` the backend had it this long; zero if it never got there.
    /// That says nothing about the backend, unless the call was slow already.
    pub fn abandon(mut self, after: Duration) {
        self.end(Some(Outcome::Abandoned), Some(after));
    }

    #[inline(always)]
    fn end(&mut self, outcome: Option<Outcome>, latency: Option<Duration>) {
        if let Some((node, receipt)) = self.0.take() {
            Self::finish(node, receipt, outcome, latency);
        }
    }

    /// Without an `outcome`, the call has failed if this thread is panicking.
    #[inline(never)]
    fn finish(
        node: Arc<Node>,
        receipt: Box<Receipt>,
        outcome: Option<Outcome>,
        latency: Option<Duration>,
    ) {
        let outcome = outcome.unwrap_or(if std::thread::panicking() {
            Outcome::Error
        } else {
            Outcome::Unstated
        });
        let (local, now) = (node.local(), node.now());
        let policy = &local.active.policy;
        // Nobody waits for a shared store here; the hold's own end is the backstop.
        if let Begun::Waiting(waiting) = node.engine.finish(policy, &receipt, outcome, now, |_| ())
        {
            node.engine.enqueue(*waiting, |_| ());
        }
        receipt.report(policy, outcome, latency.map(Into::into), now.wall);
    }

    /// Hands the ticket over as text, which [`Limiter::done`](crate::Limiter::done) ends once, on any
    /// node that shares the store. If nobody does, it ends after its rules' `hold`. The text is
    /// encrypted and signed, so it shows nothing of the request and cannot be altered.
    pub fn detach(mut self) -> Pending<String> {
        let (node, receipt) = self.0.take().expect("a ticket is open until it is consumed");
        Pending::Ready(text::write(&receipt, &node.ticket_keys.current(node.engine.membership())))
    }

    /// Ends a detached ticket.
    pub(crate) fn end_detached(
        node: &Arc<Node>,
        text: &[u8],
        outcome: Outcome,
        latency: Option<Duration>,
    ) -> Pending<Result<(), TicketError>> {
        let (receipt, is_signed) = match text::read(text, &node.engine, &node.ticket_keys) {
            Ok(read) => read,
            Err(error) => return Pending::Ready(Err(error)),
        };
        // Whether a hold was still there, if any store could be asked; and whether one could not.
        let read = |decided: Decided<'_>| {
            (
                decided.ops.iter().filter_map(|op| op.found_open()).max(),
                decided.ops.iter().any(|op| op.is_degraded()),
            )
        };
        let released = node.direct(read, |policy, now, read| {
            node.engine.finish(policy, &receipt, outcome, now, read)
        });
        let node = Arc::clone(node);
        released.map(move |(was_held, is_degraded)| {
            let (policy, now) = (node.policy(), node.now().wall);
            let is_first_end = || {
                node.ticket_keys.end_once(
                    receipt.id,
                    receipt.issued_at + receipt.hold(&policy),
                    now,
                )
            };
            match was_held {
                Some(true) => {}
                None if is_signed && is_first_end() => {}
                None if !is_signed && is_degraded => return Err(TicketError::StoreUnavailable),
                _ => return Err(TicketError::NotOpen),
            }
            receipt.report(&policy, outcome, latency.map(Into::into), now);
            Ok(())
        })
    }
}

impl Drop for Ticket {
    #[inline(always)]
    fn drop(&mut self) {
        self.end(None, None);
    }
}

/// Shows nothing of the ticket, whose keys may be secrets.
impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ticket")
    }
}

/// As [`Ticket::detach`], but `edit` changes the body before it is sealed, which a fuzzer cannot do.
#[cfg(fuzzing)]
pub fn fuzz_detach(mut ticket: Ticket, edit: impl FnOnce(Vec<u8>) -> Vec<u8>) -> String {
    let (node, receipt) = ticket.0.take().expect("a ticket is open until it is consumed");
    text::seal(&edit(text::body(&receipt)), &node.ticket_keys.current(node.engine.membership()))
}
