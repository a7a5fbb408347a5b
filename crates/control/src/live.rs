//! The operator's handle on a running limiter.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sluicegate_core::rules::Rules;
use sluicegate_core::{Emergency, Error, Micros};

use crate::host::Host;
use crate::key_actions;
use crate::keys::{KeyRef, KeyState, TemporaryLimit};
use crate::plane::{Plane, TICK};
use crate::report::{AuditEntry, Change, LiveError, Status, Version};
use crate::rule_set::RuleSet;
use crate::settings::{DEFAULT_SET, Settings};
use crate::table::Table;

/// How many temporary limits the status lists.
const LISTED_LIMITS_MAX: usize = 1000;

/// Changes a running limiter and, through its store, every other node.
///
/// [`status`](Self::status) and [`is_ready`](Self::is_ready) return at once. The other methods may
/// block on the disk and the store. `by` says who makes a change, for the history and the audit trail.
#[derive(Clone)]
pub struct Live {
    plane: Arc<Plane>,
}

impl Live {
    /// How often the function that [`start`](Self::start) gives is to be called.
    #[doc(hidden)]
    pub const TICK: Micros = TICK;

    /// Loads the first rules and tables. The function follows changes until it is dropped.
    #[doc(hidden)]
    pub fn start(
        host: Arc<dyn Host>,
        settings: Settings,
    ) -> Result<(Self, impl FnMut() -> bool + Send), Error> {
        let (plane, mut follower) = Plane::start(host, settings)?;
        Ok((Self { plane }, move || follower.tick()))
    }

    /// Makes these the node's default set, in place of wherever it came from.
    #[doc(hidden)]
    pub fn set_rules(&self, rules: Arc<Rules>) {
        self.plane.with_node(|node| {
            node.set_rules(rules);
            self.plane.sync(node);
        });
    }

    /// Puts these in force as the default set, for as long as the store has no such set.
    #[doc(hidden)]
    pub fn set_stand_in_rules(&self, rules: Arc<Rules>) {
        self.plane.with_node(|node| {
            node.set_stand_in_rules(rules);
            self.plane.sync(node);
        });
    }

    /// Whether rules and tables are loaded, or known to be none, and the store has answered or timed out.
    pub fn is_ready(&self) -> bool {
        self.plane.status.lock().ready && self.plane.logs.is_loaded()
    }

    /// Where the rules come from, which are in force, and what has gone wrong.
    pub fn status(&self) -> Status {
        let (mut status, logs) = (self.plane.status.lock().clone(), &self.plane.logs);
        let (clock, (emergency, until)) = (&logs.store.clock, self.plane.host.emergency());
        status.ready &= logs.is_loaded();
        status.emergency = emergency;
        status.emergency_until = until.map(|until| clock.skew().to_fleet(until).into());
        status.error = status.error.or_else(|| logs.error());
        status.disk_error = status.disk_error.or_else(|| logs.disk_error());
        status.tables = logs.table_statuses();
        let (now, limits) = (clock.now(), logs.limits.lock());
        status.temporary_limits = limits.list(now).take(LISTED_LIMITS_MAX).collect();
        status.temporary_limit_count = limits.count(now);
        status
    }

    /// The rule set with this name, which has no rules until it is given some.
    pub fn rule_set(&self, name: &str) -> Result<RuleSet, LiveError> {
        RuleSet::new(&self.plane, name)
    }

    fn default_set(&self) -> RuleSet {
        self.rule_set(DEFAULT_SET).expect("the default set's name is valid")
    }

    /// The set that has the rule with this name.
    pub fn set_of_rule(&self, rule: &str) -> Option<String> {
        self.plane.set_of_rule(rule)
    }

    /// The sets that take an attribute from this table.
    pub fn sets_using_table(&self, table: &str) -> Vec<String> {
        self.plane.with_node(|node| node.sets_where(|rules| rules.table_names().contains(&table)))
    }

    /// [`RuleSet::preview`] on the default set.
    pub fn preview(&self, text: &str) -> Result<Change, LiveError> {
        self.default_set().preview(text, None)
    }

