//! Which alerts are on, and where their thresholds lie.

use std::time::Duration;

use serde::{Serialize, Serializer};
use sluicegate_core::rules::parse_duration;

use crate::error::Error;

/// What an alert is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Emergency,
    Degraded,
    StoreFull,
    StoreDataLost,
    RulesRejected,
    CredentialsRejected,
    DataDir,
    MemoryFull,
    NodeLost,
    RulesMismatch,
    RulesSource,
    BreakerOpen,
    StoreLatency,
    ServerLatency,
    Denied,
    RuleUse,
    KeyUse,
    /// A rule's `notify_at`. The rule sets it, so it is not among [`ALL`](Self::ALL).
    Usage,
}

impl Kind {
    pub(crate) const ALL: [Self; 17] = [
        Self::Emergency,
        Self::Degraded,
        Self::StoreFull,
        Self::StoreDataLost,
        Self::RulesRejected,
        Self::CredentialsRejected,
        Self::DataDir,
        Self::MemoryFull,
        Self::NodeLost,
        Self::RulesMismatch,
        Self::RulesSource,
        Self::BreakerOpen,
        Self::StoreLatency,
        Self::ServerLatency,
        Self::Denied,
        Self::RuleUse,
        Self::KeyUse,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Emergency => "emergency",
            Self::Degraded => "degraded",
            Self::StoreFull => "store-full",
            Self::StoreDataLost => "store-data-lost",
            Self::RulesRejected => "rules-rejected",
            Self::CredentialsRejected => "credentials-rejected",
            Self::DataDir => "data-dir",
            Self::MemoryFull => "memory-full",
            Self::NodeLost => "node-lost",
            Self::RulesMismatch => "rules-mismatch",
            Self::RulesSource => "rules-source",
            Self::BreakerOpen => "breaker-open",
            Self::StoreLatency => "store-latency",
            Self::ServerLatency => "server-latency",
            Self::Denied => "denied",
            Self::RuleUse => "rule-use",
            Self::KeyUse => "key-use",
            Self::Usage => "usage",
        }
    }

    /// A share, or seconds; `None` for an alert on a state, which is either so or not.
    fn default_threshold(self) -> Option<f64> {
        match self {
            Self::StoreLatency | Self::ServerLatency => Some(0.1),
            Self::Denied => Some(0.05),
            Self::RuleUse => Some(0.8),
            Self::KeyUse => Some(0.9),
            _ => None,
        }
    }

    fn is_measured(self) -> bool {
        self.default_threshold().is_some()
    }

    /// Whether it must hold for `fire-after`. Any change of rules is a mismatch for a moment.
    pub(super) fn is_delayed(self) -> bool {
        self.is_measured() || self == Self::RulesMismatch
    }

    /// Whether the rules are not being enforced as written.
    pub(super) fn is_critical(self) -> bool {
        self <= Self::MemoryFull
    }

    /// Whether every server on the store sees it alike, so that one of them should tell the webhook.
    pub(crate) fn is_fleet_wide(self) -> bool {
        matches!(
            self,
            Self::Emergency
                | Self::NodeLost
                | Self::BreakerOpen
                | Self::RulesMismatch
                | Self::Denied
                | Self::RuleUse
                | Self::KeyUse
        )
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The settings of alerts. By default all are on.
///
/// ```
/// let mut alerts = sluicegate_server::observe::AlertSettings::default();
/// alerts.set("rule-use=90%")?;
/// alerts.set("key-use=off")?;
/// # Ok::<(), sluicegate_server::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct AlertSettings {
    /// For each kind; `None` if it is off. A state reads 1 while it is so.
    thresholds: [Option<f64>; Kind::ALL.len()],
    pub(super) fire_after: Duration,
    pub(super) resolve_after: Duration,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self {
            thresholds: Kind::ALL.map(|kind| Some(kind.default_threshold().unwrap_or(1.0))),
            fire_after: Duration::from_secs(5),
            resolve_after: Duration::from_secs(15),
        }
    }
}

impl AlertSettings {
    /// Takes one `NAME=VALUE`: an alert's name with `on`, `off` or its threshold; `all` with `on` or
    /// `off`; `latency` for both latency alerts; or `fire-after` or `resolve-after` with a duration.
    pub fn set(&mut self, setting: &str) -> Result<(), Error> {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        self.apply(name.trim(), value.trim())
            .map_err(|cause| Error::Setting(format!("--alert {setting:?}: {cause}")))
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<(), String> {
        let kinds: Vec<Kind> = match name {
            "fire-after" => return duration(value).map(|time| self.fire_after = time),
            "resolve-after" => return duration(value).map(|time| self.resolve_after = time),
            "all" => Kind::ALL.into(),
            "latency" => vec![Kind::StoreLatency, Kind::ServerLatency],
            _ => Kind::ALL.into_iter().filter(|kind| kind.name() == name).collect(),
        };
        if kinds.is_empty() {
            let names = Kind::ALL.map(Kind::name).join(", ");
            return Err(format!(
                "expected one of {names}, latency, all, fire-after, resolve-after"
            ));
        }
        for kind in kinds {
            self.thresholds[kind as usize] = match (value, kind) {
                ("off", _) => None,
                ("on", _) => Self::default().threshold(kind),
                (_, Kind::StoreLatency | Kind::ServerLatency) => {
                    Some(duration(value)?.as_secs_f64())
                }
                _ if kind.is_measured() => Some(share(value)?),
                _ => return Err("expected on or off".into()),
            };
        }
        Ok(())
    }

    pub(super) fn threshold(&self, kind: Kind) -> Option<f64> {
        self.thresholds[kind as usize]
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map(Duration::from)
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|percent| *percent > 0.0 && percent.is_finite())
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "expected on, off or a percentage above zero, such as 90%".into())
}
