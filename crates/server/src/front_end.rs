//! The protocols that a server speaks.

use std::fmt;

/// What a listener serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontEnd {
    /// Checks, forward auth, the admin API, the dashboard, metrics and probes.
    Http,
    /// Redis clients, and nodes that use this server as their store.
    Resp,
    /// Envoy's rate limit service.
    Grpc,
    /// Sentinel's cluster protocol.
    Sentinel,
    /// Probes and metrics alone, over plain HTTP and without a token.
    Status,
}

impl FrontEnd {
    /// What it takes to serve this to other hosts.
    pub(crate) fn protection(self) -> &'static str {
        match self {
            Self::Sentinel => "its clients cannot send a token, so list them with --allow",
            _ => "set --token or --tokens-file, or list the callers with --allow",
        }
    }
}

/// The name of its flag.
impl fmt::Display for FrontEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Http => "http",
            Self::Resp => "resp",
            Self::Grpc => "grpc",
            Self::Sentinel => "sentinel",
            Self::Status => "status",
        })
    }
}
