//! Limits that follow the backend's health: breakers, adaptive limits and anomaly detection.

mod adaptive;
mod anomaly;
mod breaker;
mod sample;
mod settings;

pub use adaptive::{Cause, Controller, Load, Reading};
pub use anomaly::{KeyBaseline, RuleBaseline, Shift};
pub use breaker::{Admission, Call, Circuit, Position, Transition};
pub use sample::Sample;
pub use settings::{Adaptive, Anomaly, Breaker};
