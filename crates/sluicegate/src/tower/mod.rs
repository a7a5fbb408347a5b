//! A tower layer for axum, hyper and tonic.
//!
//! A denied request gets 429, or `RESOURCE_EXHAUSTED` if it is gRPC, and never reaches the service. An
//! admitted one waits for its turn in a leaky bucket, and its ticket is ended from the response.
//!
//! ```
//! use std::net::SocketAddr;
//! use sluicegate::tower::RateLimitLayer;
//! use sluicegate::{Limiter, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: address, per: [ip], limit: 100/s}]")?);
//! let layer = RateLimitLayer::new(limiter, |extensions| extensions.get::<SocketAddr>().copied())
//!     .trusted_proxies("10.0.0.0/8".parse()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod body;
mod call;
mod future;
mod refusal;
mod service;

use std::net::SocketAddr;
use std::sync::Arc;

use http::Extensions;

pub use self::body::ResponseBody;
pub use self::future::ResponseFuture;
pub use self::service::RateLimit;
use crate::Limiter;
use crate::http::TrustedProxies;

/// Puts a [`Limiter`] in front of a service. All the services that it wraps share the limiter's buckets.
#[derive(Clone, Debug)]
pub struct RateLimitLayer(Arc<Settings>);

#[derive(Clone, Debug)]
struct Settings {
    limiter: Limiter,
    peer: fn(&Extensions) -> Option<SocketAddr>,
    proxies: TrustedProxies,
    reports_admissions: bool,
}

impl RateLimitLayer {
    /// A layer that finds a request's TCP peer with `peer`, since each server keeps it elsewhere:
    ///
    /// | Server | `peer` |
    /// |---|---|
    /// | axum | `\|e\| Some(e.get::<ConnectInfo<SocketAddr>>()?.0)` |
    /// | tonic | `\|e\| e.get::<TcpConnectInfo>()?.remote_addr()` |
    /// | hyper | `\|e\| e.get().copied()`, with the accepted address inserted into each request |
    pub fn new(limiter: Limiter, peer: fn(&Extensions) -> Option<SocketAddr>) -> Self {
        let proxies = TrustedProxies::default();
        Self(Arc::new(Settings { limiter, peer, proxies, reports_admissions: true }))
    }

    /// Believes the `X-Forwarded-For` of these peers, in place of loopback's.
    #[must_use]
    pub fn trusted_proxies(mut self, proxies: TrustedProxies) -> Self {
        Arc::make_mut(&mut self.0).proxies = proxies;
        self
    }

    /// Leaves the quota headers off the responses to admitted requests.
    #[must_use]
    pub fn headers_on_denials_only(mut self) -> Self {
        Arc::make_mut(&mut self.0).reports_admissions = false;
        self
    }
}

impl<S> tower_layer::Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit::new(inner, Arc::clone(&self.0))
    }
}

/// What an earlier layer knows about a request, such as its authenticated user. Put it in the request's
/// extensions. Its attributes outrank those that the request itself carries.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Known {
    attributes: Vec<(&'static str, Vec<u8>)>,
    cost: Option<u64>,
}

impl Known {
    /// Adds an attribute, unless it has one of that name.
    pub fn attribute(mut self, name: &'static str, value: impl Into<Vec<u8>>) -> Self {
        if self.attributes.iter().all(|(taken, _)| *taken != name) {
            self.attributes.push((name, value.into()));
        }
        self
    }

    /// Sets the request's cost, which is otherwise 1.
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = Some(cost);
        self
    }
}
