//! Sockets and threads: all that comes before a front end reads its first byte.

mod drain;
mod listener;
mod stream;
mod tls;
mod unread;
mod worker;

use std::fmt;
use std::net::IpAddr;

pub(crate) use drain::{Drain, Drainer};
pub(crate) use listener::{Listener, Socket};
pub(crate) use stream::Stream;
pub use tls::Tls;
pub(crate) use unread::{UNREAD_BYTES_FREE, UnreadBudget};
pub(crate) use worker::{Worker, has_woken};

/// A connection that has passed the allow-list, the connection limit and any TLS handshake.
pub(crate) struct Connection {
    pub(crate) stream: Stream,
    pub(crate) peer: Peer,
    /// Ready once the server shuts down: answer what has been received, then return.
    pub(crate) drain: Drain,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    /// `None` on a Unix socket.
    pub(crate) ip: Option<IpAddr>,
    /// Whether it came to a listener that only this host can reach.
    pub(crate) is_local: bool,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => ip.fmt(f),
            None => f.write_str("a Unix socket"),
        }
    }
}
