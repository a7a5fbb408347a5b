//! A ticket that is safe in a garbage-collected language.

use std::time::Duration;

use sluicegate::Outcome;

use crate::fork::Process;
use crate::{Error, catch};

/// A call in flight. Ending it never blocks, and does nothing in the child of a `fork`.
///
/// Dropping it frees its slots and says nothing about the backend, since a garbage collector's timing
/// is no latency.
#[derive(Debug)]
pub struct Ticket {
    open: Option<sluicegate::Ticket>,
    owner: Process,
}

impl Ticket {
    #[inline]
    pub(crate) fn new(ticket: sluicegate::Ticket) -> Self {
        Self { open: Some(ticket), owner: Process::current() }
    }

    /// Ends the call. Without a `latency`, it took as long as the ticket lived.
    pub fn done(mut self, outcome: Outcome, latency: Option<Duration>) -> Result<(), Error> {
        self.end(|ticket| ticket.done(outcome, latency))
    }

    /// Ends a call that was given up `after` the backend had it this long; zero if it never got there.
    pub fn abandon(mut self, after: Duration) -> Result<(), Error> {
        self.end(|ticket| ticket.abandon(after))
    }

    fn end(&mut self, end: impl FnOnce(sluicegate::Ticket)) -> Result<(), Error> {
        let open = self.open.take();
        if self.owner != Process::current() {
            std::mem::forget(open);
            return Ok(());
        }
        catch(|| Ok(open.map(end))).map(drop)
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        let _ = self.end(|ticket| ticket.abandon(Duration::ZERO));
    }
}
