//! The log of temporary limits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sluicegate_core::table::{self, Tables};
use sluicegate_core::{Digest, Timestamp};

use super::replica::Contents;
use super::rows::SecretTag;
use crate::clock::Skew;
use crate::keys::{KeyRef, TemporaryLimit};

/// A rule's name, and the digest of one of its keys.
pub(crate) type LimitId = (String, Digest);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredLimit {
    /// The key for people to read, with secret values concealed.
    pub(crate) shown: KeyRef,
    pub(crate) limit: String,
    pub(crate) burst: Option<u64>,
    /// By the fleet's clock.
    pub(crate) until: Timestamp,
    pub(crate) secret: SecretTag,
}

/// Sets a key's limit, or clears it.
pub(crate) type LimitChange = (LimitId, Option<StoredLimit>);

/// The limits, apart from their replica so that the status never waits for the store.
#[derive(Clone)]
pub(crate) struct Limits(pub(crate) Arc<Mutex<LimitList>>);

pub(crate) struct LimitList {
    /// Where checks read the limits.
    tables: Tables,
    skew: Skew,
    limits: BTreeMap<LimitId, StoredLimit>,
    by_end: BTreeSet<(Timestamp, LimitId)>,
    /// How many of them no check can find, because another fleet secret made their digests.
    foreign: usize,
    secret: SecretTag,
}

impl LimitList {
    pub(super) fn new(tables: &Tables) -> Self {
        Self {
            tables: tables.clone(),
            skew: Skew::default(),
            limits: BTreeMap::new(),
            by_end: BTreeSet::new(),
            foreign: 0,
            secret: SecretTag::of(tables.secret()),
        }
    }

    /// A key's limit, unless it has ended.
    pub(crate) fn get(&self, id: &LimitId, now: Timestamp) -> Option<&StoredLimit> {
        self.limits.get(id).filter(|limit| now < limit.until)
    }

    /// The limit that is listed under this key.
    pub(crate) fn find_shown(&self, key: &KeyRef, now: Timestamp) -> Option<LimitId> {
        let is_it = |limit: &StoredLimit| limit.shown == *key && now < limit.until;
        self.limits.iter().find(|(_, limit)| is_it(limit)).map(|(id, _)| id.clone())
    }

    /// How many have not ended.
    pub(crate) fn count(&self, now: Timestamp) -> usize {
        self.limits.len() - self.by_end.iter().take_while(|(until, _)| *until <= now).count()
    }

    pub(crate) fn foreign(&self) -> usize {
        self.foreign
    }

    /// Those that have not ended, the first to end first.
    pub(crate) fn list(&self, now: Timestamp) -> impl Iterator<Item = TemporaryLimit> {
        self.by_end.iter().skip_while(move |(until, _)| *until <= now).map(|(_, id)| {
            let StoredLimit { shown, limit, burst, until, .. } = &self.limits[id];
            TemporaryLimit::new(shown.clone(), limit, *burst, (*until).into())
        })
    }

    /// Forgets the limits that have ended by `now`.
    pub(super) fn prune(&mut self, now: Timestamp) {
        while let Some((_, id)) = self.by_end.first().filter(|(until, _)| *until <= now) {
            self.change((id.clone(), None));
        }
    }

    pub(super) fn set_skew(&mut self, skew: Skew) {
        if std::mem::replace(&mut self.skew, skew) != skew {
            self.limits.iter().for_each(|(id, limit)| self.install(id, Some(limit)));
        }
    }

    fn change(&mut self, (id, limit): LimitChange) {
        self.install(&id, limit.as_ref());
        if let Some(old) = self.limits.remove(&id) {
            self.by_end.remove(&(old.until, id.clone()));
            self.foreign -= usize::from(old.secret != self.secret);
        }
        if let Some(limit) = limit {
            self.by_end.insert((limit.until, id.clone()));
            self.foreign += usize::from(limit.secret != self.secret);
            self.limits.insert(id, limit);
        }
    }

    fn install(&self, (rule, key): &LimitId, limit: Option<&StoredLimit>) {
        let local = |it: &StoredLimit| {
            table::TemporaryLimit::new(&it.limit, it.burst, self.skew.to_local(it.until)).ok()
        };
        match limit.and_then(local) {
            Some(limit) => self.tables.limits(rule).set(*key, limit),
            None => self.tables.limits(rule).remove(*key),
        };
    }
}

impl Contents for Limits {
    type Record = LimitChange;

    fn apply(&mut self, records: Vec<LimitChange>) {
        let mut list = self.0.lock();
        records.into_iter().for_each(|record| list.change(record));
    }

    /// Each key goes straight from its old limit to its new one.
    fn replace(&mut self, records: Vec<LimitChange>) {
        let gone: Vec<_> = self.0.lock().limits.keys().map(|id| (id.clone(), None)).collect();
        let latest: BTreeMap<_, _> = gone.into_iter().chain(records).collect();
        self.apply(latest.into_iter().collect());
    }

    fn snapshot(&self) -> Vec<LimitChange> {
        self.0.lock().limits.iter().map(|(id, limit)| (id.clone(), Some(limit.clone()))).collect()
    }

    fn size(&self) -> usize {
        self.0.lock().limits.len()
    }
}
