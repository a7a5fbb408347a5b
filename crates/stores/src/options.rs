//! How to reach a shared store, and what to do when that fails.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sluicegate_core::FleetSecret;

/// Gives the token that is now in force.
pub(crate) type TokenSource = Arc<dyn Fn() -> Option<String> + Send + Sync>;

/// Where usage is kept. A `&str` converts to the defaults for that address.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoreOptions {
    /// `memory`, `redis://`, `rediss://`, `redis+sentinel://h1,h2/MASTER`, `redis+cluster://h1,h2`,
    /// `sluicegate://h1,h2`, `sluicegates://h1,h2` (TLS) or `sluicegate+unix:///path`.
    pub url: String,
    /// The longest that a check waits for the store, retries included.
    pub timeout: Duration,
    /// How often a call that cannot have been charged is sent again within the timeout.
    pub retries: u32,
    /// Whether hot buckets are leased and denials remembered.
    pub leases: bool,
    /// The number of nodes to assume until the store has said.
    pub fleet_size: u32,
    /// What every Redis key starts with.
    pub key_prefix: String,
    /// A PEM file of the certificate authorities to trust over TLS, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A token server's token, unless the address has one. Resets and changes to the rules need its
    /// admin token.
    pub token: Option<String>,
    /// Is asked for the token before each connection, so that it can be rotated. Where it gives none,
    /// [`token`](Self::token) is shown.
    pub token_source: Option<TokenSource>,
    /// Keys the digests that name buckets in Redis. The limiter sets it to its own.
    #[doc(hidden)]
    pub fleet_secret: FleetSecret,
}

impl StoreOptions {
    /// Whether usage is kept in the process itself.
    pub fn is_memory(&self) -> bool {
        self.url == "memory"
    }
}

impl Default for StoreOptions {
    fn default() -> Self {
        "memory".into()
    }
}

impl From<&str> for StoreOptions {
    fn from(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            timeout: Duration::from_millis(50),
            retries: 2,
            leases: true,
            fleet_size: 1,
            key_prefix: "sg".to_owned(),
            ca_file: None,
            token: None,
            token_source: None,
            fleet_secret: FleetSecret::default(),
        }
    }
}
