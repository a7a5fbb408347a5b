//! The control document: the rule sets, the switch and the latest resets of all nodes on a store.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicegate_core::rules::Rules;
use sluicegate_core::{Digest, Emergency, Micros, Timestamp};

use crate::history::{self, History};
use crate::report::LiveError;

pub(crate) const FORMAT: u32 = 2;
/// Every node fetches all sets with each change.
const SETS_MAX: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Control {
    /// When the document was begun from nothing, which tells one that lives on from a new one.
    pub(crate) begun_at: Option<Timestamp>,
    /// Keys the hashes that a fleet with no secret shows. Its first node draws it at random.
    pub(crate) hash_key: Option<Digest>,
    pub(crate) sets: BTreeMap<String, FleetSet>,
    pub(crate) switch: Switch,
    /// The latest few, the oldest first.
    pub(crate) resets: Vec<Reset>,
}

/// The version of a rule set that nodes without a source for it follow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FleetSet {
    pub(crate) history: History,
    /// Of the latest version.
    pub(crate) digest: String,
    /// Where the latest version is edited, if it is a server's own rules and not a push.
    pub(crate) publisher: Option<String>,
    /// Whether an operator chose the publisher, so that it holds against a majority.
    pub(crate) is_pinned: bool,
    /// The digest of the published version that pushes have replaced, and when the first did.
    pub(crate) displaced: Option<(String, Timestamp)>,
    /// The digest of the published version that was replaced while all its servers were away, and when.
    pub(crate) unseated: Option<(String, Timestamp)>,
    pub(crate) begun_at: Timestamp,
    /// When an operator last pushed or handed over; the epoch if none has.
    pub(crate) chosen_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Switch {
    pub(crate) mode: Emergency,
    pub(crate) until: Option<Timestamp>,
    /// Of two settings the later wins. It is after any setting that the setter knew of.
    pub(crate) set_at: Timestamp,
}

/// Tells each node, once, to forget what it holds of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reset {
    pub(crate) id: u64,
    pub(crate) rule: String,
    pub(crate) key: Digest,
    pub(crate) at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope<T> {
    pub(crate) format: u32,
    pub(crate) control: T,
}

impl Control {
    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(&Envelope { format: FORMAT, control: self })
            .expect("every key is a string")
    }

    /// Makes `rules` the latest version of a set, unless they are that already.
    pub(crate) fn add_version(
        &mut self,
        name: &str,
        text: &str,
        now: Timestamp,
        by: &str,
        note: &str,
    ) -> &mut FleetSet {
        let begin = || FleetSet { begun_at: now, ..FleetSet::default() };
        let set = self.sets.entry(name.to_owned()).or_insert_with(begin);
        set.history.add(text, now, by, note);
        (set.digest, set.unseated) = (history::digest(text), None);
        set
    }

    /// Refuses sets that cannot all be in force together.
    pub(crate) fn check_sets(&self) -> Result<(), LiveError> {
        if self.sets.len() > SETS_MAX {
            return Err(LiveError::BadRequest(format!("there are at most {SETS_MAX} rule sets")));
        } else if self.sets.len() < 2 {
            return Ok(());
        }
        // A set that only a later release can read is in force on no node of this one.
        let parse = |set: &FleetSet| Rules::parse(set.history.text()?).ok();
        let sets: Vec<_> =
            self.sets.iter().filter_map(|(name, set)| Some((name.as_str(), parse(set)?))).collect();
        Rules::combine(sets.iter().map(|(name, rules)| (*name, rules)))?;
        Ok(())
    }

    /// Takes from another copy the sets that are newer there, and the hash key if it is older.
    pub(crate) fn take_from(&mut self, other: &Self) {
        if self.hash_key.is_none() || other.begun_at.is_some() && other.begun_at < self.begun_at {
            self.hash_key = other.hash_key.or(self.hash_key);
        }
        self.begun_at = self.begun_at.into_iter().chain(other.begun_at).min();
        for (name, set) in &other.sets {
            if self.sets.get(name).is_none_or(|own| own.rank() < set.rank()) {
                self.sets.insert(name.clone(), set.clone());
            }
        }
    }
}

impl FleetSet {
    /// Marks the latest version as an operator's choice.
    pub(crate) fn choose(&mut self, now: Timestamp) {
        self.chosen_at = now.max(self.chosen_at + Micros(1));
    }

    /// Orders copies of one set. What a newcomer began on an emptied Redis outranks nothing.
    fn rank(&self) -> impl Ord {
        (self.chosen_at, Reverse(self.begun_at), self.history.version())
    }
}
