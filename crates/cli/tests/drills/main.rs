//! Fault drills on real `sluicegate serve` processes, each held to its bound in `docs/guarantees.md`.
//!
//! ```text
//! cargo test -p sluicegate-cli --test drills -- --ignored --nocapture
//! SLUICEGATE_DRILLS=long cargo test --release -p sluicegate-cli --test drills -- --ignored --nocapture
//! ```
//!
//! The short form runs a tenth of each rate, in stages of 2 s. The long form runs the whole rate in
//! stages of 10 s. Both have the same bounds, which need a machine with nothing else to do. Drills run
//! one at a time.

mod config_centre;
mod drill;
mod network;
mod quota;
mod redis;
mod servers;
mod traffic;
