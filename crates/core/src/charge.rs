//! What a store is asked to do to a bucket, and what it answers.

use serde::{Deserialize, Serialize};

use crate::record::RecordOp;
use crate::{Micros, Quota, Timestamp};

/// Whether a rule may deny requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// A request that does not fit is denied.
    #[default]
    Enforce,
    /// A request that does not fit is only reported.
    Shadow,
}

/// Names one hold on a concurrency bucket. It is random, so only its holder can release it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldId(pub [u8; 16]);

/// What to do with a charge's tokens. Timestamps are on the store's clock and come from an earlier
/// [`Verdict::at`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Use them, if the request is admitted and they fit.
    Take,
    /// As `Take`, for a leaky bucket whose request another queue holds back: book the turn at which
    /// the request really goes.
    Queue {
        /// The request goes no sooner than this.
        after: Micros,
    },
    /// As `Take`, for a concurrency bucket: hold them until they are released.
    Hold(HoldId),
    /// As `Take`, but where a token bucket or sliding window would have room within `max_wait`, book
    /// it and wait. Only for a request's sole charge: any other would be dated too early.
    Borrow {
        /// The longest wait to accept.
        max_wait: Micros,
    },
    /// Only ask whether they would fit.
    Peek,
    /// Use them even over the limit.
    Force,
    /// If the request is admitted, use them even over the limit: a window as of `age` ago, if they
    /// would still be in it, and any other bucket as of now.
    Backdate {
        /// How long ago they were used.
        age: Micros,
    },
    /// Give back tokens of an unknown date, but never more than was used, and to a window only where
    /// they cannot be an earlier window's.
    Refund,
    /// Take back the `Take` that was dated `at`, as far as the bucket still holds it.
    /// Send it at most once.
    Undo {
        /// The date of the charge.
        at: Timestamp,
    },
    /// End a hold. The verdict fits if the hold was still there.
    Release {
        /// The hold.
        id: HoldId,
        /// Its date.
        at: Timestamp,
    },
    /// End a loan, and lend as many of them as fit. Send it at most once.
    Lease(Renewal),
    /// In a sliding window, date leased tokens at their real last use. Send it at most once.
    Redate {
        /// The date of the lease.
        from: Timestamp,
        /// No earlier than the last use.
        to: Timestamp,
    },
    /// Forget all usage.
    Reset,
    /// As `Undo`, but only if the request is admitted. A date ahead of the clock says that none of a
    /// token bucket's tokens can have refilled.
    Return {
        /// The date of the charge.
        at: Timestamp,
    },
    /// As `Reset`, but only if the request is admitted.
    Clear,
    /// For [`Quota::Record`].
    Record(RecordOp),
    /// Give back a page of the [totals](crate::record::Totals) under this bucket's name, from where the
    /// payload says. It is its request's only charge, and does not fit if the payload is no such place.
    List,
}

/// What a node has made of its last loan, and how long it wants the next. A first lease has only `ttl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    /// The date of the last loan.
    pub date: Timestamp,
    /// Its tokens that have been used.
    pub spent: u32,
    /// Those that the node still holds, and wants in the next loan.
    pub kept: u32,
    /// Those that it has given up.
    pub returned: u32,
    /// The life of the next loan, in microseconds.
    pub ttl: u32,
}

impl Renewal {
    /// The tokens of the last loan.
    pub fn lent(&self) -> u64 {
        u64::from(self.spent) + u64::from(self.kept) + u64::from(self.returned)
    }

    /// The life of the next loan, as far as a store grants it.
    pub fn ttl(&self) -> Micros {
        Micros(self.ttl.into()).min(crate::algorithm::AHEAD_MAX)
    }
}

impl Op {
    /// Whether it uses tokens if, and only if, the request is admitted and they fit.
    #[inline]
    pub fn takes(self) -> bool {
        matches!(self, Self::Take | Self::Queue { .. } | Self::Hold(_) | Self::Borrow { .. })
            || matches!(self, Self::Record(RecordOp::Claim(_) | RecordOp::Reserve(_)))
    }

