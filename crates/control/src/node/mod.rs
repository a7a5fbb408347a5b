//! One node's live state: which rules, limits and switch are in force here, and why.

mod actions;
mod sync;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::control::{Control, Switch};
use super::disk::{Disk, Saved};
use super::source::{Feed, Loaded, Reading};
use super::{Change, Settings, Status, TemporaryLimit, audit, digest};
use crate::Host;
use sluicegate_core::membership::Document;
use sluicegate_core::rules::Rules;
use sluicegate_core::{Error, Timestamp};

/// The membership's topic on which a node that publishes its rules says where they come from.
const SOURCE_TOPIC: &str = "source";
/// A new client has the document before the posts, so for this long it goes by the document.
const POSTS_WAIT: Duration = Duration::from_secs(1);

/// Where a node's rules come from.
#[derive(PartialEq, Eq)]
pub(super) enum Origin {
    Store,
    Code,
    /// A file or a config centre, by its name.
    Source(String),
}

impl Origin {
    fn name(&self) -> &str {
        match self {
            Self::Store => "store",
            Self::Code => "code",
            Self::Source(name) => name,
        }
    }
}

/// Whose the control document is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeper {
    /// This node's, on the memory store.
    Itself,
    /// Redis holds it for the nodes, which put it back if it is lost.
    Nodes,
    TokenServer,
}

/// The last good rules, without temporary limits.
struct Good {
    rules: Arc<Rules>,
    digest: String,
    loaded_at: Timestamp,
}

pub(super) struct Node {
    host: Arc<dyn Host>,
    keeper: Keeper,
    started: Instant,
    pub(super) origin: Origin,
    /// Whether its own rules go into the control document, for the nodes that have none.
    shares_rules: bool,
    good: Option<Good>,
    pub(super) control: Control,
    /// The membership's document when it was last looked at.
    seen: Document,
    /// Whether that document is older than `control`.
    is_store_behind: bool,
    /// A setting that the store has not confirmed.
    unsent_switch: Option<Switch>,
    has_unsent_rules: bool,
    next_send: Instant,
    /// The temporary limits in force.
    limits: Vec<TemporaryLimit>,
    applied_switch: Switch,
    has_heard_source: bool,
    rules_error: Option<String>,
    document_error: Option<String>,
    data_dir: Option<PathBuf>,
    disk: Option<Disk>,
    disk_error: Option<String>,
    is_saved: bool,
    next_save: Instant,
}

impl Node {
    pub(super) fn start(
        host: &Arc<dyn Host>,
        settings: Settings,
    ) -> Result<(Self, Option<Feed>), Error> {
        let Settings { rules, source, shares_rules, data_dir } = settings;
        let store = host.store();
        let keeper = match &store {
            None => Keeper::Itself,
            Some(store) if store.is_token_server => Keeper::TokenServer,
            Some(_) => Keeper::Nodes,
        };
        let address = store.map(|store| store.address);
        let disk = data_dir.as_ref().map(|directory| Disk::new(directory, address.as_deref()));
        let saved = disk.as_ref().map(Disk::load).transpose()?.unwrap_or_default();
        let mut node = Self {
            host: Arc::clone(host),
            keeper,
            started: Instant::now(),
            origin: match (&source, &rules) {
                (Some(source), _) => Origin::Source(source.to_string()),
                (None, Some(_)) => Origin::Code,
                (None, None) => Origin::Store,
            },
            shares_rules: keeper == Keeper::Itself || keeper == Keeper::Nodes && shares_rules,
            good: None,
            control: saved.control.into_owned(),
            seen: Document::default(),
            is_store_behind: false,
            unsent_switch: saved.unsent_switch,
            has_unsent_rules: false,
            next_send: Instant::now(),
            limits: Vec::new(),
            applied_switch: Switch::default(),
            has_heard_source: false,
            rules_error: None,
            document_error: None,
            data_dir,
            disk,
            disk_error: None,
            is_saved: true,
            next_save: Instant::now(),
        };
        // Rules in code beside a source stand in until it has given some.
        let kept = saved
            .rules
            .filter(|(origin, _)| origin == node.origin.name() && node.origin != Origin::Code);
        match (kept.and_then(|(_, text)| Rules::parse(&text).ok()), rules) {
            (None, Some(rules)) if source.is_none() => node.take_own(rules.into()),
            (Some(rules), _) | (None, Some(rules)) => node.take(rules.into()),
            (None, None) => {}
        }
        if keeper == Keeper::Itself
            && node.origin == Origin::Store
            && node.control.history.publisher.take().is_some()
        {
            let none = Rules::default();
            node.control.history.add(none.text(), host.now(), "start-up", "started without rules");
        }
        node.apply_control();
        let mut feed = source.map(Feed::start).transpose()?;
        match feed.as_mut().and_then(Feed::first) {
            Some(Err(error)) if node.good.is_none() => return Err(error),
            Some(reading) => node.read(reading),
            None => {}
        }
        Ok((node, feed))
    }

