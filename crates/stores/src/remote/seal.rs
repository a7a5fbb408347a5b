//! Keys as they travel to a token server: without their values.

use sluicegate_core::store::{BucketCharge, Failure, FailureKind, seal, unseal};
use sluicegate_core::{FleetSecret, Key};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_secret};

use crate::backend::Sealing;
use crate::bucket::Bucket;

/// Seals keys for one server.
pub(super) struct Sealer {
    pub(super) sealing: Sealing,
    pub(super) fingerprint: u64,
    secret: FleetSecret,
}

impl Sealing {
    /// Tells one sealing from another.
    pub(super) fn fingerprint(&self) -> u64 {
        match self {
            Self::Memory(secret) => xxh3_128(secret) as u64,
            Self::Redis(fingerprint) => fingerprint.0 as u64,
        }
    }
}

/// The shortest secret that XXH3 takes.
const SECRET_BYTES_MIN: usize = 136;

impl Sealer {
    /// Fails if a node with this `secret` would not reach the buckets that the server's other users do.
    pub(super) fn new(sealing: Sealing, secret: FleetSecret) -> Result<Self, Failure> {
        let cause = match &sealing {
            Sealing::Memory(secret) if secret.len() < SECRET_BYTES_MIN => {
                "the token server's hash secret is too short"
            }
            Sealing::Redis(fingerprint) if *fingerprint != secret.fingerprint() => {
                "this node's fleet secret is not the token server's; give every node the same"
            }
            _ => return Ok(Self { fingerprint: sealing.fingerprint(), sealing, secret }),
        };
        Err(Failure::new(FailureKind::Uncharged, cause))
    }

    /// A key that is sealed already stays as it is.
    pub(super) fn seal(&self, charge: &BucketCharge) -> Key<'static> {
        match &self.sealing {
            _ if unseal(&charge.key).is_some() => charge.key.clone(),
            Sealing::Memory(secret) => {
                seal(xxh3_128_with_secret(charge.key.as_bytes(), secret), &[])
            }
            Sealing::Redis(_) => Bucket::seal(charge, &self.secret),
        }
    }
}