    /// [`RuleSet::push`] on the default set.
    pub fn push(&self, text: &str, seen: Option<u64>, by: &str) -> Result<Change, LiveError> {
        self.default_set().push(text, seen, by, None)
    }

    /// [`RuleSet::rollback`] on the default set.
    pub fn rollback(
        &self,
        to: Option<u64>,
        seen: Option<u64>,
        by: &str,
    ) -> Result<Change, LiveError> {
        self.default_set().rollback(to, seen, by)
    }

    /// [`RuleSet::history`] of the default set.
    pub fn history(&self) -> Vec<Version> {
        self.default_set().history()
    }

    /// [`RuleSet::text_of`] the default set.
    pub fn rules_text(&self, version: u64) -> Result<String, LiveError> {
        self.default_set().text_of(version)
    }

    /// The table with this name, which is empty until it is loaded or a row is set.
    pub fn table(&self, name: &str) -> Result<Table, LiveError> {
        Table::new(&self.plane, name)
    }

    /// The latest `count` changes made on any node, the latest first.
    pub fn audit(&self, count: usize) -> Vec<AuditEntry> {
        self.plane.logs.trail.latest(count)
    }

    /// Sets the emergency switch on every node, for good or for as long as it `lasts`.
    ///
    /// If the store is unreachable this node obeys at once, says so in a warning, and tells the
    /// others when the store is back, unless the switch has been set again meanwhile.
    pub fn set_emergency(
        &self,
        mode: Emergency,
        lasts: Option<Duration>,
        by: &str,
    ) -> Result<Change, LiveError> {
        let until =
            lasts.map(|lasts| self.end_of(lasts)).transpose()?.filter(|_| mode != Emergency::Off);
        Ok(self.plane.with_node(|node| {
            let sent = node.set_switch(mode, until.map(Into::into));
            let details = json!({ "mode": mode, "until": until });
            let mut change = self.plane.conclude(node, DEFAULT_SET, by, "emergency", &details);
            let warning = |error| format!("in force on this node only, for now: {error}");
            change.warnings.extend(sent.err().map(warning));
            change
        }))
    }

    /// Looks at one key, charging nothing.
    pub fn inspect(&self, key: &KeyRef) -> Result<KeyState, LiveError> {
        key_actions::inspect(&self.plane, key)
    }

    /// Forgets the usage in each of one key's buckets, and what every node holds of it.
    pub fn reset(&self, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
        key_actions::reset(&self.plane, key, by)
    }

    /// Gives one key its own `limit`, such as `5000/s`, on every node, ahead of the rule's overrides.
    pub fn set_limit(
        &self,
        key: &KeyRef,
        limit: &str,
        burst: Option<u64>,
        lasts: Duration,
        by: &str,
    ) -> Result<Change, LiveError> {
        self.set_limits(&[TemporaryLimit::new(key.clone(), limit, burst, self.end_of(lasts)?)], by)
    }

    /// Gives several keys their own limits, all or none.
    pub fn set_limits(&self, limits: &[TemporaryLimit], by: &str) -> Result<Change, LiveError> {
        key_actions::set_limits(&self.plane, limits, by)
    }

    /// Ends a key's temporary limit early. The key may be given as the status lists it.
    pub fn clear_limit(&self, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
        key_actions::clear_limit(&self.plane, key, by)
    }

    /// When something that starts now and `lasts` this long ends, by the store's clock.
    pub fn end_of(&self, lasts: Duration) -> Result<jiff::Timestamp, LiveError> {
        match Micros::from(lasts) {
            lasts if lasts == Micros::ZERO || lasts > Micros::MAX => Err(LiveError::BadRequest(
                "a duration must be above 0 and at most 142 years".to_owned(),
            )),
            lasts => Ok((self.plane.logs.store.clock.now() + lasts).into()),
        }
    }
}

impl std::fmt::Debug for Live {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.status().fmt(f)
    }
}
