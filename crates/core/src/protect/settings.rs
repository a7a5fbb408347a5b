//! The settings of the protections, as a rule states them.

use crate::{Micros, Mode, Rate};

/// A rule's `breaker`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breaker {
    /// A call that takes longer is slow; `None` if slow calls do not open the breaker.
    pub slow_call: Option<Micros>,
    /// The share of slow calls, from 0 to 1, that opens it.
    pub slow_ratio: f64,
    /// The share of failed calls that opens it; `None` if errors do not.
    pub error_ratio: Option<f64>,
    /// The number of failed calls that opens it; `None` if no number does.
    pub error_count: Option<u32>,
    /// Fewer calls in a window never open it.
    pub min_calls: u32,
    /// How far back it looks.
    pub window: Micros,
    /// How long it stays open before it lets probes through.
    pub open_for: Micros,
}

/// A rule's `adaptive`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adaptive {
    /// The lowest limit.
    pub min: Rate,
    /// The highest limit.
    pub max: Rate,
    /// The latency that the backend should stay under.
    pub target_latency: Micros,
    /// The posted load, from 0 to 1, that the backend should stay under.
    pub target_load: f64,
}

/// A rule's `anomaly`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Anomaly {
    /// How many times its usual demand makes a key anomalous.
    pub factor: f64,
    /// How far back a key's usual demand reaches.
    pub history: Micros,
    /// Whether an anomalous key is tightened or only reported.
    pub mode: Mode,
}
