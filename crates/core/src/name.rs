//! Rule names that cost nothing to copy.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_128;

use crate::Family;

static NAMES: LazyLock<RwLock<HashMap<&'static str, RuleName>>> = LazyLock::new(RwLock::default);

/// Parts a variant's suffix from its parent's name. No rule's name holds a control character.
const VARIANT_MARK: char = '\0';

/// Starts the suffix of a variant that counts something other than its rule does.
const APART_MARK: char = '+';

/// A rule's name. Each distinct name is kept once for the life of the process, so that decisions can
/// carry it without allocating or counting references, and outlive a reload.
#[derive(Clone, Copy)]
pub struct RuleName(&'static Interned);

struct Interned {
    text: Box<str>,
    salt: u128,
    parent: Option<RuleName>,
}

impl RuleName {
    /// The name with this text, which must come from the program or its operator.
    pub fn new(text: &str) -> Self {
        Self::known(text).unwrap_or_else(|| {
            let parent = text.rsplit_once(VARIANT_MARK).map(|(parent, _)| Self::new(parent));
            let mut names = NAMES.write();
            names.get(text).copied().unwrap_or_else(|| {
                let hash = xxh3_128(text.as_bytes());
                // A variant's salt starts as its parent's, which keeps a key's two buckets in one shard.
                let salt = parent.map_or(hash, |parent| parent.0.salt ^ (hash >> 16));
                let name = Self(Box::leak(Box::new(Interned { text: text.into(), salt, parent })));
                names.insert(name.as_str(), name);
                name
            })
        })
    }

    /// The name with this text, which came from a client; `None` if it is too long or one too many.
    pub fn try_new(text: &str) -> Option<Self> {
        /// Far above any fleet's rules.
        const NAMES_MAX: usize = 200_000;
        const NAME_BYTES_MAX: usize = 320;
        Self::known(text).or_else(|| {
            let has_room = text.len() <= NAME_BYTES_MAX && NAMES.read().len() < NAMES_MAX;
            has_room.then(|| Self::new(text))
        })
    }

    /// The name with this text, if this process has met it.
    pub fn known(text: &str) -> Option<Self> {
        NAMES.read().get(text).copied()
    }

    /// The name for a further bucket of this rule, such as an override's own.
    #[must_use]
    pub fn variant(self, suffix: &str) -> Self {
        Self::new(&format!("{self}{VARIANT_MARK}{suffix}"))
    }

    /// The name for a further bucket of this rule that counts something else, such as its errors.
    #[must_use]
    pub(crate) fn apart(self, suffix: &str) -> Self {
        self.variant(&format!("{APART_MARK}{suffix}"))
    }

    /// The name under which this one's usage may have been counted before it had a bucket of its own.
    pub fn predecessor(self) -> Option<Self> {
        let parent = self.parent()?;
        let suffix = &self.as_str()[parent.as_str().len() + VARIANT_MARK.len_utf8()..];
        (!suffix.starts_with(APART_MARK)).then_some(parent)
    }

    /// The name that this one is a [`variant`](Self::variant) of.
    #[inline]
    pub fn parent(self) -> Option<Self> {
        self.0.parent
    }

    /// The text.
    #[inline]
    pub fn as_str(self) -> &'static str {
        &self.0.text
    }

    /// What the name adds to the identity of a bucket of this family, the same in every process and
    /// version.
    #[inline(always)]
    pub fn salt(self, family: Family) -> u128 {
        self.0.salt.rotate_left(family as u32)
    }
}

impl PartialEq for RuleName {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for RuleName {}

impl std::hash::Hash for RuleName {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.salt as u64);
    }
}

impl fmt::Debug for RuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for RuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl serde::Serialize for RuleName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
