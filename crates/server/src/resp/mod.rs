//! The RESP front end, for any Redis client.
//!
//! [`connection`] moves bytes, [`parse`] cuts them into commands, [`session`] runs those, and
//! [`reply`] encodes the answers. A batch of pipelined checks takes one read, one write and no
//! allocation.

mod check;
mod command;
mod connection;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod gateway;
mod handshake;
mod parse;
mod reply;
mod session;
mod store;
mod throttle;

pub(crate) use connection::serve;
#[cfg(fuzzing)]
pub use fuzz::parse_commands;
use reply::{Encoder, Replies};

/// What a client whose connection is refused is told.
pub(crate) fn refusal(cause: &dyn std::fmt::Display) -> Vec<u8> {
    let mut out = Encoder::default();
    out.error(format_args!("ERR {cause}"));
    out.bytes
}