    /// Takes in what the source and the store have to say, and sends and saves what is due.
    pub(super) fn tick(&mut self, reading: Option<Reading>) {
        if let Some(reading) = reading.filter(|_| matches!(self.origin, Origin::Source(_))) {
            self.read(reading);
        }
        self.receive();
        self.send();
        self.save();
    }

    fn read(&mut self, reading: Reading) {
        self.has_heard_source = true;
        match reading {
            Ok(Loaded { rules, omissions }) => {
                omissions.iter().for_each(|omission| tracing::warn!("{omission}"));
                if self.good.as_ref().is_none_or(|good| good.rules.text() != rules.text()) {
                    let details =
                        json!({ "digest": digest(rules.text()), "rules": rules.list().len() });
                    self.audit(self.origin.name(), "load", &details);
                }
                self.take_own(rules.into());
            }
            Err(error) => self.reject(error.to_string()),
        }
    }

    fn reject(&mut self, error: String) {
        if self.rules_error.as_ref() != Some(&error) {
            let outcome = if self.good.is_some() {
                "the last good rules stay"
            } else {
                "there are no rules yet"
            };
            tracing::error!("cannot take the rules, so {outcome}: {error}");
            self.rules_error = Some(error);
        }
    }

    /// Takes rules that did not come from the store.
    pub(super) fn take_own(&mut self, rules: Arc<Rules>) {
        self.has_unsent_rules = self.shares_rules;
        self.take(rules);
    }

    fn take(&mut self, rules: Arc<Rules>) {
        self.rules_error = None;
        if self.origin == Origin::Code
            || self.good.as_ref().is_none_or(|good| good.rules.text() != rules.text())
        {
            self.good =
                Some(Good { digest: digest(rules.text()), rules, loaded_at: self.host.now() });
            self.is_saved = false;
            self.install();
        }
    }

    /// The last good rules, without temporary limits.
    pub(super) fn rules(&self) -> Arc<Rules> {
        self.good.as_ref().map_or_else(Arc::default, |good| Arc::clone(&good.rules))
    }

    /// Puts the rules in force, with the temporary limits that still suit them.
    fn install(&mut self) {
        let (mut rules, now) = (self.rules(), self.host.now());
        let current = self.control.limits.iter().filter(|limit| limit.lasts_at(now));
        self.limits = current
            .filter(|limit| limit.apply(Arc::make_mut(&mut rules)).is_ok())
            .cloned()
            .collect();
        self.host.set_rules(rules);
    }

    /// Follows the control document's rules and switch.
    fn apply_control(&mut self) {
        if let Some(text) = self.control.history.text().filter(|_| self.origin == Origin::Store) {
            if self.good.as_ref().is_some_and(|good| good.rules.text() == text) {
                self.rules_error = None;
            } else {
                match Rules::parse(text) {
                    Ok(rules) => self.take(rules.into()),
                    Err(error) => self.reject(format!(
                        "the store's version {}: {error}",
                        self.control.history.version()
                    )),
                }
            }
        }
        self.unsent_switch.take_if(|unsent| unsent.set_at <= self.control.switch.set_at);
        let switch = self.unsent_switch.unwrap_or(self.control.switch);
        if std::mem::replace(&mut self.applied_switch, switch) != switch {
            let until =
                switch.until.map(|until| tracing::field::display(jiff::Timestamp::from(until)));
            tracing::warn!(mode = ?switch.mode, until, "the emergency switch is set");
            self.host.set_emergency(switch.mode, switch.until);
        }
    }

