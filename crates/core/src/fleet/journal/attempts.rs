//! Attempts under `count: errors` that were admitted without the store.
//!
//! Each has an entry that is due when its `hold` is over, and its ticket carries that entry's marker. So any
//! node can end it: by writing it back, or by taking the marker for nothing. Every end also takes the
//! marker's witness, which makes the first to reach the store the one that counts.

use super::entry::{Entry, Work};
use super::once::{Marker, Once};
use super::used::{Used, date_for};
use super::{ENTRIES_MAX, Journal};
use crate::op::BucketOp;
use crate::{Micros, Now, Timestamp};

fn write_back(op: &BucketOp<'_>, nodes: u64, at: Now) -> Work {
    let mut used = Used::new(at.steady);
    used.add(op.charge, false, nodes, at);
    Work::WriteBack(used)
}

impl Journal {
    /// Adds an attempt that was made `at` this moment, and gives its marker if there is room.
    pub(in crate::fleet) fn add_attempt(
        &self,
        op: &BucketOp<'_>,
        nodes: u64,
        at: Now,
        hold: Micros,
    ) -> Option<Marker> {
        let work = write_back(op, nodes, at);
        self.change(|entries| {
            let marker = entries.marker();
            let mut entry = Entry::new(op, work, Once::Marker(marker));
            entry.due = at.steady + hold;
            let serial = entries.insert(entry);
            entries.unrecorded += u64::from(serial.is_none());
            serial.map(|_| marker)
        })
    }

    /// Ends an attempt of this node's, and says whether it was open. It is due now if it `is_owed`.
    pub(in crate::fleet) fn end_own_attempt(
        &self,
        op: &BucketOp<'_>,
        marker: Marker,
        is_owed: bool,
        now: Timestamp,
    ) -> bool {
        let ended = self.change(|entries| {
            let is_meant = |entry: &Entry| {
                entry.due > now && matches!(entry.once, Once::Marker(it) if it == marker)
            };
            let serial = entries.usage_of(op.id).find(|serial| is_meant(&entries.all[serial]))?;
            if is_owed {
                let entry = entries.all.get_mut(&serial)?;
                (entry.due, entry.has_witness) = (now, true);
            } else {
                entries.remove(serial);
            }
            Some(())
        });
        ended.is_some()
    }

    /// Ends an attempt that another node admitted `at` this moment. Without room here, that node writes it back.
    pub(in crate::fleet) fn end_other_attempt(
        &self,
        op: &BucketOp<'_>,
        (marker, is_owed): (Marker, bool),
        nodes: u64,
        at: Now,
    ) {
        let excuse = Work::Excuse { at: date_for(&op.charge.quota, at), tokens: op.charge.tokens };
        let work = if is_owed { write_back(op, nodes, at) } else { excuse };
        let mut entry = Entry::new(op, work, Once::Marker(marker));
        entry.has_witness = true;
        self.change(|entries| {
            entries.all.len() < ENTRIES_MAX / 2 && entries.insert(entry).is_some()
        });
    }
}
