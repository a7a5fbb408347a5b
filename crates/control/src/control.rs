//! The control document: all that the nodes on a store must agree on.

use serde::{Deserialize, Serialize};

use super::history::History;
use super::{KeyRef, TemporaryLimit};
use sluicegate_core::{Emergency, Timestamp};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Control {
    pub(super) history: History,
    pub(super) switch: Switch,
    pub(super) limits: Vec<TemporaryLimit>,
    /// The latest few, the oldest first.
    pub(super) resets: Vec<Reset>,
    /// Tells the newer of two copies. It is the time of an operator's last change, but rises with any.
    pub(super) changed_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Switch {
    pub(super) mode: Emergency,
    pub(super) until: Option<Timestamp>,
    /// Of two settings the later wins. It is the setter's time, but after any setting it knew of.
    pub(super) set_at: Timestamp,
}

/// Tells each node, once, to forget what it holds of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reset {
    pub(super) id: u64,
    pub(super) key: KeyRef,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    control: T,
}

impl Control {
    pub(super) fn encode(&self) -> String {
        serde_json::to_string(&Envelope { format: FORMAT, control: self })
            .expect("every key is a string")
    }

    pub(super) fn decode(text: &str) -> Result<Self, String> {
        let unreadable = |error| format!("the store's control document cannot be read: {error}");
        match serde_json::from_str::<Envelope<serde::de::IgnoredAny>>(text)
            .map_err(unreadable)?
            .format
        {
            FORMAT => Ok(serde_json::from_str::<Envelope<Self>>(text).map_err(unreadable)?.control),
            other => Err(format!(
                "the store's control document has format {other}; this version reads {FORMAT}"
            )),
        }
    }
}
