//! The logs' entry points for fuzzers.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use sluicegate_core::Timestamp;
use sluicegate_core::table::Tables;

use super::entry::{pack, unpack};
use super::limits::{LimitList, Limits};
use super::replica::Contents;
use super::{Rows, SecretTag, file, trail};

/// An entry of each kind of log.
pub fn entry(bytes: &[u8]) {
    let (entries, tables) = ([bytes.to_vec()], Tables::default());
    let secret = SecretTag::of(tables.secret());
    replay(&entries, &mut Rows { table: tables.table("plans"), secret, has_capitals: false });
    let mut limits = Limits(Arc::new(Mutex::new(LimitList::new(&tables))));
    replay(&entries, &mut limits);
    let (limits, now) = (limits.0.lock(), Timestamp(1 << 20));
    assert_eq!(limits.list(now).count(), limits.count(now));
    for record in unpack::<trail::Record>(&entries).unwrap_or_default() {
        serde_json::to_vec(&record.entry()).expect("an audit entry can be shown");
    }
}

/// A snapshot must hold what the entries added up to.
fn replay(entries: &[Vec<u8>], contents: &mut impl Contents) {
    contents.apply(unpack(entries).unwrap_or_default());
    let (size, snapshot) = (contents.size(), pack(&contents.snapshot()));
    contents.replace(unpack(&snapshot).expect("a snapshot can be read"));
    assert_eq!(contents.size(), size);
}

/// A log's file after its heading, and one frame that is given a sound checksum.
pub fn file(bytes: &[u8]) {
    let (length, checksum) = ((bytes.len() as u64).to_le_bytes(), crc32fast::hash(bytes));
    let frame = [&length[..], &checksum.to_le_bytes(), bytes].concat();
    for frames in [[bytes, &[]], [&frame, bytes], [&frame, &frame]] {
        _ = file::decode(Path::new("fuzz"), &[file::HEADING, frames[0], frames[1]].concat());
    }
}
