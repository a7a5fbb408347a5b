//! Breakers, adaptive limits and anomaly detection, as an operator sees them.
//!
//! ```
//! use sluicegate::{Limiter, Outcome, Reason, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: bank, breaker: {window: 1min}}]")?);
//! for _ in 0..5 {
//!     limiter.check(&[("api", "pay")]).take_ticket().unwrap().done(Outcome::Error, None);
//! }
//! assert_eq!(limiter.check(&[("api", "pay")]).reason(), Some(Reason::BreakerOpen));
//! assert_eq!(limiter.protections().changes()[0].reason, "5 of 5 calls failed");
//! # Ok::<(), sluicegate::Error>(())
//! ```

pub use sluicegate_core::protect::Position;
pub use sluicegate_core::stage::{
    AdaptiveLimit, BreakerStatus, Change, Event, LoadError, PriorityShare, Protections, Shedding,
    TightenedKey,
};
