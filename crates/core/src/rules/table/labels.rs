//! What tells one secret value from another where they are shown.

use foldhash::HashMap;

use crate::{Digest, FleetSecret};

/// Far more than a report shows. Values past it share a number.
const NUMBERED_MAX: usize = 1 << 16;

/// A hash without a key would not do: an issuer's prefix and the last four digits leave few card
/// numbers to try.
pub(super) enum Labels {
    /// A fleet's, which are alike on all its nodes.
    Keyed(FleetSecret),
    /// Outside a fleet, values are numbered as they are first shown.
    Numbered(HashMap<Digest, usize>),
}

impl Default for Labels {
    fn default() -> Self {
        Self::Numbered(HashMap::default())
    }
}

impl Labels {
    /// The label of a value, in 48 bits, which keep a million keys apart.
    pub(super) fn of(&mut self, value: &[u8]) -> u64 {
        match self {
            Self::Keyed(key) => (key.digest(value).0 >> (u128::BITS - 48)) as u64,
            Self::Numbered(numbers) => {
                let (digest, next) = (FleetSecret::default().digest(value), numbers.len() + 1);
                if next < NUMBERED_MAX {
                    numbers.entry(digest).or_insert(next);
                }
                numbers.get(&digest).map_or(next, |number| *number) as u64
            }
        }
    }
}
