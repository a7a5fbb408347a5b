//! When an entry of the journal goes to the store again.

use super::REMEMBERED;
use crate::fleet::health::PROBE_EVERY;
use crate::store::FailureKind;
use crate::{Micros, Timestamp};

/// The longest pause after a refusal. Until then each is as long as all before it together.
const PAUSE_MAX: Micros = Micros::from_secs(10);
/// When an entry that is with the store is due: never, unless it is not answered.
const ON_ITS_WAY: Timestamp = Timestamp(u64::MAX);

#[derive(Clone, Copy, Default)]
pub(super) struct Sending {
    next: Timestamp,
    /// The sends that the store has not refused.
    sends: u32,
    /// Since when a store that is well has refused it.
    refused_since: Option<Timestamp>,
}

impl Sending {
    /// An earlier run may have sent it.
    pub(super) fn restored() -> Self {
        Self { sends: 1, ..Self::default() }
    }

    /// If so, it must not grow under the same marker.
    pub(super) fn may_have_arrived(&self) -> bool {
        self.sends > 0
    }

    pub(super) fn is_refused(&self) -> bool {
        self.refused_since.is_some()
    }

    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.next <= now
    }

    /// Ends its pause.
    pub(super) fn hurry(&mut self) {
        if self.next != ON_ITS_WAY {
            self.next = Timestamp::EPOCH;
        }
    }

    pub(super) fn start(&mut self) {
        (self.next, self.sends) = (ON_ITS_WAY, self.sends.saturating_add(1));
    }

    /// Sets the next send after one that ended in this `failure`, or in none. Says whether there is to be
    /// one: what has been forbidden for an hour will stay so.
    pub(super) fn again(&mut self, failure: Option<FailureKind>, now: Timestamp) -> bool {
        let is_refused = matches!(failure, Some(FailureKind::Forbidden | FailureKind::Full));
        self.sends -= u32::from(is_refused);
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| is_refused);
        let lasted = now.since(self.refused_since.unwrap_or(now));
        self.next = now + lasted.clamp(PROBE_EVERY, PAUSE_MAX);
        failure != Some(FailureKind::Forbidden) || lasted < REMEMBERED
    }
}
