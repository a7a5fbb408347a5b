//! Rules and switches that change while the limiter runs.
//!
//! A limiter's rules come from one place: code, a [`RuleSource`] that it follows, or else its store,
//! to which they are [pushed](Live::push). [`Live`] is the operator's side of all three.
//!
//! ```
//! use sluicegate::Limiter;
//!
//! let limiter = Limiter::builder().build()?;
//! limiter.live().push("rules: [{name: all, limit: 0/s}]", None, "ops")?;
//! assert!(!limiter.check(&[("api", "pay")]).is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use sluicegate_control::{
    Change, KeyRef, KeyState, Live, LiveError, RuleSource, Status, TemporaryLimit, Version,
};
