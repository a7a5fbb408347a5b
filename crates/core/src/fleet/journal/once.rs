//! What lets an entry of the journal through once.

use serde::{Deserialize, Serialize};

use super::REMEMBERED;
use crate::Op;
use crate::fleet::stamps::Stamp;
use crate::store::{BucketCharge, marker};

/// Names a marker on every node: by the node that made it, and a number of that node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marker(pub(super) u64, pub(super) u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Once {
    Marker(Marker),
    /// The stamp that went to the store with its charge.
    Stamp(Stamp),
}

impl Marker {
    pub(super) fn charge(self) -> BucketCharge {
        marker([self.0.to_le_bytes(), self.1.to_le_bytes()].as_flattened(), REMEMBERED)
    }
}

impl Once {
    /// The marker, or this operation on the stamp.
    pub(super) fn charge(self, op: impl FnOnce(u32) -> Op) -> BucketCharge {
        match self {
            Self::Marker(marker) => marker.charge(),
            Self::Stamp(stamp) => stamp.charge(op),
        }
    }

    /// A second marker, for an entry that is not alone in using this. The entry takes both together, so a
    /// witness that still fits shows that something else came first, and not an earlier send of its own.
    pub(super) fn witness(self) -> Marker {
        // No serial number has either of the two highest bits.
        match self {
            Self::Marker(Marker(node, serial)) => Marker(node, 1 << 63 | serial),
            Self::Stamp(stamp) => Marker(stamp.node(), 1 << 62 | stamp.number()),
        }
    }
}
