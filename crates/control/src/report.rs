//! What [`Live`](crate::Live) answers.

use std::fmt;

use serde::{Deserialize, Serialize};
use sluicegate_core::Emergency;
use sluicegate_core::rules::RulesError;

use crate::keys::{KeyError, TemporaryLimit};

/// Where a node's rules come from, which are in force, and what has gone wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// The default set's [source](SetStatus::source).
    pub source: String,
    /// Whether rules and tables are loaded, or known to be none, and the store has answered or timed out.
    pub ready: bool,
    /// The default set's [version](SetStatus::version).
    pub version: u64,
    /// The default set's [digest](SetStatus::digest).
    pub digest: String,
    /// How many rules are in force, in all sets.
    pub rules: usize,
    /// When this node took the default set's rules.
    pub loaded_at: Option<jiff::Timestamp>,
    /// Why the latest rules of some set, or a table, were not taken. The last good ones are in force.
    pub error: Option<String>,
    /// Whether that error is an outage of a config centre, and not bad rules.
    pub source_unreachable: bool,
    /// Why the data directory could not be written, so that a restart would forget changes.
    pub disk_error: Option<String>,
    /// Where to edit the default set, if a push would be refused.
    pub edit_at: Option<String>,
    /// Every rule set, the default one first.
    pub sets: Vec<SetStatus>,
    /// The sets for which some server has other rules than the fleet follows.
    pub mismatches: Vec<Mismatch>,
    /// The position of the emergency switch.
    pub emergency: Emergency,
    /// When it goes back to off.
    pub emergency_until: Option<jiff::Timestamp>,
    /// The 1,000 temporary limits that end first, with secret values concealed.
    pub temporary_limits: Vec<TemporaryLimit>,
    /// How many keys have a temporary limit.
    pub temporary_limit_count: usize,
    /// The tables that have been loaded or set.
    pub tables: Vec<TableStatus>,
}

/// One rule set on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SetStatus {
    /// The set's name.
    pub name: String,
    /// A file, a config centre's address without secrets, `code` or `store`.
    pub source: String,
    /// The version in force; 0 if there is none, or this node has rules that the store has not.
    pub version: u64,
    /// The start of the rules file's SHA-256, which tells whether two nodes agree.
    pub digest: String,
    /// How many rules it has.
    pub rules: usize,
    /// When this node took them.
    pub loaded_at: Option<jiff::Timestamp>,
    /// Why its latest rules were not taken.
    pub error: Option<String>,
    /// Where to edit it, if a push would be refused.
    pub edit_at: Option<String>,
}

/// Servers whose own rules for a set are not the ones that the fleet follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The set's name.
    pub set: String,
    /// The digest of the fleet's rules, if it has this set.
    pub fleet_digest: Option<String>,
    /// The servers, by name.
    pub nodes: Vec<Dissenter>,
}

/// A server with other rules than the fleet's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dissenter {
    /// Its host and process id.
    pub name: String,
    /// Where its rules come from.
    pub source: String,
    /// Their digest.
    pub digest: String,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED_MAX: usize = 10;
        let fleet = self.fleet_digest.as_deref().unwrap_or("no rules");
        write!(f, "The fleet follows {fleet} for the rule set {:?}", self.set)?;
        for Dissenter { name, source, digest } in self.nodes.iter().take(NAMED_MAX) {
            write!(f, "; {} has {digest} from {source:?}", name.escape_debug())?;
        }
        match self.nodes.len().saturating_sub(NAMED_MAX) {
            0 => Ok(()),
            more => write!(f, "; {more} more differ"),
        }
    }
}

/// One table on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableStatus {
    /// The table's name.
    pub name: String,
    /// The attribute whose values are its keys, if a rule on this node reads it.
    pub by: Option<String>,
    /// How many rows it has.
    pub rows: usize,
}

/// What a change did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The latest version of the rule set.
    pub version: u64,
    /// How the rules file changed, as a unified diff; empty if it did not.
    pub diff: String,
    /// What in the rules is likely a mistake, and where the change has not got to.
    pub warnings: Vec<String>,
    /// The text to push, if a preview had to merge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<String>,
    /// How many rows a table was loaded with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
}

/// One version of a rule set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// Counts from 1.
    pub version: u64,
    /// When it was made.
    pub at: jiff::Timestamp,
    /// Who pushed it, or the source that it was loaded from.
    pub by: String,
    /// The pusher's note, or how it came about, such as `rolled back to version 3`.
    pub note: String,
}

/// One change in the audit trail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When it was made.
    pub at: jiff::Timestamp,
    /// Who made it.
    pub by: String,
    /// The node that it was made on.
    pub node: String,
    /// Its kind, such as `push`, `emergency` or `reset`.
    pub action: String,
    /// What was changed, with secret values concealed.
    pub details: serde_json::Value,
}

/// Why a change was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LiveError {
    /// The rules file is not valid.
    #[error(transparent)]
    Invalid(#[from] RulesError),
    /// An argument is not valid.
    #[error("{0}")]
    BadRequest(String),
    /// There is no such rule, version, row or temporary limit.
    #[error("{0}")]
    NotFound(String),
    /// The rules have another source of truth.
    #[error("the rules come from {edit_at}; edit them there")]
    ReadOnly {
        /// That source.
        edit_at: String,
    },
    /// The rules have changed since the caller looked.
    #[error("the rules are at version {latest}, not {seen}; look at them again first")]
    Conflict {
        /// The version that the caller saw.
        seen: u64,
        /// The store's.
        latest: u64,
    },
    /// Two changes cannot both be kept.
    #[error("a later version has also changed line {line}; edit the latest version")]
    MergeConflict {
        /// The line of the version that both started from, counted from 1.
        line: usize,
    },
    /// The store did not confirm the change, which may or may not have been made.
    #[error("the store did not confirm the change: {0}")]
    Store(String),
}

impl LiveError {
    pub(crate) fn unreachable() -> Self {
        Self::Store("it is unreachable".to_owned())
    }

    pub(crate) fn contended() -> Self {
        Self::Store("other changes kept getting in first".to_owned())
    }
}

impl From<KeyError> for LiveError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::NoRule(rule) => Self::NotFound(format!("no rule is named {rule:?}")),
            KeyError::Attributes(cause) => Self::BadRequest(cause),
        }
    }
}
