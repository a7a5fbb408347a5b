//! What the Java, Python and Node packages share, so that each of them only translates values.
//!
//! ```
//! use sluicegate_bindings::{Limiter, Options, Request, wait};
//!
//! let mut options = Options::default();
//! options.set("rulesText", "rules: [{name: orders, per: [user], limit: 1/min}]")?;
//! let limiter = Limiter::open(options)?;
//! let request = Request::new(&[(b"user", b"u1")]);
//! assert!(wait(limiter.check(&request))?.decision.is_allowed());
//! assert!(!wait(limiter.check(&request))?.decision.is_allowed());
//! # Ok::<(), sluicegate_bindings::Error>(())
//! ```
//!
//! | A binding | Calls |
//! |---|---|
//! | passes on its user's settings | [`Options::set`] |
//! | gets an answer that is `Pending::Later` | [`wait`] without its runtime's lock, or [`complete`] |
//! | raises an exception | [`Error::kind`] |
//! | is HTTP middleware | [`Request::http`], [`HttpReply::of`], [`http_outcome`] and [`grpc_outcome`] |
//! | has a logger | [`forward_logs`] |
//!
//! No call here lets a panic out. In the child of a `fork`, a [`Limiter`] starts afresh as a node of
//! its own, and leaves its parent's leases and tickets alone.

mod completion;
mod error;
mod fork;
mod http;
mod limiter;
mod logs;
mod options;
mod status;
mod ticket;

pub use sluicegate::http::{grpc_outcome, outcome as http_outcome};
pub use sluicegate::{Attribute, Decision, ManualClock, Outcome, Pending, Timestamp};

pub use self::completion::{complete, wait};
pub use self::error::{Error, ErrorKind, catch};
pub use self::http::{HttpHead, HttpReply};
pub use self::limiter::{Answer, Checking, Limiter, Request};
pub use self::logs::{Level, forward_logs};
pub use self::options::Options;
pub use self::status::{RuleCounts, Status};
pub use self::ticket::Ticket;
