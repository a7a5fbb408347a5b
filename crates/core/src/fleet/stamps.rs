//! Stamps, by which a node finds out whether the store carried out a check whose answer was lost.
//!
//! A stamp follows each charge that the journal would keep, and the store lists it if it admits the
//! request. A batch's stamps share a record, in one of the node's *slots*. Once the whole batch has been
//! answered in time the slot goes to a later one, so a node has a few records however much it asks.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::journal::REMEMBERED;
use crate::record::RecordOp;
use crate::store::{BucketCharge, Failure, ONCE, StoreRequest, Verdicts};
use crate::{Charge, Key, Op, Quota};

/// A store searches a record for each stamp, so a large batch has several.
const POSITIONS: u8 = 128;

pub(super) type Slots = SmallVec<[u32; 4]>;

/// Names one charge of one node.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Stamp {
    node: u64,
    slot: u32,
    batch: u32,
    position: u8,
}

impl Stamp {
    pub(super) fn node(self) -> u64 {
        self.node
    }

    /// Tells it from its node's other stamps, in 40 bits.
    pub(super) fn number(self) -> u64 {
        u64::from(self.batch) << 8 | u64::from(self.position)
    }

    /// The operation on its record that `op` gives for its batch.
    pub(super) fn charge(self, op: impl FnOnce(u32) -> Op) -> BucketCharge {
        let key = (u128::from(self.node) << 32 | u128::from(self.slot)).to_le_bytes();
        let charge = Charge::new(Quota::Record(REMEMBERED), self.position.into(), op(self.batch));
        BucketCharge::new(*ONCE, Key::of(&key[..12]).into_owned(), charge)
    }

    /// The charge that fits unless the store has listed it, and has it listed.
    pub(super) fn set(self) -> BucketCharge {
        self.charge(|batch| Op::Record(RecordOp::Stamp(batch)))
    }
}

/// Gives out a node's stamps.
pub(super) struct Stamps {
    /// The next one, if the batch being filled has a slot with room.
    next: Stamp,
    /// The slots of that batch, those that no batch has, and how many there have been.
    taken: Slots,
    free: Vec<u32>,
    slots: u32,
}

impl Stamps {
    pub(super) fn new(node: u64) -> Self {
        let next = Stamp { node, slot: 0, batch: 0, position: POSITIONS };
        Self { next, taken: Slots::new(), free: Vec::new(), slots: 0 }
    }

    pub(super) fn next(&mut self) -> Stamp {
        if self.next.position == POSITIONS {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.slots = self.slots.wrapping_add(1);
                self.slots
            });
            self.taken.push(slot);
            self.next =
                Stamp { slot, batch: self.next.batch.wrapping_add(1), position: 0, ..self.next };
        }
        let stamp = self.next;
        self.next.position += 1;
        stamp
    }

    /// A stamp with a record of its own. A record has the date of its first stamp, which is then its charge's.
    pub(super) fn apart(&mut self) -> Stamp {
        self.next.position = POSITIONS;
        let stamp = self.next();
        self.next.position = POSITIONS;
        stamp
    }

    /// Ends the batch being filled, and gives its slots.
    pub(super) fn end_batch(&mut self) -> Slots {
        self.next.position = POSITIONS;
        std::mem::take(&mut self.taken)
    }

    pub(super) fn free(&mut self, slots: &[u32]) {
        self.free.extend(slots);
    }
}

/// The stamps of one request.
#[derive(Default)]
pub(super) struct Stamped {
    /// Each with the position of its operation in the check.
    pub(super) stamps: SmallVec<[(usize, Stamp); 2]>,
    /// Their positions in the request.
    lines: SmallVec<[usize; 2]>,
}

impl Stamped {
    /// Stamps the request's last charge, which is for the operation at `position`.
    pub(super) fn add(&mut self, request: &mut StoreRequest, position: usize, stamp: Stamp) {
        self.stamps.push((position, stamp));
        self.lines.push(request.len());
        request.push(stamp.set());
    }

    /// The verdicts on all but the stamps. It fails if the journal got to one of those first.
    pub(super) fn strip(&self, mut verdicts: Verdicts) -> Result<Verdicts, Failure> {
        for &line in self.lines.iter().rev() {
            if line >= verdicts.len() || !verdicts.remove(line).fit.fits() {
                return Err(Failure::unknown("the store has had this check before"));
            }
        }
        Ok(verdicts)
    }
}