    /// What asks the same as one that [takes](Self::takes), and uses nothing.
    #[inline]
    pub fn peeking(self) -> Self {
        match self {
            Self::Record(RecordOp::Claim(it) | RecordOp::Reserve(it)) => {
                Self::Record(RecordOp::Recall(it))
            }
            _ => Self::Peek,
        }
    }

    /// Whether a store may be sent it twice.
    pub(crate) fn is_repeatable(self) -> bool {
        matches!(self, Self::Release { .. } | Self::Record(RecordOp::Write(_)))
    }

    /// Whether it sets or strikes out a [stamp](RecordOp::Stamp).
    #[inline]
    pub fn is_on_stamp(self) -> bool {
        matches!(self, Self::Record(RecordOp::Stamp(_) | RecordOp::Unstamp(_)))
    }

    /// Whether it corrects what was used if, and only if, the request is admitted.
    #[inline]
    pub fn follows_admission(self) -> bool {
        matches!(self, Self::Backdate { .. } | Self::Return { .. } | Self::Clear)
    }

    /// Whether it asks for the request to be let through, as opposed to correcting what was used.
    #[inline]
    pub fn is_admission(self) -> bool {
        match self {
            Self::Record(op) => !matches!(op, RecordOp::Write(_)),
            _ => self.takes() || matches!(self, Self::Peek),
        }
    }
}

/// One operation on one bucket. A request's charges are settled together, all or nothing, and at
/// most one of them takes from or holds any one bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    /// What the bucket allows.
    pub quota: Quota,
    /// How many tokens; at most [`TOKENS_MAX`](crate::TOKENS_MAX), or else they never fit.
    pub tokens: u64,
    /// What to do with them.
    pub op: Op,
    /// Whether not fitting denies the request.
    pub mode: Mode,
}

impl Charge {
    /// An enforced charge.
    #[inline]
    pub fn new(quota: Quota, tokens: u64, op: Op) -> Self {
        Self { quota, tokens, op, mode: Mode::Enforce }
    }

    /// Whether the request is admitted only if this charge fits.
    #[inline]
    pub fn can_deny(&self) -> bool {
        self.mode == Mode::Enforce && self.op.is_admission()
    }

    /// Whether the charge denies its request, if this is how it fits.
    #[inline]
    pub fn denies(&self, fit: Fit) -> bool {
        !fit.fits() && self.can_deny()
    }
}

/// Whether a charge's tokens fit its bucket, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fit {
    /// They fit, once the caller has waited its turn (zero but for a leaky bucket).
    After(Micros),
    /// Not yet: they will after this long, if nothing else is taken.
    RetryIn(Micros),
    /// They are more than the bucket ever holds.
    TooLarge,
    /// The quota admits nothing.
    Blocked,
}

impl Fit {
    /// They fit at once.
    pub const NOW: Self = Self::After(Micros::ZERO);

    /// Whether the tokens fit, with or without a wait.
    #[inline]
    pub fn fits(self) -> bool {
        matches!(self, Self::After(_))
    }
}

/// How full a bucket is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    /// How many more requests of cost 1 it would admit now.
    pub remaining: u64,
    /// The time until it has fully refilled.
    pub reset: Micros,
}

/// Tokens lent to a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// How many; zero if none fit or the bucket is not one to lease.
    pub tokens: u64,
    /// How long they may be used, counted from when the node asked.
    pub ttl: Micros,
    /// Whether the tokens that the node [kept](Renewal::kept) are part of the new loan.
    pub carries: bool,
}

/// A store's answer to one [`Charge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// Whether the tokens fit, whatever became of the request. For a lease: whether one more token does.
    pub fit: Fit,
    /// The bucket once the request is settled.
    pub level: Level,
    /// The date the store gave the charge, by which a later [`Op`] finds it: the end of a hold or of
    /// a loan outside a fixed window, a leaky bucket's turn, or else the store's time.
    pub at: Timestamp,
    /// What an [`Op::Lease`] was lent.
    pub grant: Grant,
}

impl Verdict {
    /// A verdict that no bucket was consulted for.
    #[inline]
    pub fn of(fit: Fit) -> Self {
        Self { fit, level: Level::default(), at: Timestamp::EPOCH, grant: Grant::default() }
    }
}
