//! What a token server and its clients say to each other.
//!
//! A call is the RESP command `SG.STORE payload`, and its reply is one bulk string. Each is a version
//! byte and then a value in postcard's encoding.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::{NodeId, NodeReport};
use sluicegate_core::store::{Failure, Verdicts};
use sluicegate_core::{Charge, Key, Timestamp};

use crate::backend::Sealing;

pub(super) const VERSION: u8 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Call<'a> {
    /// Asks whether the server can take batches, and how keys are sealed for it.
    Hello,
    /// Followed, to the end of the payload, by the [`Entry`]s of a batch.
    Apply {
        /// On the server's wall clock. A batch that a frozen server or network held back beyond it
        /// has been answered by `on_failure`, and must not be charged to a later window.
        not_after: Timestamp,
        /// The [fingerprint](Sealing::fingerprint) of what its keys were sealed by.
        sealing: u64,
    },
    Heartbeat {
        node: NodeId,
        /// Its own report and its clients', [as JSON](encode_reports); none if it leaves.
        reports: &'a [u8],
        /// The revision of the document that the client has.
        revision: u64,
        /// The topics that it reads, each followed by a line feed.
        topics: &'a str,
    },
    Swap {
        seen: u64,
        text: &'a str,
    },
    Logs(LogCall),
}

/// One charge of a batch.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    pub(super) starts_request: bool,
    pub(super) bucket: &'a str,
    #[serde(borrow)]
    pub(super) key: Key<'a>,
    pub(super) charge: Charge,
    pub(super) payload: Option<&'a [u8]>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) server: NodeId,
    /// The time on the server's wall clock.
    pub(super) time: Timestamp,
    pub(super) body: Result<Body, Failure>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    /// Also the reply to a batch that was sealed otherwise, of which nothing has been applied.
    Ready(Sealing),
    Applied(Vec<Result<Verdicts, Failure>>),
    Heartbeat {
        /// The [fingerprint](Sealing::fingerprint) of how keys are sealed for the server by now.
        sealing: u64,
        /// What every node on the server's store says on those topics, [as JSON](encode_reports).
        reports: Vec<u8>,
        /// Its revision and text, if the client has another.
        document: Option<(u64, String)>,
    },
    Swapped(bool),
    Logs(LogReply),
}

/// Reports are JSON, which postcard cannot carry as values.
pub(super) fn encode_reports(reports: &BTreeMap<NodeId, NodeReport>) -> Vec<u8> {
    serde_json::to_vec(reports).expect("reports are JSON already")
}

pub(super) fn decode_reports(bytes: &[u8]) -> Result<BTreeMap<NodeId, NodeReport>, &'static str> {
    serde_json::from_slice(bytes).map_err(|_| "a heartbeat's reports are malformed")
}

/// A payload that starts with `value`.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    append(vec![VERSION], value)
}

pub(super) fn append(payload: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, payload).expect("calls and replies are plain data")
}

/// The value at the start of a payload, and what follows it.
pub(super) fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Result<(T, &'a [u8]), String> {
    match payload.split_first() {
        Some((&VERSION, rest)) => take(rest),
        Some((other, _)) => {
            Err(format!("the peer speaks store protocol {other}, and this build {VERSION}"))
        }
        None => Err("the store payload is empty".into()),
    }
}

pub(super) fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), String> {
    postcard::take_from_bytes(bytes).map_err(|cause| format!("malformed store payload: {cause}"))
}
