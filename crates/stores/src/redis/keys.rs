//! The names of keys: `PREFIX:1:{TAG}DIGEST` for a bucket, and two under `PREFIX:1:{board}`.
//!
//! The 1 is the version of this layout. The digest stands for rule, family and key, so no caller's
//! text reaches Redis, as a hash tag or at all, and every name is as short as any other. The tag comes
//! from the key alone: rules that count by the same attributes meet in one slot, and so in one call.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use sluicegate_core::Error;
use sluicegate_core::store::BucketCharge;

pub(super) const SLOTS: u16 = 16384;
/// Enough to load a few dozen primaries evenly, and few enough that a batch has several requests for
/// each, which then share a script call.
const TAGS: u16 = 64;
const BOARD_TAG: &str = "board";
const PREFIX_BYTES_MAX: usize = 128;

/// A tag and its slot in each of [`TAGS`] equal ranges of slots.
static SPREAD: LazyLock<Vec<([u8; 3], u16)>> = LazyLock::new(|| {
    let letters = || b'a'..=b'z';
    let tags = || {
        letters().flat_map(move |a| letters().flat_map(move |b| letters().map(move |c| [a, b, c])))
    };
    let in_range = |range| {
        let mut slots = tags().map(|tag| (tag, slot_of(&tag)));
        slots.find(|(_, slot)| slot / (SLOTS / TAGS) == range).expect("every range has a tag")
    };
    (0..TAGS).map(in_range).collect()
});

fn slot_of(tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS
}

/// A bucket's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Bucket {
    tag: u8,
    /// 120 bits, too many to find a key that shares another's bucket.
    digest: [u8; 15],
}

impl Bucket {
    pub(super) fn of(line: &BucketCharge) -> Self {
        let (rule, key) = (line.bucket.as_str(), line.key.as_bytes());
        let digest = Sha256::new()
            .chain_update([line.charge.quota.family() as u8])
            .chain_update((rule.len() as u32).to_le_bytes())
            .chain_update(rule)
            .chain_update(key)
            .finalize();
        Self { tag: (slot_of(key) % TAGS) as u8, digest: std::array::from_fn(|at| digest[at]) }
    }

    pub(super) fn slot(self) -> u16 {
        SPREAD[usize::from(self.tag)].1
    }
}

pub(super) struct Keys {
    pub(super) prefix: String,
    /// Everything up to the tag.
    start: String,
}

impl Keys {
    pub(super) fn new(prefix: &str) -> Result<Self, Error> {
        if prefix.len() > PREFIX_BYTES_MAX || prefix.contains(['{', '}']) {
            return Err(Error::Store(format!(
                "the key prefix may have at most {PREFIX_BYTES_MAX} bytes, and no `{{` or `}}`"
            )));
        }
        Ok(Self { prefix: prefix.to_owned(), start: format!("{prefix}:1:{{") })
    }

    /// Replaces `name` with the bucket's.
    pub(super) fn name(&self, bucket: Bucket, name: &mut String) {
        name.clone_from(&self.start);
        name.extend(SPREAD[usize::from(bucket.tag)].0.map(char::from));
        name.push('}');
        BASE64_URL_SAFE_NO_PAD.encode_string(bucket.digest, name);
    }

    /// The slot and names of the posts and the document.
    pub(super) fn board(&self) -> (u16, [String; 2]) {
        let name = |name| format!("{}{BOARD_TAG}}}{name}", self.start);
        (slot_of(BOARD_TAG.as_bytes()), ["posts", "document"].map(name))
    }
}

#[cfg(test)]
mod tests {
    use sluicegate_core::{Charge, Key, Op, Quota};

    use super::*;
    use sluicegate_core::RuleName;

    fn name(rule: &str, key: &str) -> String {
        let charge = Charge::new(Quota::Unlimited, 1, Op::Take);
        let line = BucketCharge::new(RuleName::new(rule), Key::of(key.as_bytes()), charge);
        let mut name = String::new();
        Keys::new("sg").unwrap().name(Bucket::of(&line), &mut name);
        name
    }

    /// Nodes of different versions share a store, so other names need a new layout version.
    #[test]
    fn names_are_fixed() {
        assert_eq!(name("merchant", "{m1}"), "sg:1:{aca}iXfUwSiIT_bi3uflyL2m");
    }

    #[test]
    fn rule_and_key_do_not_run_together() {
        assert_ne!(name("ab", "c")[10..], name("a", "bc")[10..]);
    }

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
    }

    #[test]
    fn a_prefix_cannot_bring_a_hash_tag() {
        assert!(Keys::new("{shop}").is_err());
    }
}
