//! How Redis knows a bucket: by a digest, and by a tag that picks its slot.
//!
//! The digest stands for name, family and key, so no caller's text reaches Redis. The tag comes from
//! the key alone: rules that count by the same attributes meet in one slot, and so in one call. The
//! client of a token server on Redis works both out itself, and sends them as a sealed key.

use sha2::{Digest, Sha256};
use sluicegate_core::store::{BucketCharge, seal, unseal};
use sluicegate_core::{FleetSecret, Key, RuleName};
use smallvec::SmallVec;

/// Enough to load a few dozen primaries evenly, and few enough that a batch has several requests for
/// each, which then share a script call.
pub(crate) const TAGS: u16 = 64;
/// 120 bits, too many to find a key that shares another's bucket.
const DIGEST_BYTES: usize = 15;

/// A bucket's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bucket {
    /// Below [`TAGS`].
    pub(crate) tag: u8,
    pub(crate) digest: [u8; DIGEST_BYTES],
}

impl Bucket {
    /// The bucket that a charge is for, whether or not its key is sealed.
    pub(crate) fn of(charge: &BucketCharge, secret: &FleetSecret) -> Self {
        Self::in_address(&charge.key, 0)
            .unwrap_or_else(|| Self::named(charge.bucket, charge, secret))
    }

    /// The bucket of the same key and family under the name that it may take usage over from. It has the same tag.
    pub(crate) fn parent_of(charge: &BucketCharge, secret: &FleetSecret) -> Option<Self> {
        let parent = charge.bucket.predecessor()?;
        Self::in_address(&charge.key, 1).or_else(|| Some(Self::named(parent, charge, secret)))
    }

    /// The hash of the totals that have this charge's name and this tag.
    #[cfg(feature = "redis")]
    pub(crate) fn totals(charge: &BucketCharge, tag: u8) -> Self {
        let digest =
            Sha256::new().chain_update("totals").chain_update(charge.bucket.as_str()).finalize();
        Self { tag, digest: std::array::from_fn(|at| digest[at]) }
    }

    /// A sealed key whose address is the tag, the bucket's digest, and its parent's if it has one.
    pub(crate) fn seal(charge: &BucketCharge, secret: &FleetSecret) -> Key<'static> {
        let Self { tag, digest } = Self::of(charge, secret);
        let mut address = SmallVec::<[u8; 32]>::from_slice(&[tag]);
        address.extend(digest);
        let hash = u128::from_le_bytes(std::array::from_fn(|at| address[at]));
        address.extend(Self::parent_of(charge, secret).into_iter().flat_map(|it| it.digest));
        seal(hash, &address)
    }

    fn in_address(key: &Key<'_>, position: usize) -> Option<Self> {
        let (&tag, digests) = unseal(key)?.1.split_first()?;
        Some(Self { tag: tag % TAGS as u8, digest: *digests.as_chunks().0.get(position)? })
    }

    fn named(name: RuleName, charge: &BucketCharge, secret: &FleetSecret) -> Self {
        let (name, key) = (name.as_str(), charge.key.as_bytes());
        let keyed = secret.is_set().then(|| secret.digest(key).to_bytes());
        let key = keyed.as_ref().map_or(key, |keyed| keyed);
        let digest = Sha256::new()
            .chain_update([charge.charge.quota.family() as u8])
            .chain_update((name.len() as u32).to_le_bytes())
            .chain_update(name)
            .chain_update(key)
            .finalize();
        Self { tag: (crc16(key) % TAGS) as u8, digest: std::array::from_fn(|at| digest[at]) }
    }
}

/// The checksum by which a cluster places keys.
pub(crate) fn crc16(bytes: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::charge;

    #[test]
    fn a_sealed_key_finds_its_bucket_and_its_parents_without_the_secret() {
        let (secret, none) = (FleetSecret::new(b"secret"), FleetSecret::default());
        let parent = charge("r", "k", 1);
        let variant = BucketCharge { bucket: parent.bucket.variant("own"), ..parent.clone() };
        let sealed = BucketCharge { key: Bucket::seal(&variant, &secret), ..variant.clone() };
        assert_eq!(Bucket::of(&sealed, &none), Bucket::of(&variant, &secret));
        assert_eq!(Bucket::parent_of(&sealed, &none), Some(Bucket::of(&parent, &secret)));
        assert_eq!(Bucket::seal(&sealed, &none), sealed.key);
        assert_ne!(Bucket::of(&variant, &secret), Bucket::of(&variant, &none));
    }
}
