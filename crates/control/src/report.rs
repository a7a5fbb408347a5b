//! What [`Live`](super::Live) answers.

use serde::{Deserialize, Serialize};

use super::TemporaryLimit;
use sluicegate_core::Emergency;
use sluicegate_core::rules::RulesError;

/// Where a node's rules come from, which are in force, and what has gone wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// A file, a config centre's address without secrets, `code` or `store`.
    pub source: String,
    /// Whether rules are loaded, or known to be none, and the store has answered or timed out.
    pub ready: bool,
    /// The version in force; 0 if there is none, or this node has rules that the store has not.
    pub version: u64,
    /// The start of the rules file's SHA-256, which tells whether two nodes agree.
    pub digest: String,
    /// How many rules are in force.
    pub rules: usize,
    /// When this node took them.
    pub loaded_at: Option<jiff::Timestamp>,
    /// Why the latest rules were not taken. The last good ones are still in force.
    pub error: Option<String>,
    /// Why the data directory could not be written, so that a restart would forget changes.
    pub disk_error: Option<String>,
    /// Where to edit the rules, if a push would be refused.
    pub edit_at: Option<String>,
    /// The position of the emergency switch.
    pub emergency: Emergency,
    /// When it goes back to off.
    pub emergency_until: Option<jiff::Timestamp>,
    /// The keys that have their own limit for now.
    pub temporary_limits: Vec<TemporaryLimit>,
}

/// What a change did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The latest version of the rules.
    pub version: u64,
    /// How the rules file changed, as a unified diff; empty if it did not.
    pub diff: String,
    /// Where the change has not got to: the disk, or the other nodes.
    pub warnings: Vec<String>,
}

/// One version of the rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// Counts from 1.
    pub version: u64,
    /// When it was made.
    pub at: jiff::Timestamp,
    /// Who pushed it, or the source that it was loaded from.
    pub by: String,
    /// How it came about, such as `rolled back to version 3`.
    pub note: String,
}

/// Why a change was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LiveError {
    /// The rules file is not valid.
    #[error(transparent)]
    Invalid(#[from] RulesError),
    /// An argument is not valid.
    #[error("{0}")]
    BadRequest(String),
    /// There is no such rule, version or temporary limit.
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
    /// The store did not confirm the change, which may or may not have been made.
    #[error("the store did not confirm the change: {0}")]
    Store(String),
}

impl LiveError {
    pub(super) fn unreachable() -> Self {
        Self::Store("it is unreachable".to_owned())
    }
}
