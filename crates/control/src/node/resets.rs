//! Following the resets that other nodes make.
//!
//! A reset names its key only by a digest, from which a node cannot find the key's buckets. So the
//! node does its part when the key is next checked, before that check is decided.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use sluicegate_core::rules::{Rules, Scope, Selected};
use sluicegate_core::table::Tables;
use sluicegate_core::{Key, Micros, Timestamp};

use crate::control::Reset;
use crate::host::Host;

/// Beyond this many, the oldest is given up.
const PENDING_MAX: usize = 10_000;
/// How long a node may hold something of a key whose usage is in the store.
const FLEET_KEY_LIFE: Micros = Micros::from_secs(3600);
/// How long it may hold the usage of a key that it counts alone.
const NODE_KEY_LIFE: Micros = Micros::from_secs(366 * 86_400);

/// Every bucket that one key of the rule at `index` may have.
pub(crate) fn each_bucket(
    rules: &Rules,
    index: usize,
    key: &Key<'_>,
    mut visit: impl FnMut(&Selected<'_, '_>),
) {
    for (bucket, quota) in &rules.buckets(index) {
        visit(&Selected {
            index,
            quota,
            key: key.clone(),
            bucket: *bucket,
            blocked_until: None,
            flow: None,
        });
    }
}

pub(super) struct PendingResets {
    /// The host's rules hold the callbacks, which must not keep the host alive.
    host: Weak<dyn Host>,
    tables: Tables,
    /// Each with the time at which it is given up, the oldest first.
    pending: VecDeque<(Reset, Option<Timestamp>)>,
    /// The id of this node's latest reset, which is not done twice when it comes back in the document.
    pub(super) own: Option<u64>,
}

impl PendingResets {
    pub(super) fn new(host: &Arc<dyn Host>, tables: &Tables) -> Self {
        Self {
            host: Arc::downgrade(host),
            tables: tables.clone(),
            pending: VecDeque::new(),
            own: None,
        }
    }

    pub(super) fn add(&mut self, reset: Reset) {
        if self.own == Some(reset.id) {
            return;
        }
        let (host, rule) = (Weak::clone(&self.host), reset.rule.clone());
        let forget = move |key: &Key<'_>| {
            let Some(host) = host.upgrade() else { return };
            let rules = host.rules();
            if let Some(index) = rules.index_of(&rule) {
                each_bucket(&rules, index, key, |bucket| host.forget(&rules, bucket));
            }
        };
        self.tables.resets(&reset.rule).set(reset.key, Arc::new(forget));
        self.pending.retain(|(other, _)| (other.key, &other.rule) != (reset.key, &reset.rule));
        self.pending.push_back((reset, None));
    }

    /// Drops the resets that are done or too old to matter, and says whether there were any.
    pub(super) fn prune(&mut self, now: Timestamp) -> bool {
        let (count, Some(host)) = (self.pending.len(), self.host.upgrade()) else { return false };
        let mut excess = count.saturating_sub(PENDING_MAX);
        self.pending.retain_mut(|(reset, until)| {
            let until =
                *until.get_or_insert_with(|| reset.at + key_life(&host.rules(), &reset.rule));
            let waiting = self.tables.resets(&reset.rule);
            if now >= until || excess > 0 {
                excess = excess.saturating_sub(1);
                waiting.remove(reset.key);
            }
            waiting.get(reset.key).is_some()
        });
        self.pending.len() < count
    }

    pub(super) fn list(&self) -> Vec<Reset> {
        self.pending.iter().map(|(reset, _)| reset.clone()).collect()
    }
}

fn key_life(rules: &Rules, rule: &str) -> Micros {
    match rules.index_of(rule).map(|index| rules.list()[index].scope) {
        Some(Scope::Node) => NODE_KEY_LIFE,
        _ => FLEET_KEY_LIFE,
    }
}
