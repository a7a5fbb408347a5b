//! The names of keys: `PREFIX:1:{TAG}DIGEST` for a bucket, and a few under `PREFIX:1:{board}`.
//!
//! The 1 is the version of this layout. [`Bucket`] explains tag and digest.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sluicegate_core::store::{BucketCharge, ONCE, beside};
use sluicegate_core::{Error, FleetSecret, Quota};
use smallvec::SmallVec;

pub(super) use crate::bucket::Bucket;
use crate::bucket::{TAGS, crc16};

pub(super) const SLOTS: u16 = 16384;
const FLEET_TAG: &str = "board";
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
    crc16(tag) % SLOTS
}

impl Bucket {
    pub(super) fn slot(self) -> u16 {
        SPREAD[usize::from(self.tag)].1
    }
}

#[derive(Clone)]
pub(super) struct Keys {
    pub(super) prefix: String,
    pub(super) secret: FleetSecret,
    /// Everything up to the tag.
    start: String,
}

impl Keys {
    pub(super) fn new(prefix: &str, secret: FleetSecret) -> Result<Self, Error> {
        if prefix.len() > PREFIX_BYTES_MAX || prefix.contains(['{', '}']) {
            return Err(Error::Store(format!(
                "the key prefix may have at most {PREFIX_BYTES_MAX} bytes, and no `{{` or `}}`"
            )));
        }
        Ok(Self { prefix: prefix.to_owned(), secret, start: format!("{prefix}:1:{{") })
    }

    /// Replaces `name` with the bucket's.
    pub(super) fn name(&self, bucket: Bucket, name: &mut String) {
        name.clone_from(&self.start);
        name.extend(SPREAD[usize::from(bucket.tag)].0.map(char::from));
        name.push('}');
        BASE64_URL_SAFE_NO_PAD.encode_string(bucket.digest, name);
    }

    /// The bucket of each charge of a request, with the tag of the one that it is kept [`beside`]. Without
    /// slots all stamps have one tag, so that a call names few keys for them.
    pub(super) fn buckets(
        &self,
        request: &[BucketCharge],
        is_cluster: bool,
    ) -> SmallVec<[Bucket; 2]> {
        let mut buckets: SmallVec<[Bucket; 2]> =
            request.iter().map(|charge| Bucket::of(charge, &self.secret)).collect();
        for (position, line) in request.iter().enumerate() {
            let is_stamp = line.bucket == *ONCE && matches!(line.charge.quota, Quota::Record(_));
            let own = buckets[beside(request, position, |it| it.bucket)].tag;
            buckets[position].tag = if is_stamp && !is_cluster { 0 } else { own };
        }
        buckets
    }

    /// The slots that hold buckets, in order.
    pub(super) fn bucket_slots() -> impl Iterator<Item = u16> {
        SPREAD.iter().map(|&(_, slot)| slot)
    }

    /// The name of a key in one of the [`bucket_slots`](Self::bucket_slots).
    pub(super) fn in_slot(&self, slot: u16, name: &str) -> String {
        let (tag, _) = SPREAD[usize::from(slot / (SLOTS / TAGS))];
        format!("{}{}}}{name}", self.start, tag.escape_ascii())
    }

    /// The slot of the keys that belong to the whole fleet.
    pub(super) fn fleet_slot() -> u16 {
        slot_of(FLEET_TAG.as_bytes())
    }

    /// The name of a key that belongs to the whole fleet.
    pub(super) fn fleet_key(&self, name: &str) -> String {
        format!("{}{FLEET_TAG}}}{name}", self.start)
    }
}

#[cfg(test)]
mod tests {
    use sluicegate_core::{Charge, Key, Op, RuleName};

    use super::*;

    fn name(rule: &str, key: &str) -> String {
        let charge = Charge::new(Quota::Unlimited, 1, Op::Take);
        let line = BucketCharge {
            bucket: RuleName::new(rule),
            key: Key::of(key.as_bytes()).into_owned(),
            charge,
            payload: None,
        };
        let mut name = String::new();
        let keys = Keys::new("sg", FleetSecret::default()).unwrap();
        keys.name(keys.buckets(&[line], true)[0], &mut name);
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
        assert!(Keys::new("{shop}", FleetSecret::default()).is_err());
    }
}
