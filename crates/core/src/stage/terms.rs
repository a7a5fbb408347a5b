//! What a request asks of its buckets.

use crate::{Micros, Op};

/// What to do with a cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Charge it if the whole request is admitted. Cost 0 only asks whether cost 1 would be.
    #[default]
    Take,
    /// As `Take`, but where the one token bucket or sliding window that applies would have room
    /// within this long, and within a second, book it and wait.
    Borrow(Micros),
    /// Only ask whether it would be admitted.
    Peek,
    /// Charge it even over the limit; it denies nothing.
    Force,
    /// Hand it back, but never more than was used, and never to a later window than the one charged.
    Refund,
    /// Forget the buckets' usage.
    Reset,
}

impl Action {
    #[inline(always)]
    pub(crate) fn op(self) -> Op {
        match self {
            Self::Take => Op::Take,
            Self::Borrow(max_wait) => Op::Borrow { max_wait },
            Self::Peek => Op::Peek,
            Self::Force => Op::Force,
            Self::Refund => Op::Refund,
            Self::Reset => Op::Reset,
        }
    }
}

/// All of a request, or of one of its items, but whom it is charged to.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Its cost.
    pub cost: u64,
    /// What to do with that.
    pub action: Action,
    /// Whether the caller can end a ticket.
    pub ends_tickets: bool,
    /// Whether the emergency switch may answer in place of the rules.
    pub obeys_switch: bool,
    /// The longest that the caller can wait for a turn in a leaky bucket.
    pub max_wait: Micros,
    /// Whether it is a call inside a request that has been checked.
    pub is_nested: bool,
}

impl Terms {
    /// The terms of an ordinary check.
    #[inline(always)]
    pub fn take(cost: u64) -> Self {
        Self {
            cost,
            action: Action::Take,
            ends_tickets: true,
            obeys_switch: true,
            max_wait: Micros::MAX,
            is_nested: false,
        }
    }

    /// Whether all that they ask is to take a cost.
    #[inline(always)]
    pub(crate) fn only_take(&self) -> bool {
        let is_plain = self.max_wait == Micros::MAX && !self.is_nested;
        is_plain && self.action == Action::Take && self.cost > 0
    }

    /// Whether it asks to be let through, as opposed to correcting what was used.
    #[inline(always)]
    pub(crate) fn is_admission(self) -> bool {
        self.action.op().is_admission()
    }
}
