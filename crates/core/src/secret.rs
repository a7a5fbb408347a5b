//! Keyed digests, which name a value without holding it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};
use siphasher::sip128::SipHasher13;

/// The key of a fleet's digests. The default is that of a fleet with no secret, whose stored digests
/// can be searched for a short value such as a card number.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FleetSecret([u8; 16]);

impl FleetSecret {
    /// The key that comes from a secret of any length.
    pub fn new(secret: &[u8]) -> Self {
        let hash = Sha256::new_with_prefix("sluicegate digests\0").chain_update(secret).finalize();
        Self(std::array::from_fn(|index| hash[index]))
    }

    /// Whether it is any but the default.
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// The 128-bit SipHash-1-3 of `value`: the same on every node with this secret, and in every
    /// version, since digests are stored.
    #[inline]
    pub fn digest(&self, value: &[u8]) -> Digest {
        Digest(SipHasher13::new_with_key(&self.0).hash(value).as_u128())
    }

    /// Tells whether two nodes, or a node and stored digests, have the same secret.
    pub fn fingerprint(&self) -> Digest {
        self.digest(b"\xFFfingerprint")
    }
}

impl fmt::Debug for FleetSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FleetSecret")
    }
}

/// What [`FleetSecret::digest`] makes of a value. As text it is 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    /// The bytes in the order of the text.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// The digest whose [`to_bytes`](Self::to_bytes) these are.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        number.map(Self).ok_or("a digest is 32 hexadecimal digits")
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.to_bytes().serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(Self::from_bytes)
        }
    }
}
