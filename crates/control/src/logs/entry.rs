//! How records are packed into a log's entries: a format byte, then each record in postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sluicegate_core::changelog::ENTRY_BYTES_MAX;

const FORMAT: u8 = 1;

/// At least one entry. Every record is far smaller than an entry may be.
pub(super) fn pack<R: Serialize>(records: &[R]) -> Vec<Vec<u8>> {
    let (mut entries, mut entry) = (Vec::new(), vec![FORMAT]);
    for record in records {
        let start = entry.len();
        entry = postcard::to_extend(record, entry).expect("a record is plain data");
        if entry.len() > ENTRY_BYTES_MAX {
            let next = [&[FORMAT], &entry[start..]].concat();
            entry.truncate(start);
            entries.push(std::mem::replace(&mut entry, next));
        }
    }
    entries.push(entry);
    entries
}

/// `None` if an entry is of a later format, or malformed.
pub(super) fn unpack<R: DeserializeOwned>(entries: &[Vec<u8>]) -> Option<Vec<R>> {
    let mut records = Vec::new();
    for entry in entries {
        let mut rest = entry.strip_prefix(&[FORMAT])?;
        while !rest.is_empty() {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).ok()?;
            records.push(record);
        }
    }
    Some(records)
}

/// The checksum of a log whose checksum was `before` these entries.
pub(super) fn checksum(before: u32, entries: &[Vec<u8>]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before);
    entries.iter().for_each(|entry| hasher.update(entry));
    hasher.finalize()
}
