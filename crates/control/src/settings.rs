//! What a limiter's builder says about live rules.

use std::path::PathBuf;

use sluicegate_core::FleetSecret;
use sluicegate_core::rules::Rules;

use crate::source::RuleSource;

/// The rule set that is meant where none is named.
pub const DEFAULT_SET: &str = "default";

const NAME_BYTES_MAX: usize = 64;

/// What a limiter's builder says about live rules.
#[derive(Default)]
pub struct Settings {
    /// The rules that the default set starts with.
    pub rules: Option<Rules>,
    /// The file or config centre that the default set follows.
    pub source: Option<RuleSource>,
    /// More sets with a source of their own, by name.
    pub sets: Vec<(String, RuleSource)>,
    /// Whether the node is one of the servers that give their rules to the other nodes on a Redis.
    pub shares_rules: bool,
    /// Where the node's copy of the fleet's state and the audit log are kept.
    pub data_dir: Option<PathBuf>,
    /// What keys the digests of keys.
    pub fleet_secret: FleetSecret,
}

pub(crate) fn check_set_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
    if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(format!("a rule set's name is 1 to {NAME_BYTES_MAX} letters, digits, `.`, `_` or `-`"))
}