    fn save(&mut self) {
        let Some(disk) =
            self.disk.as_ref().filter(|_| !self.is_saved && self.next_save <= Instant::now())
        else {
            return;
        };
        let rules =
            self.good.as_ref().map(|good| (self.origin.name().into(), good.rules.text().into()));
        let saved = disk.save(&Saved {
            control: Cow::Borrowed(&self.control),
            unsent_switch: self.unsent_switch,
            rules,
        });
        self.is_saved = saved.is_ok();
        match saved {
            Ok(()) => self.disk_error = None,
            Err(error) => {
                self.next_save = Instant::now() + sync::RETRY_PAUSE;
                if self.disk_error.replace(error.to_string()).is_none() {
                    tracing::warn!("the rules and the switch cannot be saved: {error}");
                }
            }
        }
    }

    /// Returns a warning if the audit log cannot be written.
    fn audit(&self, by: &str, action: &str, details: &Value) -> Option<String> {
        let error =
            audit::record(self.data_dir.as_deref(), self.host.now(), by, action, details).err()?;
        tracing::warn!("the audit log cannot be written: {error}");
        Some(format!("not in the audit log: {error}"))
    }

    /// Whether start-up has nothing more to wait for.
    pub(super) fn has_heard(&self) -> bool {
        match self.origin {
            Origin::Code => true,
            Origin::Source(_) => self.has_heard_source,
            Origin::Store => self.has_heard_store(),
        }
    }

    fn has_heard_store(&self) -> bool {
        let is_contacted = self.host.store().is_none_or(|store| store.contacted);
        // Its first answer may have come since the last look at the board.
        is_contacted && (self.good.is_some() || self.host.membership().document() == self.seen)
    }

    /// Whether the lack of rules is the store's word. A store that has never answered may have some.
    fn knows_of_no_rules(&self) -> bool {
        self.origin == Origin::Store && self.host.store().is_none_or(|store| store.answered)
    }

    /// Where the rules are to be edited, unless it is by a push.
    fn edit_at(&self) -> Option<String> {
        match &self.origin {
            Origin::Store if self.keeper == Keeper::Itself => None,
            Origin::Store => {
                let posted =
                    self.host.membership().read::<String>(SOURCE_TOPIC).into_values().next();
                let is_new =
                    self.keeper == Keeper::TokenServer && self.started.elapsed() < POSTS_WAIT;
                let recorded = self.control.history.publisher.clone().filter(|_| is_new);
                posted.or(recorded).map(|source| format!("{source} on another node"))
            }
            Origin::Code => Some("the application's code".to_owned()),
            Origin::Source(name) => Some(name.clone()),
        }
    }

    pub(super) fn change(&self) -> Change {
        Change { version: self.control.history.version(), ..Change::default() }
    }

    /// Without the switch, and with temporary limits that may have ended.
    pub(super) fn status(&self) -> Status {
        let (good, history) = (self.good.as_ref(), &self.control.history);
        let is_latest = good.is_some_and(|good| history.text() == Some(good.rules.text()));
        Status {
            source: self.origin.name().to_owned(),
            ready: (good.is_some() || self.knows_of_no_rules()) && self.has_heard_store(),
            version: if is_latest { history.version() } else { 0 },
            digest: good.map(|good| good.digest.clone()).unwrap_or_default(),
            rules: good.map_or(0, |good| good.rules.list().len()),
            loaded_at: good.map(|good| good.loaded_at.into()),
            error: self.rules_error.clone().or_else(|| self.document_error.clone()),
            disk_error: self.disk_error.clone(),
            edit_at: self.edit_at(),
            temporary_limits: self.limits.clone(),
            ..Status::default()
        }
    }
}
