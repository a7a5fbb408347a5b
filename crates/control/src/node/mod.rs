//! One node's part in the control document: which rules and switch are in force here, and why.
//!
//! [`Node`] keeps the document in step with the store's (`sync.rs`). Its parts do not know the store:
//! `sets.rs` has the rules, `switch.rs` the switch and `resets.rs` the resets.

mod contact;
mod publish;
mod resets;
mod sets;
mod switch;
mod sync;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use sluicegate_core::rules::{OnFailure, Rules};
use sluicegate_core::{Digest, Emergency, Error, Timestamp};

use self::contact::Contact;
use self::resets::PendingResets;
pub(crate) use self::resets::each_bucket;
pub(crate) use self::sets::fit_to_store;
use self::sets::{LocalSet, Origin, Sets};
use self::switch::LocalSwitch;
use crate::control::{Control, Reset, Switch};
use crate::disk::Saved;
use crate::election::Server;
use crate::format_1::OldLimits;
use crate::history::digest;
use crate::host::{Host, Owner};
use crate::logs::Logs;
use crate::report::{LiveError, SetStatus, Status};
use crate::settings::{DEFAULT_SET, Settings, check_set_name};
use crate::source::{Feed, Loaded, Reading};

/// Between attempts to write to a store or a disk that has refused.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// While a switch is on, the saved state is dated this often, to tell how long a node was stopped.
const REDATE_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    host: Arc<dyn Host>,
    logs: Arc<Logs>,
    owner: Owner,
    /// Whether the node offers its own rules to the others, and has a vote on theirs.
    is_server: bool,
    started: (Instant, Timestamp),
    contact: Contact,
    pub(crate) control: Control,
    /// The revision of the store's document when it was last looked at.
    seen: Option<u64>,
    /// Whether `control` has what that document lacks.
    is_store_behind: bool,
    document_error: Option<String>,
    next_send: Instant,
    /// The live servers, this node included if it is one.
    servers: Vec<Server>,
    sets: Sets,
    switch: LocalSwitch,
    resets: PendingResets,
    /// From a document of format 1, until they are in their log.
    pub(crate) old_limits: Vec<OldLimits>,
    pub(crate) disk_error: Option<String>,
    is_saved: bool,
    saved_at: Instant,
}

impl Node {
    /// Also gives the source of each set that has one.
    pub(crate) fn start(
        logs: &Arc<Logs>,
        settings: Settings,
    ) -> Result<(Self, Vec<(String, Feed)>), Error> {
        let (host, owner) = (&logs.store.host, logs.store.owner);
        let disk = logs.store.disk.as_ref();
        let saved = disk.map(|disk| disk.load(logs.tables.secret())).transpose()?;
        let (mut saved, old_limits) = saved.unwrap_or_default();
        if owner != Owner::ThisNode
            && let Some(old) = switch::take_if_stale(&mut saved, host.now())
        {
            sync::note_dropped(&logs.trail, old);
        }
        let lacks_key = saved.control.hash_key.is_none() && !logs.tables.secret().is_set();
        if lacks_key {
            saved.control.hash_key = Some(Digest(rand::random()));
        }
        let mut node = Self {
            host: Arc::clone(host),
            logs: Arc::clone(logs),
            owner,
            is_server: owner == Owner::ThisNode || owner == Owner::Nodes && settings.shares_rules,
            started: (Instant::now(), host.now()),
            contact: Contact::default(),
            switch: LocalSwitch::restore(&saved),
            control: saved.control,
            seen: None,
            is_store_behind: false,
            document_error: None,
            next_send: Instant::now(),
            servers: Vec::new(),
            sets: Sets::new(host, &logs.tables),
            resets: PendingResets::new(host, &logs.tables),
            is_saved: old_limits.is_none() && !lacks_key,
            old_limits: old_limits.into_iter().collect(),
            disk_error: None,
            saved_at: Instant::now(),
        };
        saved.resets.into_iter().for_each(|reset| node.resets.add(reset));

        let default = settings.source.map(|source| (DEFAULT_SET.to_owned(), source));
        let sources: Vec<_> = default.into_iter().chain(settings.sets).collect();
        for (name, source) in &sources {
            check_set_name(name).map_err(Error::Source)?;
            if node.sets.origin(name) != &Origin::Store {
                return Err(Error::Source(format!("the rule set {name:?} has two sources")));
            }
            node.sets.entry(name).origin = Origin::Source(source.to_string());
        }
        if let Some(rules) = settings.rules {
            // Rules in code beside a source stand in until it has given some.
            if node.sets.origin(DEFAULT_SET) == &Origin::Store {
                node.sets.entry(DEFAULT_SET).origin = Origin::Code;
            }
            node.sets.offer_written(DEFAULT_SET, rules.into());
        }
        for (name, (origin, text)) in saved.rules {
            let own = node.sets.origin(&name);
            if let (true, Ok(rules)) =
                (own != &Origin::Code && own.name() == origin, Rules::parse(&text))
            {
                node.sets.offer(&name, rules.into());
            }
        }
        node.end_publishing_without_source();
        node.apply_control();

        let mut feeds = Vec::new();
        for (name, source) in sources {
            let mut feed = Feed::start(source)?;
            match feed.first() {
                Some(Err(error)) if node.sets.entry(&name).good.is_none() => return Err(error),
                Some(reading) => node.read(&name, reading, false),
                None => {}
            }
            feeds.push((name, feed));
        }
        node.sets.note_held(&node.control);
        node.is_saved &= !node.sets.install();
        node.sets.check_start()?;
        Ok((node, feeds))
    }

