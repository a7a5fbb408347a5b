//! One bucket's part in a request.

mod operation;

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use self::operation::Operation;
pub(crate) use self::operation::Take;
use crate::record::{Payload, from_payload};
use crate::rules::{OnFailure, Scope};
use crate::{Charge, Fit, Key, Level, Micros, Op, Quota, RuleName, TOKENS_MAX, Timestamp, Verdict};

/// A bucket's identity in one process: a secretly seeded hash, so that clients cannot aim at a slot.
pub type BucketId = u128;

/// A request's operations. As many as nearly every request has stay on the stack.
pub(crate) type BucketOps<'a> = SmallVec<[BucketOp<'a>; 6]>;

/// Adds the operation that `make` gives, which is built where it stays. `push` would build it aside and
/// copy it, and that stalls the processor for a third of a check.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn push_with<'l, 'a, const N: usize>(
    ops: &'l mut SmallVec<[BucketOp<'a>; N]>,
    make: impl FnOnce() -> BucketOp<'a>,
) -> &'l mut BucketOp<'a> {
    let length = ops.len();
    if length == ops.capacity() {
        ops.reserve(1);
    }
    // SAFETY: there is room for one more, and it is written before the length takes it in.
    unsafe {
        ops.as_mut_ptr().add(length).write(make());
        ops.set_len(length + 1);
    }
    &mut ops[length]
}

/// Why a request was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// A limit is used up for now.
    Limit,
    /// The cost is more than a bucket ever holds.
    TooLarge,
    /// A limit is zero.
    Blocked,
    /// A breaker is open.
    BreakerOpen,
    /// The store is unreachable or behind, and this node may admit no more without it.
    StoreUnavailable,
    /// The emergency switch is at `deny-all`.
    Emergency,
    /// The key is locked out for a time.
    Locked,
    /// The request itself is not valid.
    Invalid,
}

impl Reason {
    /// Every reason, in the order of their numbers.
    pub const ALL: [Self; 8] = [
        Self::Limit,
        Self::TooLarge,
        Self::Blocked,
        Self::BreakerOpen,
        Self::StoreUnavailable,
        Self::Emergency,
        Self::Locked,
        Self::Invalid,
    ];

    /// The name used in JSON and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Limit => "limit",
            Self::TooLarge => "too-large",
            Self::Blocked => "blocked",
            Self::BreakerOpen => "breaker-open",
            Self::StoreUnavailable => "store-unavailable",
            Self::Emergency => "emergency",
            Self::Locked => "locked",
            Self::Invalid => "invalid",
        }
    }
}

/// Where an operation was carried out, which says how to undo it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// In this process's memory.
    Memory,
    /// Nowhere: it has its verdict, and nothing to undo.
    Answered,
    /// On leased tokens.
    Lease {
        /// Tells the loan from later ones.
        serial: u16,
        /// The part of the loan's life in which they were taken.
        slice: u8,
    },
    /// On this node's standing share.
    Share,
    /// At the shared store.
    Store,
    /// On this node's outage share.
    Outage,
}

/// What a rule's breaker said of a call, which it wants back with the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BreakerToken {
    /// The breaker let it through, or the rule has none.
    Passed,
    /// It tests a half-open breaker.
    Probe,
    /// It went ahead only because the rule is in shadow mode, so the breaker must not hear of it.
    Refused,
}

/// What an operation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A limit.
    Plain,
    /// A limit on errors, charged until the request is known to have gone well.
    Attempt,
    /// The errors that lead to a lock.
    Errors,
    /// A key's lock.
    Lock,
    /// A key's total for a period.
    Total,
    /// The record of the request's id.
    Id,
    /// Lets a ticket end once.
    Marker,
}

/// Names a flow on every node: a key's digest, with its priority in the lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FlowId(NonZeroU64);

impl FlowId {
    const PRIORITY: u64 = 0xF;
    const IS_REGULAR: u64 = 0x10;
    const IS_SET: NonZeroU64 = NonZeroU64::new(0x20).unwrap();

    pub(crate) fn regular(priority: u32, key: u64) -> Self {
        Self(Self::newcomers(priority).0 | Self::IS_REGULAR | key << 6)
    }

    /// The one flow of all the keys in a priority that are new.
    pub(crate) fn newcomers(priority: u32) -> Self {
        Self(Self::IS_SET | u64::from(priority))
    }

    pub(crate) fn is_regular(self) -> bool {
        self.0.get() & Self::IS_REGULAR != 0
    }

    /// What its key's flows in all priorities have in common.
    pub(crate) fn key(self) -> u64 {
        self.0.get() >> 6
    }

