//! Keys as they travel to a token server: without their values.

use sluicegate_core::store::{BucketCharge, Failure, FailureKind, seal, unseal};
use sluicegate_core::{FleetSecret, Key};
use twox_hash::XxHash3_128;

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
            Self::Memory(secret) => XxHash3_128::oneshot(secret) as u64,
            Self::Redis(fingerprint) => fingerprint.0 as u64,
        }
    }
}

impl Sealer {
    /// Fails if a node with this `secret` would not reach the buckets that the server's other users do.
    pub(super) fn new(sealing: Sealing, secret: FleetSecret) -> Result<Self, Failure> {
        let cause = match &sealing {
            Sealing::Memory(secret) if XxHash3_128::oneshot_with_secret(secret, &[]).is_err() => {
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
                let hash = XxHash3_128::oneshot_with_secret(secret, charge.key.as_bytes());
                seal(hash.expect("`new` has tried the secret"), &[])
            }
            Sealing::Redis(_) => Bucket::seal(charge, &self.secret),
        }
    }
}
