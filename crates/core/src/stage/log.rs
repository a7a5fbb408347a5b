//! What the protections changed, and why.

use std::collections::VecDeque;
use std::fmt::Display;

use crate::Key;
use crate::rules::Rules;
use parking_lot::Mutex;
use serde::Serialize;

use crate::{RuleName, Timestamp};

/// The changes kept for each rule.
const CHANGES_MAX: usize = 256;
/// The changes of one rule that reach the `info` level in a second; any more are at `debug`.
const LOUD_CHANGES_MAX: usize = 10;
/// A limit has to move by this share of itself to be worth `info` again.
const LOUD_MOVE_MIN: f64 = 0.1;

/// Something that a protection did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// When, on the limiter's clock.
    pub at: Timestamp,
    /// The rule.
    pub rule: RuleName,
    /// The key as text, unless the change is to the whole rule.
    pub key: Option<String>,
    /// What changed.
    #[serde(flatten)]
    pub event: Event,
    /// Why, in plain words.
    pub reason: String,
}

/// What a [`Change`] changed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// An adaptive limit moved.
    LimitMoved {
        /// Tokens a second before.
        from: f64,
        /// Tokens a second now.
        to: f64,
    },
    /// A breaker opened.
    BreakerOpened,
    /// A breaker closed.
    BreakerClosed,
    /// A key was tightened, or in shadow mode would have been.
    KeyTightened,
    /// A tightened key was released.
    KeyReleased,
    /// A bucket began to shed requests by priority and fair share, or in shadow mode would have.
    SheddingStarted,
    /// It stopped.
    SheddingEnded,
}

impl Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::LimitMoved { from, to } => {
                let decimals = if from.min(to) < 200.0 { 2 } else { 0 };
                write!(f, "limit moved from {from:.decimals$}/s to {to:.decimals$}/s")
            }
            Self::BreakerOpened => f.write_str("breaker opened"),
            Self::BreakerClosed => f.write_str("breaker closed"),
            Self::KeyTightened => f.write_str("key tightened"),
            Self::KeyReleased => f.write_str("key released"),
            Self::SheddingStarted => f.write_str("shedding started"),
            Self::SheddingEnded => f.write_str("shedding ended"),
        }
    }
}

/// One rule's latest changes.
pub(super) struct Log {
    pub(super) rule: RuleName,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    changes: VecDeque<(Change, Key<'static>)>,
    /// The limit that was last worth `info`.
    loud_limit: Option<f64>,
}

impl Log {
    pub(super) fn new(rule: RuleName) -> Self {
        Self { rule, kept: Mutex::default() }
    }

    #[cold]
    pub(super) fn record(&self, key: &Key<'_>, event: Event, reason: impl Display, at: Timestamp) {
        let rule = self.rule;
        let change = Change { at, rule, key: None, event, reason: reason.to_string() };
        // A key may be a secret, such as an API key, so it stays out of the log.
        if self.kept.lock().push(change, key.clone().into_owned()) {
            tracing::info!(%rule, "{event}: {reason}");
        } else {
            tracing::debug!(%rule, "{event}: {reason}");
        }
    }

    pub(super) fn changes(&self, rules: &Rules) -> Vec<Change> {
        let shown = |(change, key): &(Change, Key<'_>)| {
            let key = (*key != Key::SHARED).then(|| rules.show_key_of(self.rule.as_str(), key));
            Change { key, ..change.clone() }
        };
        self.kept.lock().changes.iter().map(shown).collect()
    }
}

impl Kept {
    /// Keeps the change, and says whether it is worth `info`.
    fn push(&mut self, change: Change, key: Key<'static>) -> bool {
        let is_loud = if let Event::LimitMoved { from, to } = change.event {
            let loud_limit = self.loud_limit.get_or_insert(from);
            let is_far = (to / *loud_limit - 1.0).abs() >= LOUD_MOVE_MIN;
            *loud_limit = if is_far { to } else { *loud_limit };
            is_far
        } else {
            let earlier = self.changes.iter().nth_back(LOUD_CHANGES_MAX - 1);
            earlier.is_none_or(|(earlier, _)| change.at.since(earlier.at) >= crate::Micros::SECOND)
        };
        if self.changes.len() == CHANGES_MAX {
            self.changes.pop_front();
        }
        self.changes.push_back((change, key));
        is_loud
    }
}
