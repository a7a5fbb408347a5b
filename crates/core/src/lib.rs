//! The rules and algorithms of sluicegate, free of clocks, files and sockets: time is an argument.
//!
//! A request flows one way. [`rules::Rules`] turn its attributes into [`Charge`]s, one for each
//! bucket. A store keeps a [`algorithm::Usage`] for each bucket and settles the charges against
//! them, all or nothing, which gives each a [`Verdict`]. Applications use the `sluicegate` crate,
//! which drives all this.

pub mod algorithm;
pub mod changelog;
mod charge;
mod emergency;
mod error;
mod key;
pub mod membership;
mod name;
pub mod protect;
mod quota;
mod rate;
pub mod rules;
mod secret;
pub mod store;
mod time;
mod window;

pub use charge::{Charge, Fit, Grant, HoldId, Level, Mode, Op, Renewal, Verdict};
pub use emergency::Emergency;
pub use error::Error;
pub use key::Key;
pub use name::RuleName;
pub use quota::{
    Concurrency, Family, FixedWindow, LeakyBucket, Quota, SlidingWindow, TokenBucket, WarmUp,
};
pub use rate::{Rate, TOKENS_MAX};
pub use secret::{Digest, FleetSecret};
pub use time::{Micros, Timestamp};
pub use window::{Span, Window, Zone};
