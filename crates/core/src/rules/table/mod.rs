//! What changes key by key while the rules stay as they are: tables and temporary limits.
//!
//! Every row is kept under a [`Digest`](crate::Digest) of its key. A table may be loaded before any
//! rule says what its keys are, so all of them are treated as secret.

mod labels;
mod rows;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
pub use rows::Table;

use self::labels::Labels;
use super::units::Limit;
use crate::{Digest, FleetSecret, Key, Timestamp};

/// Work that is known by a key's digest but needs the key itself, and so waits for its next check.
/// It runs once, on the checking thread, while the rules are selecting.
pub type OnCheck = Arc<dyn Fn(&Key<'_>) + Send + Sync>;

/// A limiter's tables and temporary limits, which outlive each version of its rules. Clones share
/// them, and [`Rules::attach`](super::Rules::attach) makes rules read them.
#[derive(Clone, Default)]
pub struct Tables {
    secret: FleetSecret,
    labels: Arc<Mutex<Labels>>,
    values: Arc<Registry<Arc<str>>>,
    limits: Arc<Registry<TemporaryLimit>>,
    resets: Arc<Registry<OnCheck>>,
}

impl Tables {
    /// No rows yet, for a fleet with this secret.
    pub fn new(secret: FleetSecret) -> Self {
        let labels = if secret.is_set() { Labels::Keyed(secret) } else { Labels::default() };
        Self { secret, labels: Arc::new(labels.into()), ..Self::default() }
    }

    /// Keys the short hashes that are shown, unless the fleet has a secret to do that.
    pub fn show_with(&self, key: Digest) {
        if !self.secret.is_set() {
            *self.labels.lock() = Labels::Keyed(FleetSecret::new(&key.to_bytes()));
        }
    }

    pub(super) fn label(&self, value: &[u8]) -> u64 {
        self.labels.lock().of(value)
    }

    /// What keys the rows' digests.
    #[inline]
    pub fn secret(&self) -> &FleetSecret {
        &self.secret
    }

    /// The table with this name. Its keys come from [`Rules::row_digest`](super::Rules::row_digest).
    pub fn table(&self, name: &str) -> Arc<Table<Arc<str>>> {
        self.values.named(name)
    }

    /// A rule's temporary limits. Their keys come from [`Rules::key_digest`](super::Rules::key_digest).
    pub fn limits(&self, rule: &str) -> Arc<Table<TemporaryLimit>> {
        self.limits.named(rule)
    }

    /// A rule's resets that wait for their keys, under [`Rules::key_digest`](super::Rules::key_digest).
    pub fn resets(&self, rule: &str) -> Arc<Table<OnCheck>> {
        self.resets.named(rule)
    }

    /// Forgets the names that have no rows and that nothing reads.
    pub(super) fn prune(&self) {
        self.values.prune();
        self.limits.prune();
        self.resets.prune();
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables").finish_non_exhaustive()
    }
}

struct Registry<V>(Mutex<HashMap<String, Arc<Table<V>>>>);

impl<V> Registry<V> {
    fn named(&self, name: &str) -> Arc<Table<V>> {
        Arc::clone(self.0.lock().entry(name.to_owned()).or_default())
    }

    fn prune(&self) {
        self.0.lock().retain(|_, table| Arc::get_mut(table).is_none_or(|table| !table.is_empty()));
    }
}

impl<V> Default for Registry<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// One key's own limit, which outranks its rule's overrides until it ends. It rests while the rule
/// cannot take it, as a `burst` does under a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TemporaryLimit {
    pub(super) limit: Limit,
    pub(super) burst: Option<u64>,
    until: Timestamp,
}

impl TemporaryLimit {
    /// Reads `limit` as an override writes it.
    ///
    /// # Errors
    /// The cause, if it is no limit.
    pub fn new(limit: &str, burst: Option<u64>, until: Timestamp) -> Result<Self, String> {
        Ok(Self { limit: Limit::parse(limit)?, burst, until })
    }

    /// When it ends.
    pub fn until(&self) -> Timestamp {
        self.until
    }
}
