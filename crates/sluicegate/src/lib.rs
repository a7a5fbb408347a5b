//! A rate limiter that holds a whole fleet to one limit, nearly as cheaply as a local check.
//!
//! ```
//! use sluicegate::{Limiter, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: orders, per: [user], limit: 1/min}]")?);
//! let permit = limiter.admit(&[("user", "u1")])?;
//! // … the work, for as long as `permit` lives …
//! assert!(limiter.admit(&[("user", "u1")]).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Limiter`] says which call to choose. By default it counts in this process's memory and needs no
//! async runtime. The features `redis`, `remote`, `config-centres`, `tower`, `http` and `prometheus` add
//! shared stores, rule sources, a layer for servers and metrics as text.

mod clock;
mod decision;
pub mod denials;
#[cfg(fuzzing)]
pub mod fuzz;
mod histogram;
#[cfg(feature = "http")]
pub mod http;
#[doc(hidden)]
pub mod internal;
mod limiter;
pub mod live;
pub mod metrics;
mod node;
mod pending;
mod permit;
mod persist;
pub mod protect;
mod report;
mod request;
mod settling;
pub mod store;
mod ticket;
#[cfg(feature = "tower")]
pub mod tower;

pub use clock::ManualClock;
pub use decision::Decision;
pub use limiter::{Builder, Limiter, RuleHandle};
pub use pending::Pending;
pub use permit::{Denied, Permit};
pub use report::{Report, RuleResult};
pub use request::Request;
pub use sluicegate_core::engine::{
    Attribute, Item, KeyUsage, SettleError, UsageError, UsageNotice, UsagePage,
};
pub use sluicegate_core::memory::MemoryStatus;
pub use sluicegate_core::rules::{RuleBuilder, Rules, RulesError};
pub use sluicegate_core::stage::{Action, Outcome};
pub use sluicegate_core::{Emergency, Error, Micros, Reason, RequestError, RuleName, Timestamp};
pub use ticket::{Ticket, TicketError};
