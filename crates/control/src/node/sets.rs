//! The rule sets on one node: where each comes from, and its last good rules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use sluicegate_core::rules::{OnFailure, Rules, RulesError};
use sluicegate_core::table::Tables;
use sluicegate_core::{Error, FleetSecret, Timestamp};

use crate::control::Control;
use crate::history::digest;
use crate::host::Host;
use crate::settings::DEFAULT_SET;

/// Where a set's rules come from.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Origin {
    #[default]
    Store,
    Code,
    /// A file or a config centre, by its name.
    Source(String),
}

impl Origin {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Store => "store",
            Self::Code => "code",
            Self::Source(name) => name,
        }
    }

    /// Where such rules are edited, unless it is by a push.
    pub(super) fn edit_at(&self) -> Option<&str> {
        match self {
            Self::Store => None,
            Self::Code => Some("the application's code"),
            Self::Source(name) => Some(name),
        }
    }
}

pub(super) struct LastGoodRules {
    pub(super) rules: Arc<Rules>,
    pub(super) digest: String,
    pub(super) loaded_at: Timestamp,
}

#[derive(Default)]
pub(super) struct LocalSet {
    pub(super) origin: Origin,
    pub(super) good: Option<LastGoodRules>,
    /// Newer rules that are not in force, because they have just come or clash with another set's.
    waiting: Option<Arc<Rules>>,
    pub(super) error: Option<String>,
    pub(super) has_heard_source: bool,
    pub(super) is_unreachable: bool,
    /// The digest of the last own rules that were also the fleet's.
    pub(super) held: Option<String>,
    /// When other servers' rules last outvoted these.
    pub(super) outvoted_at: Option<Instant>,
}

impl LocalSet {
    /// Of the latest valid rules, in force or not.
    pub(super) fn text(&self) -> Option<&str> {
        self.waiting
            .as_ref()
            .or(self.good.as_ref().map(|good| &good.rules))
            .map(|rules| rules.text())
    }

    pub(super) fn reject(&mut self, error: String) {
        if self.error.as_ref() != Some(&error) {
            let outcome = if self.good.is_some() {
                "the last good rules stay"
            } else {
                "there are no rules yet"
            };
            tracing::error!("cannot take the rules, so {outcome}: {error}");
            self.error = Some(error);
        }
    }
}

/// Rules as somebody has written them, without their secret values. All new rules come in by this way.
pub(crate) fn fit_to_store(
    rules: Arc<Rules>,
    secret: &FleetSecret,
) -> Result<Arc<Rules>, RulesError> {
    let concealed = rules.concealed(secret)?;
    let mut rules = concealed.unwrap_or_else(|| Arc::unwrap_or_clone(rules));
    rules.attach(&Tables::new(*secret));
    rules.check_concealed().map(|()| rules.into())
}

pub(super) struct Sets {
    host: Arc<dyn Host>,
    tables: Tables,
    /// The default set is always among them.
    sets: BTreeMap<String, LocalSet>,
    /// Whether any has been offered rules since they were last installed.
    has_news: bool,
    /// What the host has been told.
    awaiting: Option<OnFailure>,
    /// Why a concealed value in the rules in force fits nothing.
    pub(super) dead_condition: Option<String>,
}

impl Sets {
    pub(super) fn new(host: &Arc<dyn Host>, tables: &Tables) -> Self {
        let all = [(DEFAULT_SET.to_owned(), LocalSet::default())].into();
        let mut sets = Self {
            host: Arc::clone(host),
            tables: tables.clone(),
            sets: all,
            has_news: false,
            awaiting: None,
            dead_condition: None,
        };
        sets.enforce(Rules::default());
        sets
    }

