//! A rate limiter that holds a whole fleet to one limit, nearly as cheaply as a local check.
//!
//! ```
//! use sluicegate::{Limiter, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: orders, per: [user], limit: 1/min}]")?);
//! assert!(limiter.check(&[("user", "u1")]).is_allowed());
//! assert!(!limiter.check(&[("user", "u1")]).is_allowed());
//! # Ok::<(), sluicegate::Error>(())
//! ```
//!
//! [`Limiter`] says which call to choose. By default it counts in this process's memory and needs no
//! async runtime. These features add more:
//!
//! | Feature | Adds |
//! |---|---|
//! | `redis` | Redis or Valkey as the store: standalone, Redis Sentinel and Cluster |
//! | `remote` | a sluicegate token server as the store |
//! | `config-centres` | rules from Nacos and Apollo |
//! | `tower` | a layer for axum, hyper and tonic |
//! | `prometheus` | metrics in Prometheus's text format |

mod clock;
mod decision;
mod fleet;
#[cfg(feature = "http")]
pub mod http;
mod item;
mod limiter;
pub mod live;
mod memory;
pub mod metrics;
mod pending;
mod persist;
pub mod protect;
pub mod store;
mod ticket;
#[cfg(feature = "tower")]
pub mod tower;

pub use clock::ManualClock;
pub use decision::{Decision, Reason, Report};
pub use item::{Action, Attribute, Item};
pub use limiter::{Builder, Limiter, RuleHandle};
pub use memory::MemoryStatus;
pub use pending::Pending;
#[cfg(fuzzing)]
pub use persist::fuzz_usage_file;
/// The rules, quotas and algorithms that a limiter is made of.
pub use sluicegate_core as core;
pub use sluicegate_core::rules::{Rules, RulesError};
pub use sluicegate_core::{Emergency, Error, Micros, RuleName, Timestamp};
pub use ticket::{Outcome, Ticket, TicketError};