    pub(crate) fn priority(self) -> usize {
        (self.0.get() & Self::PRIORITY) as usize
    }
}

/// One bucket's part in a request: what is charged to it and, once it is placed, what came of that.
#[derive(Clone, Debug)]
pub struct BucketOp<'a> {
    /// The name that the usage is kept under.
    pub bucket: RuleName,
    /// Which of that name's buckets.
    pub key: Key<'a>,
    /// The bucket's identity, from its name, its key and the [family](Quota::family) of its quota.
    pub id: BucketId,
    /// What to do to it.
    pub charge: Charge,
    /// What came of that.
    pub verdict: Verdict,
    /// The rule's position among the rules; `None` for a bucket that no rule describes.
    pub rule: Option<u32>,
    /// The position of its item in the request.
    pub item: u16,
    /// Why the verdict is [`Fit::RetryIn`], if it is.
    pub cause: Reason,
    /// Where it was carried out.
    pub place: Place,
    /// Whether the request asked to use the tokens. The charge only peeks once a stage has refused.
    pub takes: bool,
    /// Whether a stage in shadow mode would have denied the request.
    pub flagged: bool,
    /// Whether its concurrency limit or breaker was left out, since the caller cannot end a ticket.
    pub passed_over: bool,
    /// Whether its request was decided without the store only because that is full.
    pub lacks_room: bool,
    pub(crate) scope: Scope,
    pub(crate) on_failure: OnFailure,
    /// A secondary operation follows its rule's own, and is folded into that for the decision.
    pub(crate) is_secondary: bool,
    /// Whether only the store can judge it, as when two operations share the bucket.
    pub(crate) needs_store: bool,
    /// Set if a stage wants to hear how the call ended.
    pub(crate) token: Option<BreakerToken>,
    /// For how long a stage refuses the request, for the reason in `cause`; zero if none does.
    pub(crate) refusal: Micros,
    pub(crate) role: Role,
    /// The flow that it has been counted in, while its bucket runs low.
    pub(crate) flow: Option<FlowId>,
    /// What it brings to a record or a total. Once it is placed, what a record or a list gave back, or for
    /// a rule's own operation its [`total`](Self::total). An attempt of an outage has its marker.
    pub(crate) payload: Option<Payload>,
}

impl<'a> BucketOp<'a> {
    /// An operation on a bucket that the fleet shares.
    #[inline(always)]
    pub(crate) fn new(bucket: RuleName, key: Key<'a>, id: BucketId, charge: Charge) -> Self {
        Self {
            bucket,
            key,
            id,
            charge,
            verdict: Verdict::of(Fit::NOW),
            rule: None,
            item: 0,
            cause: Reason::Limit,
            place: Place::Memory,
            takes: charge.op.takes(),
            flagged: false,
            passed_over: false,
            lacks_room: false,
            scope: Scope::Fleet,
            on_failure: OnFailure::Local,
            is_secondary: false,
            needs_store: false,
            token: None,
            refusal: Micros::ZERO,
            role: Role::Plain,
            flow: None,
            payload: None,
        }
    }

    /// A further charge for the same rule and key, to the bucket of this name in the charge's family.
    #[inline(always)]
    pub(crate) fn secondary(&self, bucket: RuleName, charge: Charge) -> Self {
        let key_hash = self.id ^ self.bucket.salt(self.charge.quota.family());
        let id = key_hash ^ bucket.salt(charge.quota.family());
        Self {
            rule: self.rule,
            item: self.item,
            scope: self.scope,
            on_failure: self.on_failure,
            is_secondary: true,
            ..Self::new(bucket, self.key.clone(), id, charge)
        }
    }

    /// Refuses the request for `wait`, whatever the bucket has. It then uses nothing.
    pub(crate) fn refuse(&mut self, wait: Micros, cause: Reason) {
        if wait.max(Micros(1)) > self.refusal {
            (self.refusal, self.cause) = (wait.max(Micros(1)), cause);
        }
        self.only_peek();
    }

    /// Keeps the operation from using anything. It still gets a verdict.
    pub(crate) fn only_peek(&mut self) {
        if self.charge.op.takes() {
            self.charge.op = self.charge.op.peeking();
        }
    }

