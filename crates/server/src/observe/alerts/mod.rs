//! Alerts that fire and resolve without flapping.
//!
//! A measure fires once it has been at its threshold for `fire-after`, and a state at once. Either
//! resolves after `resolve-after` spent below nine tenths of the threshold. An alert that comes back
//! within ten minutes needs twice as long a quiet to resolve each time, so that a load which comes in
//! waves ends up as one alert.

mod readings;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;
use sluicegate::{Micros, Timestamp, UsageNotice};

pub(super) use self::readings::{Reading, credentials, read};
pub use self::settings::AlertSettings;
pub(super) use self::settings::Kind;

/// The share of its threshold that a reading must fall below to count as quiet.
const QUIET_BELOW: f64 = 0.9;
/// An alert that fires again within this time of resolving has relapsed.
const RELAPSE_WITHIN: Micros = Micros::from_secs(600);
/// The most times that relapses double the quiet that is needed.
const DOUBLINGS_MAX: u32 = 6;
/// Someone who has just mended a file or a server should not have to wait for `resolve-after`.
const MENDED_QUIET: Micros = Micros::from_secs(2);
/// The resolved alerts that are kept for the dashboard.
const RESOLVED_MAX: usize = 50;

/// An alert, firing or resolved.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Alert {
    pub(super) alert: Kind,
    pub(super) status: Status,
    severity: &'static str,
    rule: Option<String>,
    key: Option<String>,
    /// The latest reading at or above the threshold.
    value: f64,
    /// The highest.
    peak: f64,
    threshold: f64,
    /// In words: the latest reading, or once it is resolved, the highest.
    pub(super) message: String,
    since: jiff::Timestamp,
    until: Option<jiff::Timestamp>,
    #[serde(flatten)]
    usage: Option<Usage>,
}

/// What a usage notice says beyond an alert.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Usage {
    attributes: BTreeMap<String, String>,
    period: String,
    used: u64,
    limit: u64,
}