    /// On the memory store, rules whose file is no longer named are only history.
    fn end_publishing_without_source(&mut self) {
        let is_orphan =
            |name: &str| self.owner == Owner::ThisNode && self.sets.origin(name) == &Origin::Store;
        let published = self.control.sets.iter().filter(|(_, set)| set.publisher.is_some());
        let orphans: Vec<_> =
            published.map(|(name, _)| name.clone()).filter(|name| is_orphan(name)).collect();
        for name in orphans {
            let (none, now) = (Rules::default(), self.host.now());
            let set = self.control.add_version(
                &name,
                none.text(),
                now,
                "start-up",
                "started without rules",
            );
            (set.publisher, self.is_saved) = (None, false);
        }
    }

    /// Takes what a set's source has said. It comes into force at the next [`receive`](Self::receive).
    pub(crate) fn read(&mut self, name: &str, reading: Reading, is_unreachable: bool) {
        let set = self.sets.entry(name);
        let Origin::Source(source) = set.origin.clone() else { return };
        (set.has_heard_source, set.is_unreachable) = (true, is_unreachable);
        let Loaded { rules, omissions } = match reading {
            Ok(loaded) => loaded,
            Err(error) => return set.reject(error.to_string()),
        };
        omissions.iter().for_each(|omission| tracing::warn!("{omission}"));
        let warnings = rules.warnings(self.host.now());
        let rules = match fit_to_store(rules.into(), self.logs.tables.secret()) {
            Ok(rules) => rules,
            Err(error) => return set.reject(format!("{source}: {error}")),
        };
        if set.text() != Some(rules.text()) {
            for warning in warnings {
                tracing::warn!("{source}: {warning}");
            }
            let details =
                json!({ "set": name, "digest": digest(rules.text()), "rules": rules.list().len() });
            match self.owner {
                Owner::ThisNode => _ = self.logs.trail.record(&source, "load", &details),
                _ => self.logs.trail.record_locally(&source, "load", &details),
            }
        }
        self.sets.offer(name, rules);
    }

    /// Makes these the default set, in place of wherever it came from.
    pub(crate) fn set_rules(&mut self, rules: Arc<Rules>) {
        self.sets.entry(DEFAULT_SET).origin = Origin::Code;
        self.sets.offer_written(DEFAULT_SET, rules);
    }

    /// Offers these as the default set, which goes on following the store.
    pub(crate) fn set_stand_in_rules(&mut self, rules: Arc<Rules>) {
        if !self.control.sets.contains_key(DEFAULT_SET) {
            self.sets.offer_written(DEFAULT_SET, rules);
        }
    }

    /// Follows the control document's hash key, rules and switch.
    fn apply_control(&mut self) {
        self.control.hash_key.into_iter().for_each(|key| self.logs.tables.show_with(key));
        self.sets.follow(&self.control);
        self.is_saved &= !self.sets.install();
        self.apply_switch();
    }

    fn apply_switch(&mut self) {
        self.is_saved &=
            !self.switch.apply(self.control.switch, &self.logs.store.clock, &*self.host);
    }

    /// Sets the switch here at once, and then in the store.
    pub(crate) fn set_switch(
        &mut self,
        mode: Emergency,
        until: Option<Timestamp>,
    ) -> Result<(), LiveError> {
        self.receive();
        let switch = self.switch.set(mode, until, &self.logs.store.clock);
        self.apply_switch();
        self.save_now();
        // Made now, it outranks whatever the store holds.
        self.commit(|control| {
            let set_at = switch.set_at.max(control.switch.set_at);
            control.switch = Switch { set_at, ..switch };
            Ok(())
        })
    }

    /// Tells the other nodes of a reset that has been carried out here.
    pub(crate) fn announce(&mut self, reset: Reset) -> Result<(), LiveError> {
        /// Far more than can be made between two of a node's looks at the document.
        const RESETS_KEPT: usize = 256;
        self.resets.own = Some(reset.id);
        self.commit(|control| {
            control.resets.retain(|known| known.id != reset.id);
            control.resets.push(reset.clone());
            control.resets.drain(..control.resets.len().saturating_sub(RESETS_KEPT));
            Ok(())
        })
    }

    /// Saves what has changed, unless the disk has just refused.
    pub(crate) fn save(&mut self) {
        self.is_saved &= !self.resets.prune(self.logs.store.clock.now());
        let since = self.saved_at.elapsed();
        self.is_saved &= !(self.switch.is_on() && since >= REDATE_EVERY);
        if self.disk_error.is_none() || since >= RETRY_PAUSE {
            self.save_now();
        }
    }

