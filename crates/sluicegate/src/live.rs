//! Rules and switches that change while the limiter runs.
//!
//! Each of a limiter's rule sets comes from one place: code, a [`RuleSource`] that it follows, or else its store,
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
    AuditEntry, Change, DEFAULT_SET, Dissenter, KeyRef, KeyState, Live, LiveError, Mismatch,
    Rights, RuleSet, RuleSource, SetStatus, Status, Table, TableStatus, TemporaryLimit, Version,
    required_rights,
};
