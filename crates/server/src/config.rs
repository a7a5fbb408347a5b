//! A server's settings.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use sluicegate::http::TrustedProxies;
use sluicegate::{Attribute, Timestamp};

use crate::access::{Access, Token, TokenFile};
use crate::address::Address;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::net::Tls;
use crate::observe;

/// A callback that is given the time, attributes and cost of each well-formed request. It must not block.
pub type Recorder = Arc<dyn Fn(Timestamp, &[Attribute<'_>], u64) + Send + Sync>;

/// A [`Server`](crate::Server)'s settings. The default [listens](Self::listen) nowhere.
#[non_exhaustive]
pub struct Config {
    /// What to serve where. Port 0 takes any free port.
    pub listeners: Vec<(FrontEnd, Address)>,
    /// The threads that serve connections; by default one for each core.
    pub threads: NonZeroUsize,
    /// What a caller must show to make checks.
    pub token: Option<Token>,
    /// What a caller must show to read or change rules and keys. It is good for checks too.
    pub admin_token: Option<Token>,
    /// More tokens, in files that are read again when they change.
    pub token_files: Vec<TokenFile>,
    /// The only addresses that may connect over TCP; empty for any.
    pub allow: Vec<IpNet>,
    /// The peers whose `X-Forwarded-*` headers forward auth believes; by default loopback.
    pub trusted_proxies: TrustedProxies,
    /// Encrypts HTTP, RESP and gRPC over TCP.
    pub tls: Option<Tls>,
    /// The most connections open at once, not counting [`FrontEnd::Status`].
    pub max_connections: usize,
    /// The most bytes of replies that clients may leave unread, over all connections.
    pub max_unread_bytes: usize,
    /// How long a client may take to finish a handshake or a request, or leave replies unread.
    pub client_timeout: Duration,
    /// How long shutting down goes on serving while readiness probes fail, before the ports close.
    pub drain_delay: Duration,
    /// How long shutting down waits for requests in flight.
    pub drain_timeout: Duration,
    /// Where traffic is recorded.
    pub recorder: Option<Recorder>,
    /// Alerts and their webhook.
    pub observe: observe::Config,
}

impl Config {
    /// The default of [`max_connections`](Self::max_connections).
    pub const DEFAULT_MAX_CONNECTIONS: usize = 20_000;

    /// Serves `front_end` on `address` too.
    #[must_use]
    pub fn listen(mut self, front_end: FrontEnd, address: Address) -> Self {
        self.listeners.push((front_end, address));
        self
    }

    /// Finds what is wrong with the settings before anything is started.
    pub fn validate(&self) -> Result<(), Error> {
        if self.listeners.is_empty() {
            return Err(Error::Setting("every listener is off".into()));
        }
        if self.client_timeout.is_zero() {
            return Err(Error::Setting("--client-timeout must be above 0".into()));
        }
        self.access().map(drop)
    }

    pub(crate) fn access(&self) -> Result<Access, Error> {
        let access = Access::new(
            self.token.clone(),
            self.admin_token.clone(),
            self.token_files.clone(),
            self.allow.clone(),
        )?;
        access.require_protection(&self.listeners)?;
        Ok(access)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: Vec::new(),
            threads: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            token: None,
            admin_token: None,
            token_files: Vec::new(),
            allow: Vec::new(),
            trusted_proxies: TrustedProxies::default(),
            tls: None,
            max_connections: Self::DEFAULT_MAX_CONNECTIONS,
            max_unread_bytes: 256 * 1024 * 1024,
            drain_delay: Duration::ZERO,
            client_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(10),
            recorder: None,
            observe: Default::default(),
        }
    }
}
