//! The limits on a request, which every interface shares.

use std::sync::Arc;

use crate::{RuleName, TOKENS_MAX};

/// A multiplier that gives the usual names, such as `ip`, `path` and `merchant`, different bits.
const SPREAD: u32 = 0x084F_3DD7;

/// Why a request cannot be decided.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The cost is too large to count exactly.
    #[error("cost must be a whole number from 0 to {TOKENS_MAX}")]
    Cost,
    /// There are more than [`ATTRIBUTES_MAX`](Self::ATTRIBUTES_MAX) attributes.
    #[error("a request may have at most {} attributes", Self::ATTRIBUTES_MAX)]
    TooManyAttributes,
    /// An attribute's name is empty or too long.
    #[error("an attribute's name must have 1 to {} bytes", Self::NAME_BYTES_MAX)]
    Name,
    /// The attribute with this name has too long a value.
    #[error("the value of attribute {0:?} is longer than {max} bytes", max = Self::VALUE_BYTES_MAX)]
    LongValue(Arc<str>),
    /// Two attributes have this name.
    #[error("attribute {0:?} is given twice")]
    Repeated(Arc<str>),
    /// The request's id is too long.
    #[error("an id may have at most {} bytes", Self::ID_BYTES_MAX)]
    IdTooLong,
    /// An earlier request had this id, with other attributes or another cost.
    #[error("the id was used for a request with other attributes or another cost")]
    IdConflict,
    /// One value was given for the key of this rule, which needs several.
    #[error("rule {0:?} counts per several attributes, so one value does not name a key")]
    SeveralAttributes(RuleName),
}

impl RequestError {
    /// The most attributes in one request.
    pub const ATTRIBUTES_MAX: usize = 64;
    /// The longest attribute name.
    pub const NAME_BYTES_MAX: usize = 256;
    /// The longest attribute value: twice the longest URL that common web servers take. A longer one
    /// is refused, since cutting it short would merge two callers.
    pub const VALUE_BYTES_MAX: usize = 16 * 1024;
    /// The longest request id.
    pub const ID_BYTES_MAX: usize = 128;

    /// Holds a request to the limits.
    #[inline(always)]
    pub fn check<'v>(
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])> + Clone,
        cost: u64,
    ) -> Result<(), Self> {
        // Each name sets one of 64 bits, so a request that sets none twice has neither a repeated
        // name nor too many. The few good requests that look doubtful pass the exact check.
        const _: () = assert!(RequestError::ATTRIBUTES_MAX >= u64::BITS as usize);
        let (mut seen, mut is_doubtful) = (0u64, cost > TOKENS_MAX);
        for (name, value) in attributes.clone() {
            let (Some(&first), Some(&last)) = (name.first(), name.last()) else {
                is_doubtful = true;
                break;
            };
            let sample = name.len() as u32 | u32::from(first) << 8 | u32::from(last) << 16;
            let bit = 1 << (sample.wrapping_mul(SPREAD) >> 26);
            is_doubtful |= (seen & bit != 0)
                | (name.len() > Self::NAME_BYTES_MAX)
                | (value.len() > Self::VALUE_BYTES_MAX);
            seen |= bit;
        }
        if is_doubtful { Self::check_exactly(attributes, cost) } else { Ok(()) }
    }

    #[cold]
    fn check_exactly<'v>(
        attributes: impl Iterator<Item = (&'v [u8], &'v [u8])> + Clone,
        cost: u64,
    ) -> Result<(), Self> {
        if cost > TOKENS_MAX {
            return Err(Self::Cost);
        }
        if attributes.clone().nth(Self::ATTRIBUTES_MAX).is_some() {
            return Err(Self::TooManyAttributes);
        }
        for (position, (name, value)) in attributes.clone().enumerate() {
            let named = || String::from_utf8_lossy(name).into();
            if !(1..=Self::NAME_BYTES_MAX).contains(&name.len()) {
                return Err(Self::Name);
            }
            if value.len() > Self::VALUE_BYTES_MAX {
                return Err(Self::LongValue(named()));
            }
            if attributes.clone().take(position).any(|(earlier, _)| earlier == name) {
                return Err(Self::Repeated(named()));
            }
        }
        Ok(())
    }

    /// Holds a request's id to its limit.
    #[inline]
    pub fn check_id(id: &[u8]) -> Result<(), Self> {
        if id.len() > Self::ID_BYTES_MAX { Err(Self::IdTooLong) } else { Ok(()) }
    }
}