impl Alert {
    /// The event of a key that has reached one of its rule's `notify_at`.
    pub(super) fn notice(notice: UsageNotice, now: Timestamp) -> Self {
        let UsageNotice { rule, attributes, period, percent, used, limit, .. } = notice;
        let values = attributes.values().map(String::as_str).collect::<Vec<_>>();
        let key = if values.is_empty() { "(all)".into() } else { values.join(", ") };
        let value = used as f64 / limit.max(1) as f64;
        Self {
            alert: Kind::Usage,
            status: Status::Notice,
            severity: "info",
            message: format!(
                "Key {key:?} has reached {percent}% of its limit under rule {rule:?} in {period}: {used} of {limit}"
            ),
            rule: Some(rule),
            key: Some(key),
            value,
            peak: value,
            threshold: percent / 100.0,
            since: now.into(),
            until: None,
            usage: Some(Usage { attributes, period, used, limit }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Status {
    Firing,
    Resolved,
    /// An event, which never resolves.
    Notice,
}

/// What is known of one kind of alert under one rule, and for `key-use` of one key.
#[derive(Default)]
struct AlertState {
    /// Since when every reading has been at the threshold.
    over_since: Option<Timestamp>,
    /// When a reading was last not quiet.
    loud_at: Timestamp,
    /// The highest of the readings that led to it or came while it fired, and its message.
    peak: Option<(f64, String)>,
    firing: Option<Alert>,
    resolved_at: Option<Timestamp>,
    relapses: u32,
}

/// An alert's kind, rule and key.
type AlertId = (Kind, Option<String>, Option<String>);

/// All alerts. There is at most one of each kind for each rule, but each of a rule's fullest keys has its own.
pub(super) struct Alerts {
    settings: AlertSettings,
    states: BTreeMap<AlertId, AlertState>,
    /// The newest first.
    resolved: VecDeque<Alert>,
}

impl Alerts {
    pub(super) fn new(settings: AlertSettings) -> Self {
        Self { settings, states: BTreeMap::new(), resolved: VecDeque::new() }
    }

    /// The gravest first.
    pub(super) fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.states.values().filter_map(|state| state.firing.as_ref())
    }

    pub(super) fn resolved(&self) -> &VecDeque<Alert> {
        &self.resolved
    }

    /// Takes the readings of one moment, and returns the alerts that fire or resolve with them.
    pub(super) fn update(&mut self, readings: Vec<Reading>, now: Timestamp) -> Vec<Alert> {
        let mut loud = BTreeMap::new();
        for reading in readings {
            if let Some(threshold) = self.settings.threshold(reading.kind)
                && reading.value >= threshold * QUIET_BELOW
            {
                let key = reading.key.clone().filter(|_| reading.kind == Kind::KeyUse);
                let id = (reading.kind, reading.rule.clone(), key);
                self.states.entry(id.clone()).or_default().loud_at = now;
                loud.insert(id, (reading, threshold));
            }
        }
        let mut changes = Vec::new();
        self.states.retain(|id, state| {
            // Shares are single precision, in which 9 of 10 falls a hair short of 90%.
            let over =
                loud.remove(id).filter(|(it, threshold)| it.value >= threshold * (1.0 - 1e-6));
            state.over_since = over.as_ref().map(|_| state.over_since.unwrap_or(now));
            state.resolved_at = state.resolved_at.filter(|&at| now.since(at) < RELAPSE_WITHIN);
            changes.extend(match over {
                Some((reading, threshold)) => state.raise(reading, threshold, &self.settings, now),
                None => state.resolve(id.0, &self.settings, now),
            });
            if state.firing.is_none() && state.over_since.is_none() {
                state.peak = None;
            }
            state.firing.is_some() || state.over_since.is_some() || state.resolved_at.is_some()
        });
        for alert in changes.iter().filter(|alert| alert.status == Status::Resolved) {
            self.resolved.push_front(alert.clone());
        }
        self.resolved.truncate(RESOLVED_MAX);
        changes
    }
}

impl AlertState {
    /// Takes a reading at the threshold. Returns the alert if this is news.
    fn raise(
        &mut self,
        Reading { kind, rule, key, value, message }: Reading,
        threshold: f64,
        settings: &AlertSettings,
        now: Timestamp,
    ) -> Option<Alert> {
        let higher = self.peak.take().filter(|(peak, _)| *peak > value);
        let peak = self.peak.insert(higher.unwrap_or_else(|| (value, message.clone()))).0;
        let is_news = match &self.firing {
            Some(firing) => {
                matches!(kind, Kind::Emergency | Kind::NodeLost) && firing.message != message
            }
            None if kind.is_delayed()
                && now.since(self.over_since?) < settings.fire_after.into() =>
            {
                return None;
            }
            None => {
                self.relapses = self.resolved_at.take().map_or(0, |_| self.relapses + 1);
                true
            }
        };
        self.firing = Some(Alert {
            alert: kind,
            status: Status::Firing,
            severity: if kind.is_critical() { "critical" } else { "warning" },
            rule,
            key,
            value,
            peak,
            threshold,
            message,
            since: self.firing.as_ref().map_or(now.into(), |firing| firing.since),
            until: None,
            usage: None,
        });
        self.firing.clone().filter(|_| is_news)
    }

    /// Returns the alert if it has now been quiet for long enough.
    fn resolve(&mut self, kind: Kind, settings: &AlertSettings, now: Timestamp) -> Option<Alert> {
        let quiet = match kind {
            Kind::Emergency => Micros::ZERO,
            Kind::RulesRejected | Kind::CredentialsRejected | Kind::NodeLost => MENDED_QUIET,
            _ => settings.resolve_after.into(),
        };
        let quiet = Micros(quiet.0.saturating_mul(1 << self.relapses.min(DOUBLINGS_MAX)));
        let alert =
            self.firing.take_if(|_| now > self.loud_at && now.since(self.loud_at) >= quiet)?;
        self.resolved_at = Some(now);
        let (_, message) = self.peak.take()?;
        Some(Alert { status: Status::Resolved, message, until: Some(now.into()), ..alert })
    }
}