    pub(crate) fn save_now(&mut self) {
        // The file of format 1 is the only copy of its limits until they are in their log.
        let is_due = !self.is_saved && self.old_limits.is_empty();
        let Some(disk) = self.logs.store.disk.as_ref().filter(|_| is_due) else { return };
        let saved = disk.save(&Saved {
            control: Control {
                switch: self.switch.confirmed(self.control.switch),
                ..self.control.clone()
            },
            unsent_switch: self.switch.unsent,
            rules: self.sets.last_good(),
            resets: self.resets.list(),
            saved_at: Some(self.host.now()),
        });
        (self.is_saved, self.saved_at) = (saved.is_ok(), Instant::now());
        let error = saved.err().map(|error| error.to_string());
        if let (Some(error), None) = (&error, &self.disk_error) {
            tracing::warn!("the rules and the switch cannot be saved: {error}");
        }
        self.disk_error = error;
    }

    /// Whether start-up has nothing more to wait for.
    pub(crate) fn has_heard(&self) -> bool {
        self.sets
            .iter()
            .all(|(_, set)| set.has_heard_source || !matches!(set.origin, Origin::Source(_)))
            && self.has_heard_store()
    }

    fn has_heard_store(&self) -> bool {
        let Some(store) = self.host.store() else { return true };
        let is_current = self.seen.is_some() && !self.switch.is_in_doubt();
        store.contacted && (store.degraded || !store.answered || is_current)
    }

    /// What becomes of a request that no rule limits, while a source or the store has yet to give rules.
    ///
    /// Without the store's rules a node could neither keep to its share nor charge the store later, so it
    /// denies. One whose config centre is down runs without that set.
    fn awaiting_rules(&self) -> Option<OnFailure> {
        let is_unread = self.seen.is_none() || self.document_error.is_some();
        let awaits_store =
            |set: &LocalSet| set.origin == Origin::Store && (is_unread || set.error.is_some());
        let awaits_source = |set: &LocalSet| set.origin != Origin::Store && set.good.is_none();
        if self.sets.is_empty() && self.sets.iter().any(|(_, set)| awaits_store(set)) {
            return Some(OnFailure::Deny);
        }
        self.sets.iter().any(|(_, set)| awaits_source(set)).then_some(OnFailure::Allow)
    }

    /// The rules of a set that are in force here, and the fleet's version that they are, or else 0.
    pub(crate) fn current(&self, name: &str) -> (u64, Arc<Rules>) {
        let good = self.sets.get(name).and_then(|set| set.good.as_ref());
        let fleet = self
            .control
            .sets
            .get(name)
            .filter(|set| good.is_some_and(|it| it.digest == set.digest));
        (
            fleet.map_or(0, |set| set.history.version()),
            good.map(|it| Arc::clone(&it.rules)).unwrap_or_default(),
        )
    }

    /// The names of the sets whose rules in force here pass `test`.
    pub(crate) fn sets_where(&self, test: impl Fn(&Rules) -> bool) -> Vec<String> {
        let passing =
            self.sets.iter().filter(|(_, set)| set.good.as_ref().is_some_and(|it| test(&it.rules)));
        passing.map(|(name, _)| name.to_owned()).collect()
    }

    /// Refuses rules for a set that cannot stand beside the other sets in force here.
    pub(crate) fn check_beside_others(
        &self,
        name: &str,
        rules: &Arc<Rules>,
    ) -> Result<(), LiveError> {
        Ok(self.sets.combined(&[(name, rules)]).map(drop)?)
    }

    pub(crate) fn version(&self, name: &str) -> u64 {
        self.control.sets.get(name).map_or(0, |set| set.history.version())
    }

    /// Without the switch and the logs.
    pub(crate) fn status(&self) -> Status {
        let status = |(name, set): (&str, &LocalSet)| SetStatus {
            name: name.to_owned(),
            source: set.origin.name().to_owned(),
            version: set.good.as_ref().map_or(0, |_| self.current(name).0),
            digest: set.good.as_ref().map(|good| good.digest.clone()).unwrap_or_default(),
            rules: set.good.as_ref().map_or(0, |good| good.rules.list().len()),
            loaded_at: set.good.as_ref().map(|good| good.loaded_at.into()),
            error: set.error.clone(),
            edit_at: self.edit_at(name),
        };
        let sets: Vec<_> = self.sets.iter().map(status).collect();
        let SetStatus { source, version, digest, loaded_at, edit_at, .. } = sets[0].clone();
        let failed = self.sets.iter().map(|(_, set)| set).filter(|set| set.error.is_some());
        let failed = failed.min_by_key(|set| set.is_unreachable);
        Status {
            ready: self.awaiting_rules().is_none() && self.has_heard_store(),
            rules: sets.iter().map(|set| set.rules).sum(),
            error: (failed.and_then(|set| set.error.clone()))
                .or_else(|| self.document_error.clone())
                .or_else(|| self.sets.dead_condition.clone()),
            source_unreachable: failed.is_some_and(|set| set.is_unreachable),
            disk_error: self.disk_error.clone(),
            mismatches: self.mismatches(),
            source,
            version,
            digest,
            loaded_at,
            edit_at,
            sets,
            ..Status::default()
        }
    }
}
