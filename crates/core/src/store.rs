//! What a node and a shared store say to each other.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::record::Payload;
use crate::{Charge, Key, Micros, Op, Quota, Rate, RuleName, TokenBucket, Verdict};

/// The buckets whose only job is to let a request through once: markers and stamps. Each has a key of
/// its own, and a store with shards keeps it [beside] another bucket of its request.
pub static ONCE: LazyLock<RuleName> = LazyLock::new(|| RuleName::new("sluicegate:once"));

/// A store refuses a call that reaches it later than this, or than the store's timeout if that is longer.
pub const CALL_TIMEOUT: Micros = Micros::SECOND;

/// Starts a [sealed](seal) key. No key that is made of a request's values starts so.
const SEALED: [u8; 2] = [0xFF, 0x80];

/// A charge, and the bucket that it is for: that of this name and key in the quota's family.
#[derive(Clone, Debug, PartialEq)]
pub struct BucketCharge {
    /// The name that the usage is kept under.
    pub bucket: RuleName,
    /// Which of that name's buckets.
    pub key: Key<'static>,
    /// What to do to it.
    pub charge: Charge,
    /// What a record or a total is to keep.
    pub payload: Option<Payload>,
}

impl BucketCharge {
    /// A charge without a payload.
    pub fn new(bucket: RuleName, key: Key<'static>, charge: Charge) -> Self {
        Self { bucket, key, charge, payload: None }
    }
}

/// Charges to apply all or nothing, as the memory store would. There is at least one, and every quota
/// [counts](crate::Quota::counts).
pub type StoreRequest = SmallVec<[BucketCharge; 1]>;

/// A verdict for each charge of a request, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    list: SmallVec<[Verdict; 2]>,
    /// What the request's record or list gave back. A request has at most one of those.
    pub payload: Option<Payload>,
}

impl Verdicts {
    pub(crate) fn remove(&mut self, position: usize) -> Verdict {
        self.list.remove(position)
    }
}

impl std::ops::Deref for Verdicts {
    type Target = [Verdict];

    fn deref(&self) -> &[Verdict] {
        &self.list
    }
}

impl std::ops::DerefMut for Verdicts {
    fn deref_mut(&mut self) -> &mut [Verdict] {
        &mut self.list
    }
}

impl FromIterator<Verdict> for Verdicts {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        Self { list: verdicts.into_iter().collect(), payload: None }
    }
}

/// A part of a store that fails by itself, such as one primary of a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard(pub u16);

/// Why a call has no answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// For the log and the status page, so without secrets.
    pub cause: String,
    /// What follows from it.
    pub kind: FailureKind,
}

/// What follows from a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The store is certain to be unchanged, so the call may be sent again.
    Uncharged,
    /// The call may have been carried out.
    Unknown,
    /// The store is well and unchanged, but this node may not do that.
    Forbidden,
    /// The store is well and unchanged, but has no room for a new bucket.
    Full,
}

impl Failure {
    /// A failure of this kind.
    pub fn new(kind: FailureKind, cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), kind }
    }

    /// The call was never sent, or the store refused it whole.
    pub fn uncharged(cause: impl ToString) -> Self {
        Self::new(FailureKind::Uncharged, cause)
    }

    /// The call may have been carried out.
    pub fn unknown(cause: impl ToString) -> Self {
        Self::new(FailureKind::Unknown, cause)
    }

    /// The store stayed silent for this long.
    pub fn no_answer(within: std::time::Duration) -> Self {
        Self::unknown(format_args!("no answer within {} ms", within.as_millis()))
    }
}

/// A charge that fits once in `life`, to a bucket that has no other job.
pub(crate) fn marker(nonce: &[u8], life: Micros) -> BucketCharge {
    let rate = Rate::new(1, life.min(Micros::MAX)).expect("a marker lives for some time");
    let charge = Charge::new(Quota::TokenBucket(TokenBucket { rate, burst: 1 }), 1, Op::Take);
    BucketCharge::new(*ONCE, Key::of(nonce).into_owned(), charge)
}

/// The position of the bucket that decides where a store keeps the one at `position` in a request: its
/// own, or for a [`ONCE`] bucket that of the nearest other one, by preference before it.
pub fn beside<T>(request: &[T], position: usize, name: impl Fn(&T) -> RuleName) -> usize {
    let mut nearest = (0..=position).rev().chain(position..request.len());
    nearest.find(|&at| name(&request[at]) != *ONCE).unwrap_or(position)
}

/// A key that names one bucket without its values, for the wire and the disk: by its `hash` in the
/// memory store that it is meant for, and by whatever `address` another store knows it by.
pub fn seal(hash: u128, address: &[u8]) -> Key<'static> {
    Key::from_bytes(&[&SEALED[..], &hash.to_le_bytes(), address].concat()).into_owned()
}

/// The hash and the address in a [sealed](seal) key.
pub fn unseal<'a>(key: &'a Key<'_>) -> Option<(u128, &'a [u8])> {
    let (hash, address) = key.as_bytes().strip_prefix(&SEALED)?.split_first_chunk()?;
    Some((u128::from_le_bytes(*hash), address))
}
