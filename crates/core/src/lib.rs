//! The engine of sluicegate, free of threads, clocks, files and sockets: time is an argument.
//!
//! [`engine`] is the one pipeline. [`rules`] match a request to buckets, the [`stage`]s of each rule have
//! their say, and the operations are placed in [`memory`] or across a [`fleet`], where an [`algorithm`]
//! gives each a [`Verdict`]. Applications use the `sluicegate` crate, which drives all this.

pub mod algorithm;
pub mod changelog;
mod charge;
mod emergency;
pub mod engine;
mod error;
pub mod fleet;
mod inlining;
mod key;
pub mod membership;
pub mod memory;
mod name;
mod op;
mod policy;
pub mod protect;
mod quota;
mod rate;
pub mod record;
pub mod rules;
mod secret;
mod shares;
pub mod stage;
pub mod store;
mod text;
mod time;
mod window;

pub use charge::{Charge, Fit, Grant, HoldId, Level, Mode, Op, Renewal, Verdict};
pub use emergency::Emergency;
pub use error::Error;
pub use key::Key;
pub use name::RuleName;
pub use op::{BreakerToken, BucketId, BucketOp, Operation, Place, Reason};
pub use policy::Policy;
pub use quota::{
    Concurrency, Family, FixedWindow, LeakyBucket, Quota, SlidingWindow, TokenBucket, WarmUp,
};
pub use rate::{Rate, TOKENS_MAX};
pub use rules::{RequestError, table};
pub use secret::{Digest, FleetSecret};
pub use text::Printable;
pub use time::{Micros, Now, Timestamp};
pub use window::{Span, Window, Zone};