    /// Makes a stage's refusal the verdict, unless the bucket's own is worse.
    #[inline]
    pub(crate) fn absorb_refusal(&mut self) {
        let wait = std::mem::take(&mut self.refusal);
        if wait == Micros::ZERO {
            return;
        }
        // A limit of zero that has an end is a refusal until then.
        if self.cause == Reason::Blocked || Fit::RetryIn(wait) >= self.verdict.fit {
            self.verdict.fit = Fit::RetryIn(wait);
            self.verdict.level.reset = self.verdict.level.reset.max(wait);
        } else {
            self.cause = Reason::Limit;
        }
    }

    /// Whether it has used its tokens, given that its request was admitted.
    #[inline]
    pub fn has_taken(&self) -> bool {
        self.charge.op.takes() && self.verdict.fit.fits() && self.charge.quota.counts()
    }

    /// What a record or a list has given back.
    pub(crate) fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    /// Under a rule with `usage`, the key's total for the period, if the store has said.
    pub fn total(&self) -> Option<u64> {
        from_payload(self.payload().filter(|_| !self.gives_payload())?)
    }

    /// For an operation that ends a ticket: whether it found the ticket open, if it can tell.
    pub fn found_open(&self) -> Option<bool> {
        let can_tell = matches!(self.charge.op, Op::Release { .. }) || self.role == Role::Marker;
        (can_tell && !self.is_degraded()).then_some(self.verdict.fit.fits())
    }

    /// Whether placing it replaces its payload with an answer.
    pub(crate) fn gives_payload(&self) -> bool {
        let Charge { quota, op, .. } = self.charge;
        (matches!(quota, Quota::Record(_)) && !op.is_on_stamp()) || op == Op::List
    }

    /// The charge that takes back what it took `age` ago.
    #[inline]
    pub(crate) fn reversal(&self, age: Micros) -> Charge {
        let Verdict { at, level, .. } = self.verdict;
        let op = match (self.charge.op, self.charge.quota) {
            (Op::Hold(id), _) => Op::Release { id, at },
            _ if is_unrefilled(&self.charge, level, age) => Op::Refund,
            _ => Op::Undo { at },
        };
        Charge { op, ..self.charge }
    }

    /// The same operation, borrowing nothing.
    #[inline(always)]
    pub fn to_owned(&self) -> BucketOp<'static> {
        let (key, payload) =
            (Key::from_bytes(self.key.as_bytes()).into_owned(), self.payload.clone());
        let Self { bucket, id, charge, verdict, rule, item, cause, place, takes, .. } = *self;
        let Self { flagged, passed_over, scope, on_failure, is_secondary, needs_store, .. } = *self;
        BucketOp {
            bucket,
            key,
            id,
            charge,
            verdict,
            rule,
            item,
            cause,
            place,
            takes,
            flagged,
            passed_over,
            lacks_room: self.lacks_room,
            scope,
            on_failure,
            is_secondary,
            needs_store,
            token: self.token,
            refusal: self.refusal,
            role: self.role,
            flow: self.flow,
            payload,
        }
    }
}

/// Whether a token bucket that a charge left at `level` has refilled none of it in `age`, because it was
/// refilling older debt.
fn is_unrefilled(charge: &Charge, level: Level, age: Micros) -> bool {
    matches!(charge.quota, Quota::TokenBucket(bucket) if level.reset >= age + bucket.rate.time_for(charge.tokens))
}

/// What hands back, if its request is admitted, a charge that was dated `at` and left `level`, `age` ago.
pub(crate) fn hand_back(charge: Charge, at: Timestamp, level: Level, age: Micros) -> Charge {
    let at = if is_unrefilled(&charge, level, age) { Timestamp(TOKENS_MAX) } else { at };
    Charge { op: Op::Return { at }, ..charge }
}

/// How long an admitted request waits: for the latest of its turns.
pub(crate) fn common_wait(ops: &[BucketOp<'_>]) -> Micros {
    let waits = ops.iter().filter(|op| op.charge.can_deny()).map(|op| match op.verdict.fit {
        Fit::After(wait) => wait,
        _ => Micros::ZERO,
    });
    waits.max().unwrap_or_default()
}

/// Has a leaky bucket's operation book the turn at which its request really goes, if that is later
/// than the turn that it has. Says whether it changed the charge.
pub(crate) fn join_queue(op: &mut BucketOp<'_>, after: Micros) -> bool {
    let is_early = matches!(op.charge.quota, Quota::LeakyBucket(_))
        && op.charge.op.takes()
        && op.verdict.fit < Fit::After(after);
    if is_early {
        op.charge.op = Op::Queue { after };
    }
    is_early
}

/// How far a request's operations have got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placed {
    /// So many have a place, and nothing has been committed or undone.
    First(usize),
    /// The rest is for the store.
    AllButStore,
    /// The request is complete.
    All,
}
