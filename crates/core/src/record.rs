//! Buckets that hold data besides a count: the record of a request id or of a batch's stamps, and a
//! key's total for a period.
//!
//! They are charged in the same request as ordinary buckets, so all or nothing with them. A store does
//! not understand their [`Payload`]s.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Micros, Timestamp};

/// Bytes that go to a bucket with a charge, or come back with the verdicts.
pub type Payload = Box<[u8]>;

/// The largest payload that goes to a bucket.
pub const PAYLOAD_BYTES_MAX: usize = 64 << 10;
/// A record that has not been confirmed for this long is forgotten.
pub const PENDING_LIFE: Micros = Micros::from_secs(2);
/// A request is answered again this often, so that an id is no way around a limit.
pub(crate) const REPLAYS_MAX: u8 = 10;

/// Tells the requests that may share an id from those that may not.
pub type Fingerprint = [u8; 16];

/// One request that bears an id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimant {
    /// What it has in common with its retries.
    pub fingerprint: Fingerprint,
    /// What tells it from them.
    pub nonce: u32,
}

impl Claimant {
    /// Whether the two are different tries of one request.
    pub fn is_retry_of(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.nonce != other.nonce
    }
}

/// What to do to a record. Each but those on stamps gives back the [`Record`] if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordOp {
    /// Fits if there is none, and then makes it if the request is admitted. Otherwise it counts a replay.
    Claim(Claimant),
    /// As `Claim`, for a request whose other buckets are charged later. Until a `Write` confirms the
    /// record, other claims are told to retry.
    Reserve(Claimant),
    /// As `Claim`, but makes no record.
    Recall(Claimant),
    /// Makes the record or, if it is the claimant's own, confirms it and replaces its payload. Another
    /// try's counts as replayed. It may be sent twice.
    Write(Claimant),
    /// Fits if the record has no final cost, which the charge's tokens become if the request is admitted.
    /// Its payload may be the record as it was read, which spares a store that swaps records a round trip.
    Settle,
    /// For a claimant that was denied without the store. Fits unless the record is its own and somebody
    /// has been told of it, and forgets its own if the request is admitted. It may be sent twice.
    Withdraw(Claimant),
    /// Fits unless the record is of this batch and lists the position that the charge's tokens give, which
    /// is below 256. Lists it if the request is admitted, and forgets any other batch. One that does not
    /// fit relies on the charge before it, and lists the position a second time.
    Stamp(u32),
    /// Fits if the position is listed just once, and strikes it out if the request is admitted.
    Unstamp(u32),
}

/// What a store knows of a request id, or of a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The request that was admitted. A batch has only a nonce, its number.
    pub claimant: Claimant,
    /// When that was, on the store's clock.
    pub date: Timestamp,
    /// When the record is forgotten.
    pub expires: Timestamp,
    /// Whether it has only been [reserved](RecordOp::Reserve).
    pub is_pending: bool,
    /// How often the request has come again, up to once more than it is answered.
    pub replays: u8,
    /// The final cost, once it has been set.
    pub settled: Option<u64>,
    /// What the node that admitted the request wants kept, or a batch's positions.
    pub payload: Vec<u8>,
}

impl Record {
    /// One without a payload, that is made at `date` and kept for `life`.
    pub fn new(claimant: Claimant, date: Timestamp, life: Micros) -> Self {
        let (expires, payload) = (date + life, Vec::new());
        Self { claimant, date, expires, is_pending: false, replays: 0, settled: None, payload }
    }
}

/// The quota of a total, which admits everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Names the totals that are listed together: those of one bucket name.
    pub list: u64,
    /// When the total is forgotten.
    pub until: Timestamp,
    /// The key's limit, to be listed beside its total.
    pub limit: Option<u64>,
}

/// One key's total.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    /// The tokens that were added and not handed back.
    pub used: u64,
    /// The limit of the latest charge that added any.
    pub limit: Option<u64>,
    /// That charge's payload.
    pub label: Vec<u8>,
}

/// What [`Op::List`](crate::Op::List) gives back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Some of the totals; there may be none although more follow.
    pub page: Vec<Total>,
    /// The payload that asks for the next page, if there is one.
    pub next: Option<Vec<u8>>,
}

/// A value as a payload.
pub fn to_payload(value: &impl Serialize) -> Payload {
    postcard::to_stdvec(value).expect("a payload is plain data").into()
}

/// The value in a payload, if it is one of that type.
pub fn from_payload<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    postcard::from_bytes(payload).ok()
}