    /// In the order of their rules: the default set, and then the others by name.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &LocalSet)> {
        let others = self.sets.iter().filter(|(name, _)| *name != DEFAULT_SET);
        let all = self.sets.get_key_value(DEFAULT_SET).into_iter().chain(others);
        all.map(|(name, set)| (name.as_str(), set))
    }

    pub(super) fn get(&self, name: &str) -> Option<&LocalSet> {
        self.sets.get(name)
    }

    pub(super) fn entry(&mut self, name: &str) -> &mut LocalSet {
        self.sets.entry(name.to_owned()).or_default()
    }

    pub(super) fn origin(&self, name: &str) -> &Origin {
        self.sets.get(name).map_or(&Origin::Store, |set| &set.origin)
    }

    /// Whether no set has been given rules.
    pub(super) fn is_empty(&self) -> bool {
        self.sets.values().all(|set| set.good.is_none())
    }

    /// Gives a set the rules that [`install`](Self::install) is to put in force.
    pub(super) fn offer(&mut self, name: &str, rules: Arc<Rules>) {
        let set = self.entry(name);
        let is_in_force = set.good.as_ref().is_some_and(|good| good.rules.text() == rules.text());
        (set.waiting, set.error) = ((!is_in_force).then_some(rules), None);
        self.has_news = true;
    }

    /// As [`offer`](Self::offer), for rules in code.
    pub(super) fn offer_written(&mut self, name: &str, rules: Arc<Rules>) {
        match fit_to_store(rules, self.tables.secret()) {
            Ok(rules) => self.offer(name, rules),
            Err(error) => self.entry(name).reject(error.to_string()),
        }
    }

    /// Offers the fleet's version to each set that has no source here.
    pub(super) fn follow(&mut self, control: &Control) {
        for (name, fleet) in &control.sets {
            let (set, text) = (self.entry(name), fleet.history.text().unwrap_or_default());
            if set.origin != Origin::Store || set.waiting.is_some() && set.text() == Some(text) {
                continue;
            } else if set.text() == Some(text) {
                set.error = None;
                continue;
            }
            match Rules::parse(text) {
                Ok(rules) => self.offer(name, rules.into()),
                Err(error) => set.reject(format!(
                    "the store's version {} of the set {name:?}: {error}",
                    fleet.history.version()
                )),
            }
        }
    }

    /// Notes which of the node's own rules are the fleet's now.
    pub(super) fn note_held(&mut self, control: &Control) {
        for (name, set) in self.sets.iter_mut().filter(|(_, set)| set.origin != Origin::Store) {
            let published = control.sets.get(name).filter(|fleet| fleet.publisher.is_some());
            if let Some((fleet, good)) = published.zip(set.good.as_ref())
                && fleet.digest == good.digest
            {
                set.held = Some(good.digest.clone());
            }
        }
    }

    /// Puts in force the offered rules that clash with no other set's. Says whether any were.
    pub(super) fn install(&mut self) -> bool {
        if !std::mem::take(&mut self.has_news) {
            return false;
        }
        let waiting =
            |(name, set): (&String, &LocalSet)| Some((name.clone(), set.waiting.clone()?));
        let mut waiting: Vec<_> = self.sets.iter().filter_map(waiting).collect();
        // All at once, since a rule may be moving from one set to another.
        if waiting.len() > 1 && self.take(&waiting).is_ok() {
            return true;
        }
        waiting.sort_by_key(|(name, _)| self.origin(name) == &Origin::Store);
        let mut is_changed = false;
        for one in waiting.chunks(1) {
            match self.take(one) {
                Ok(()) => is_changed = true,
                Err(error) => self.entry(&one[0].0).reject(error.to_string()),
            }
        }
        // What has just come into force may have made way for a set that was refused before it.
        self.has_news = is_changed;
        is_changed
    }

    fn take(&mut self, new: &[(String, Arc<Rules>)]) -> Result<(), RulesError> {
        let changes: Vec<_> = new.iter().map(|(name, rules)| (name.as_str(), rules)).collect();
        self.enforce(self.combined(&changes)?);
        for (name, rules) in new {
            let (rules, loaded_at) = (Arc::clone(rules), self.host.now());
            let set = self.entry(name);
            set.good = Some(LastGoodRules { digest: digest(rules.text()), rules, loaded_at });
            (set.waiting, set.error) = (None, None);
        }
        Ok(())
    }

    /// All sets as one, with these in place of their last good rules.
    pub(super) fn combined(&self, changes: &[(&str, &Arc<Rules>)]) -> Result<Rules, RulesError> {
        let good = self.iter().filter_map(|(name, set)| Some((name, &set.good.as_ref()?.rules)));
        let ordered = good
            .chain(changes.iter().copied())
            .map(|(name, rules)| ((name != DEFAULT_SET, name), rules));
        let all: BTreeMap<_, _> = ordered.collect();
        Rules::combine(all.into_iter().map(|((_, name), rules)| (name, &**rules)))
    }

    fn enforce(&mut self, mut rules: Rules) {
        rules.attach(&self.tables);
        self.dead_condition = rules.check_concealed().err().map(|error| error.cause);
        self.dead_condition.iter().for_each(|cause| tracing::error!("{cause}"));
        self.host.set_rules(rules.into());
    }

    pub(super) fn report_awaiting(&mut self, meanwhile: Option<OnFailure>) {
        if std::mem::replace(&mut self.awaiting, meanwhile) != meanwhile {
            self.host.set_awaiting_rules(meanwhile);
        }
    }

    /// Refuses to start with own sets that clash, unless there are last good rules to go on with.
    pub(super) fn check_start(&self) -> Result<(), Error> {
        let is_stuck = |set: &&LocalSet| set.origin != Origin::Store && set.good.is_none();
        let error = self.sets.values().filter(is_stuck).find_map(|set| set.error.clone());
        error.map_or(Ok(()), |error| Err(Error::Source(error)))
    }

    /// Each set's source and text.
    pub(super) fn last_good(&self) -> BTreeMap<String, (String, String)> {
        let saved = |(name, set): (&str, &LocalSet)| {
            let text = set.good.as_ref()?.rules.text().to_owned();
            Some((name.to_owned(), (set.origin.name().to_owned(), text)))
        };
        self.iter().filter_map(saved).collect()
    }
}
