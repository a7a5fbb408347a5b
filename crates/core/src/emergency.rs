//! The operator's switch.

use serde::{Deserialize, Serialize};

/// The position of the emergency switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Emergency {
    /// The rules apply.
    #[default]
    Off,
    /// Every request is admitted, and counts towards no limit.
    AllowAll,
    /// Every request is denied.
    DenyAll,
    /// The rules apply, but all of them admit while the store is unreachable.
    FailOpen,
    /// The rules apply, but all of them deny while the store is unreachable.
    FailClosed,
}
