//! The shared stores of sluicegate: Redis, and the token server's protocol. Applications use them
//! through the `sluicegate` crate.

#[cfg(feature = "network")]
mod activity;
mod backend;
#[cfg(feature = "network")]
mod bucket;
#[cfg(feature = "network")]
mod connection;
#[cfg(feature = "network")]
mod dial;
mod options;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "remote")]
pub mod remote;
#[cfg(feature = "network")]
mod reports;
#[cfg(all(test, feature = "network"))]
mod testing;

use std::sync::Arc;

use sluicegate_core::Error;
use sluicegate_core::membership::Membership;

pub use self::backend::{Answer, Backend, CALL_TIMEOUT, Condition, Sealing};
pub use self::options::StoreOptions;
#[cfg(all(fuzzing, feature = "redis"))]
pub use self::redis::read_stored as read_redis_value;

/// The client of the store that `options` name, which keeps `membership` current. It connects when it
/// is first used.
#[cfg_attr(not(feature = "network"), expect(unused_variables))]
pub fn open(
    options: &StoreOptions,
    membership: &Arc<Membership>,
) -> Result<Arc<dyn Backend>, Error> {
    let scheme = options.url.split_once("://").map_or("", |(scheme, _)| scheme);
    let feature = match scheme.to_ascii_lowercase() {
        scheme if scheme.starts_with("redis") => "redis",
        scheme if scheme.starts_with("sluicegate") => "remote",
        _ => "",
    };
    match feature {
        #[cfg(feature = "redis")]
        "redis" => redis::open(options, membership),
        #[cfg(feature = "remote")]
        "remote" => remote::open(options, membership),
        // The address is not repeated, as it may hold a password.
        "" => Err(Error::Store(
            "the address must be `memory` or start with redis://, rediss://, redis+sentinel://, \
             redis+cluster://, sluicegate://, sluicegates:// or sluicegate+unix://"
                .into(),
        )),
        _ => Err(Error::Store(format!("{scheme}:// needs sluicegate's `{feature}` feature"))),
    }
}
