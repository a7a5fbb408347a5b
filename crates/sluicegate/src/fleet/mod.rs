//! The shared stores, behind leases and the failure policy.
//!
//! A check is decided on its own thread as far as the [`ledger`] of leases and remembered denials
//! allows; [`plan`] does that, all or nothing. What is left goes to the [`driver`], one background
//! thread that gathers checks and lease renewals into round trips to a [`backend`]. If the store does
//! not answer in time, [`fallback`] does. The [`heartbeat`] counts the nodes and probes during an outage.

#[cfg(feature = "fleet")]
mod backend;
#[cfg(feature = "fleet")]
mod client;
#[cfg(any(feature = "redis", feature = "remote"))]
mod dial;
#[cfg(feature = "fleet")]
mod driver;
#[cfg(feature = "fleet")]
mod fallback;
#[cfg(feature = "fleet")]
mod health;
#[cfg(feature = "fleet")]
mod heartbeat;
#[cfg(feature = "fleet")]
mod ledger;
#[cfg(feature = "fleet")]
mod plan;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "remote")]
pub(crate) mod remote;
#[cfg(feature = "fleet")]
mod trip;

use std::sync::Arc;

use crate::Error;
use crate::store::{Node, Shared, StoreOptions};

/// Starts the client of the store that `options` name.
#[cfg_attr(not(any(feature = "redis", feature = "remote")), expect(unused_variables))]
pub(crate) fn connect(options: &StoreOptions, node: Node) -> Result<Arc<dyn Shared>, Error> {
    let scheme = options.url.split_once("://").map_or("", |(scheme, _)| scheme);
    let feature = match scheme.to_ascii_lowercase() {
        scheme if scheme.starts_with("redis") => "redis",
        scheme if scheme.starts_with("sluicegate") => "remote",
        _ => "",
    };
    match feature {
        #[cfg(feature = "redis")]
        "redis" => client::start(redis::open(options)?, options, node),
        #[cfg(feature = "remote")]
        "remote" => client::start(remote::open(options, &node.membership)?, options, node),
        // The address is not repeated, as it may hold a password.
        "" => Err(Error::Store(
            "the address must be `memory` or start with redis://, rediss://, redis+sentinel://, \
             redis+cluster://, sluicegate://, sluicegates:// or sluicegate+unix://"
                .into(),
        )),
        _ => Err(Error::Store(format!("{scheme}:// needs sluicegate's `{feature}` feature"))),
    }
}
