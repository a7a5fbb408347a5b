//! The circuit breaker of one key.
//!
//! Closed, it counts the calls that ended in the last `window`, and opens when the slow or the failed
//! ones reach their share. After `open_for` it is half open: [`PROBES`] calls may be in flight, as
//! many successes close it, and one bad call opens it again. A probe's slot frees itself after a
//! while, so a probe that never reports cannot wedge it.

use std::fmt;

use serde::Serialize;

use super::Breaker;
use crate::{Micros, Timestamp};

const PROBES: usize = 3;
/// A call leaves the window up to one slice early.
const SLICES: usize = 10;

/// Where a breaker stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Position {
    /// Calls pass.
    Closed,
    /// No call passes.
    Open,
    /// A few probes pass.
    HalfOpen,
}

/// What a breaker says to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It may pass.
    Pass,
    /// It may pass as a probe.
    Probe,
    /// It may not, and a probe may after this long at the latest.
    RetryIn(Micros),
}

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// When it was admitted.
    pub admitted_at: Timestamp,
    /// How long it took.
    pub latency: Micros,
    /// Whether the backend failed it.
    pub failed: bool,
}

/// A breaker's move, which displays as its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// It opened: so many calls of so many failed.
    Failing(u32, u32),
    /// It opened: so many calls of so many were slow.
    Slow(u32, u32),
    /// It opened again.
    BadProbe,
    /// It closed.
    Recovered,
}

impl fmt::Display for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failing(bad, calls) => write!(f, "{bad} of {calls} calls failed"),
            Self::Slow(bad, calls) => write!(f, "{bad} of {calls} calls were slow"),
            Self::BadProbe => f.write_str("a probe failed or was slow"),
            Self::Recovered => write!(f, "{PROBES} probes succeeded"),
        }
    }
}

/// The state of one key's breaker. It starts closed.
#[derive(Clone, Debug, Default)]
pub struct Circuit {
    state: State,
    /// Calls admitted earlier belong to a state that has been left, and say nothing about this one.
    since: Timestamp,
    /// When a call last ended or a probe was last admitted.
    used_at: Timestamp,
    /// By when its last slow or failed call has left the window.
    bad_until: Timestamp,
}

#[derive(Clone, Debug)]
enum State {
    Closed([Counts; SLICES]),
    /// Open until `since`, and half open from then. Each probe in flight has its time of admission.
    Tripped {
        probes: [Option<Timestamp>; PROBES],
        successes: usize,
    },
}

impl Default for State {
    fn default() -> Self {
        Self::Closed(Default::default())
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    calls: u32,
    slow: u32,
    failed: u32,
}

impl Counts {
    fn plus(self, other: &Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            slow: self.slow.saturating_add(other.slow),
            failed: self.failed.saturating_add(other.failed),
        }
    }

    fn verdict(self, breaker: &Breaker) -> Option<Transition> {
        let reaches = |bad: u32, share| bad > 0 && f64::from(bad) / f64::from(self.calls) >= share;
        if self.calls < breaker.min_calls {
            None
        } else if breaker.error_ratio.is_some_and(|share| reaches(self.failed, share))
            || breaker.error_count.is_some_and(|count| self.failed >= count)
        {
            Some(Transition::Failing(self.failed, self.calls))
        } else {
            reaches(self.slow, breaker.slow_ratio)
                .then_some(Transition::Slow(self.slow, self.calls))
        }
    }
}

impl Breaker {
    /// Whether a call that took this long counts as slow.
    #[inline]
    pub fn is_slow(&self, latency: Micros) -> bool {
        self.slow_call.is_some_and(|slow| latency > slow)
    }
}

impl Circuit {
    /// Where it stands.
    pub fn position(&self, now: Timestamp) -> Position {
        match self.state {
            State::Closed(_) => Position::Closed,
            State::Tripped { .. } if now < self.since => Position::Open,
            State::Tripped { .. } => Position::HalfOpen,
        }
    }

    /// Whether it is open or half open.
    pub fn is_tripped(&self) -> bool {
        matches!(self.state, State::Tripped { .. })
    }

    /// The slow and failed calls that it remembers.
    pub fn bad_calls(&self) -> u32 {
        let State::Closed(slices) = &self.state else { return 0 };
        let total = slices.iter().fold(Counts::default(), Counts::plus);
        total.slow.saturating_add(total.failed)
    }

    /// Whether a new breaker could stand in for it: its window is empty, or nobody has come to probe
    /// it for an hour.
    pub fn is_stale(&self, breaker: &Breaker, now: Timestamp) -> bool {
        let memory = if self.is_tripped() { Micros::from_secs(3600) } else { breaker.window };
        now.since(self.used_at.max(self.since)) > memory
    }

    /// Whether a request may pass. A probe that has been out for `patience` is given up.
    pub fn admission(&self, patience: Micros, now: Timestamp) -> Admission {
        let State::Tripped { probes, .. } = &self.state else { return Admission::Pass };
        let slot_free_at = probes.iter().min().copied().flatten().map(|oldest| oldest + patience);
        match slot_free_at.unwrap_or(self.since).since(now) {
            Micros::ZERO => Admission::Probe,
            wait => Admission::RetryIn(wait),
        }
    }

    /// Takes the slot that [`Admission::Probe`] has just promised.
    pub fn start_probe(&mut self, now: Timestamp) {
        if let State::Tripped { probes, .. } = &mut self.state
            && let Some(slot) = probes.iter_mut().min()
        {
            (*slot, self.used_at) = (Some(now), now);
        }
    }

    /// Frees the slot of a probe that will not report.
    pub fn cancel_probe(&mut self, admitted_at: Timestamp) {
        if let State::Tripped { probes, .. } = &mut self.state
            && let Some(slot) = probes.iter_mut().find(|slot| **slot == Some(admitted_at))
        {
            *slot = None;
        }
    }

    /// Learns how a call ended.
    pub fn end(&mut self, breaker: &Breaker, call: Call, now: Timestamp) -> Option<Transition> {
        if call.admitted_at < self.since {
            return None;
        }
        self.cancel_probe(call.admitted_at);
        let counts = Counts {
            calls: 1,
            slow: breaker.is_slow(call.latency).into(),
            failed: (call.failed
                && (breaker.error_ratio.is_some() || breaker.error_count.is_some()))
            .into(),
        };
        let is_good = counts.slow + counts.failed == 0;
        let (last_used_at, now) = (self.used_at, now.max(self.used_at));
        self.used_at = now;
        let transition = match &mut self.state {
            State::Closed(slices) => {
                let width = breaker.window.0.div_ceil(SLICES as u64);
                let (last, current) = (last_used_at.0 / width, now.0 / width);
                for passed in last + 1..current.min(last + SLICES as u64) + 1 {
                    slices[passed as usize % SLICES] = Counts::default();
                }
                let slice = &mut slices[current as usize % SLICES];
                *slice = slice.plus(&counts);
                if !is_good {
                    self.bad_until = now + Micros(width.saturating_mul(SLICES as u64));
                }
                let total = || slices.iter().fold(Counts::default(), Counts::plus);
                (now < self.bad_until).then(total)?.verdict(breaker)?
            }
            State::Tripped { successes, .. } if is_good => {
                *successes += 1;
                (*successes == PROBES).then_some(Transition::Recovered)?
            }
            State::Tripped { .. } => Transition::BadProbe,
        };
        (self.state, self.since) = match transition {
            Transition::Recovered => (State::default(), now),
            _ => (State::Tripped { probes: [None; PROBES], successes: 0 }, now + breaker.open_for),
        };
        Some(transition)
    }
}
