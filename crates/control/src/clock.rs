//! The time that the whole fleet goes by, whatever this node's clock says.
//!
//! The ends of the switch and of temporary limits are stored in the store's time. A node moves them
//! by its own clock's skew before its checks see them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluicegate_core::{Micros, Timestamp};

use crate::host::Host;

/// A difference below this is the network's delay, and no skew.
const SKEW_MIN: Micros = Micros::from_millis(500);
/// A store's clock that jumps further than this has been set.
const STEP_MIN: Micros = Micros::from_secs(2);
/// A step is followed once it has lasted this long, so that a glitch ends no ban.
const STEP_WAIT: Duration = Duration::from_secs(10);

/// How far this node's clock is ahead of the fleet's, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Skew(i64);

impl Skew {
    pub(crate) fn to_local(self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_add_signed(self.0))
    }

    pub(crate) fn to_fleet(self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_add_signed(-self.0))
    }
}

pub(crate) struct FleetClock {
    host: Arc<dyn Host>,
    is_shared: bool,
    store: Mutex<StoreTime>,
    skew: Mutex<Skew>,
}

/// A store's clock, carried on between its answers by the monotonic one.
#[derive(Default)]
struct StoreTime {
    heard: Option<(Timestamp, Instant)>,
    stepped_at: Option<Instant>,
}

impl StoreTime {
    fn at(&self, now: Instant) -> Option<Timestamp> {
        self.heard.map(|(time, at)| time + now.saturating_duration_since(at).into())
    }

    fn hear(&mut self, time: Timestamp, now: Instant) {
        let is_step = self.at(now).is_some_and(|own| own.0.abs_diff(time.0) > STEP_MIN.0);
        if !is_step || now - *self.stepped_at.get_or_insert(now) >= STEP_WAIT {
            *self = Self { heard: Some((time, now)), stepped_at: None };
        }
    }
}

impl FleetClock {
    pub(crate) fn new(host: &Arc<dyn Host>) -> Self {
        let is_shared = host.store().is_some();
        Self { host: Arc::clone(host), is_shared, store: Mutex::default(), skew: Mutex::default() }
    }

    /// Takes the time in a store's answer to a call that was made at `asked_at`.
    pub(crate) fn hear(&self, time: Timestamp, asked_at: Instant) {
        let mut store = self.store.lock();
        if self.is_shared && (store.heard.is_none() || asked_at.elapsed() < SKEW_MIN.into()) {
            store.hear(time, Instant::now());
        }
    }

    /// The store's time, or this node's until the store has told it.
    pub(crate) fn now(&self) -> Timestamp {
        self.store.lock().at(Instant::now()).unwrap_or_else(|| self.host.now())
    }

    /// Whether [`now`](Self::now) is the store's time.
    pub(crate) fn is_known(&self) -> bool {
        !self.is_shared || self.store.lock().heard.is_some()
    }

    /// It changes only in steps, since each change rewrites every temporary limit.
    pub(crate) fn skew(&self) -> Skew {
        let mut skew = self.skew.lock();
        if let Some(store) = self.store.lock().at(Instant::now()) {
            let measured = self.host.now().0.wrapping_sub(store.0).cast_signed();
            if measured.abs_diff(skew.0) > SKEW_MIN.0 {
                *skew = Skew(if measured.unsigned_abs() < SKEW_MIN.0 / 2 { 0 } else { measured });
            }
        }
        *skew
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_stores_clock_is_followed_only_if_it_stays() {
        let (start, mut store) = (Instant::now(), StoreTime::default());
        // The second, the store's time, and the fleet's.
        for (second, told, expected) in
            [(0, 100, 100), (1, 900, 101), (2, 102, 102), (3, 3, 103), (12, 12, 112), (13, 13, 13)]
        {
            let now = start + Duration::from_secs(second);
            store.hear(Timestamp::EPOCH + Micros::from_secs(told), now);
            assert_eq!(store.at(now), Some(Timestamp::EPOCH + Micros::from_secs(expected)));
        }
    }
}
