//! The part of a bucket's name that comes from the request.

use std::cell::OnceCell;
use std::fmt;

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

/// Starts every key that is not one plain value. No UTF-8 text holds this byte.
const MARK: u8 = 0xFF;
const JOINED: u8 = 0;
const MISSING: u8 = 1;
const DIGEST: u8 = 2;

type Buffer = SmallVec<[u8; 64]>;

/// The values of a rule's `per` attributes as one byte string. Different values never give the same
/// key: each of several values is preceded by its length.
#[derive(Clone)]
pub struct Key<'a>(Bytes<'a>);

#[derive(Clone)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Owned(Buffer),
}

impl<'a> Key<'a> {
    /// A longer key is replaced by its SHA-256, so that no frame or ticket has to carry it.
    pub const BYTES_MAX: usize = 1024;
    /// The one key of a rule without `per`.
    pub const SHARED: Key<'static> = Key(Bytes::Borrowed(Self::SHARED_BYTES));
    pub(crate) const SHARED_BYTES: &'static [u8] = &[MARK, JOINED];
    /// The key that all requests share which lack one of a rule's `per` attributes.
    pub const MISSING: Key<'static> = Key(Bytes::Borrowed(&[MARK, MISSING]));

    /// The key for one value.
    #[inline]
    pub fn of(value: &'a [u8]) -> Self {
        if Self::is_verbatim(value) { Self(Bytes::Borrowed(value)) } else { Key::encode([value]) }
    }

    /// Whether the key for this one value is the value itself, as it is for any ordinary text.
    #[inline]
    pub fn is_verbatim(value: &[u8]) -> bool {
        value.first() != Some(&MARK) && value.len() <= Self::BYTES_MAX
    }

    /// The key for any number of values, in the order given.
    pub fn join(values: &[&[u8]]) -> Key<'static> {
        match values {
            [value] => Key::of(value).into_owned(),
            _ => Key::encode(values.iter().copied()),
        }
    }

    fn encode<'v>(values: impl IntoIterator<Item = &'v [u8]>) -> Key<'static> {
        let mut bytes = Buffer::from_slice(&[MARK, JOINED]);
        for value in values {
            match u8::try_from(value.len()) {
                Ok(length) if length < u8::MAX => bytes.push(length),
                _ => {
                    bytes.push(u8::MAX);
                    bytes.extend_from_slice(&(value.len() as u64).to_le_bytes());
                }
            }
            bytes.extend_from_slice(value);
        }
        if bytes.len() > Self::BYTES_MAX {
            bytes = [MARK, DIGEST].into_iter().chain(Sha256::digest(&bytes)).collect();
        }
        Key(Bytes::Owned(bytes))
    }

    /// The key whose [`as_bytes`](Self::as_bytes) these are.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(Bytes::Borrowed(bytes))
    }

    /// The key's identity.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Owned(bytes) => bytes,
        }
    }

    /// Its bytes, for as long as `room` lasts. A key that owns them moves there, if the room is free.
    #[inline(always)]
    pub(crate) fn lend<'r>(&mut self, room: &'r OnceCell<Self>) -> Option<&'r [u8]> {
        match self.0 {
            Bytes::Borrowed(bytes) => Some(bytes),
            Bytes::Owned(_) if room.get().is_some() => None,
            Bytes::Owned(_) => {
                _ = room.set(std::mem::replace(self, Key::SHARED));
                room.get().map(Self::as_bytes)
            }
        }
    }

    pub(crate) fn contents(&self) -> Contents<'_> {
        match self.as_bytes() {
            [MARK, JOINED] => Contents::Shared,
            [MARK, MISSING] => Contents::Missing,
            [MARK, DIGEST, ..] => Contents::Digest,
            [MARK, JOINED, body @ ..] => {
                let splits =
                    std::iter::successors(split_value(body), |(_, rest)| split_value(rest));
                Contents::Values(splits.map(|(value, _)| value).collect())
            }
            value => Contents::Values(vec![value]),
        }
    }

    /// The same key, borrowing nothing. Keys of up to 64 bytes need no allocation.
    pub fn into_owned(self) -> Key<'static> {
        Key(Bytes::Owned(match self.0 {
            Bytes::Borrowed(bytes) => Buffer::from_slice(bytes),
            Bytes::Owned(bytes) => bytes,
        }))
    }
}

/// What a key stands for.
pub(crate) enum Contents<'k> {
    Shared,
    Missing,
    /// Values too long to be kept.
    Digest,
    Values(Vec<&'k [u8]>),
}

/// Splits the first value from the body of a joined key.
fn split_value(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match bytes.split_first()? {
        (&u8::MAX, rest) => {
            let (length, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)
        }
        (&length, rest) => rest.split_at_checked(length.into()),
    }
}

/// A key may hold a secret, so only [`Rules::show_key`](crate::rules::Rules::show_key) shows it.
impl fmt::Debug for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({} bytes)", self.as_bytes().len())
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Key<'_> {}

impl std::hash::Hash for Key<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl serde::Serialize for Key<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_bytes())
    }
}

/// Borrows from the input, as binary formats allow.
impl<'de: 'a, 'a> serde::Deserialize<'de> for Key<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn different_values_never_give_the_same_key() {
        let long = [b'x'; 2000];
        let pair = Key::join(&[b"a", b"b"]);
        let keys = [
            Key::SHARED,
            Key::MISSING,
            Key::of(b""),
            Key::of(Key::MISSING.as_bytes()).into_owned(),
            Key::of(pair.as_bytes()),
            Key::of(&long),
            Key::of(&long[1..]),
            pair.clone(),
            Key::join(&[b"aa", b"b"]),
            Key::join(&[b"a", b"ab"]),
            Key::join(&[b"a:b", b"c"]),
            Key::join(&[b"a", b"b:c"]),
            Key::join(&[&long[..255], b""]),
            Key::join(&[&long[..254], b"x"]),
        ];
        assert_eq!(keys.iter().collect::<HashSet<_>>().len(), keys.len());
        assert!(keys.iter().all(|key| key.as_bytes().len() <= Key::BYTES_MAX));
    }
}
