//! A decision as a `Result`, whose success guards the work.

use std::fmt;
use std::ops::{Deref, DerefMut};

use sluicegate_core::stage::Outcome;

use crate::decision::Decision;

/// An admitted request. Keep it for as long as the work lasts: it holds the request's concurrency
/// slots, and dropping it ends the work as [`Outcome::Unstated`].
#[derive(Debug)]
#[must_use = "the work is over when its permit is dropped"]
pub struct Permit(Decision);

/// A request that was denied, with the [`Decision`] that says why and when to retry.
#[derive(Debug)]
pub struct Denied(Box<Decision>);

impl Permit {
    pub(crate) fn of(decision: Decision) -> Result<Self, Denied> {
        if decision.is_allowed() { Ok(Self(decision)) } else { Err(Denied(Box::new(decision))) }
    }

    /// Ends the work, and says how it went.
    pub fn done(mut self, outcome: Outcome) {
        if let Some(ticket) = self.0.take_ticket() {
            ticket.done(outcome, None);
        }
    }
}

impl Deref for Permit {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.0
    }
}

impl DerefMut for Permit {
    fn deref_mut(&mut self) -> &mut Decision {
        &mut self.0
    }
}

impl Deref for Denied {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.0
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = self.error() {
            return error.fmt(f);
        }
        f.write_str("denied")?;
        self.rule().iter().try_for_each(|rule| write!(f, " by rule {rule:?}"))?;
        self.reason().iter().try_for_each(|reason| write!(f, " ({})", reason.as_str()))?;
        self.retry_after_ms().iter().try_for_each(|wait| write!(f, "; retry in {wait} ms"))
    }
}

impl std::error::Error for Denied {}
