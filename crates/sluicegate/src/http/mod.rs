//! What every HTTP front end shares: a request's attributes, its client's address, and the headers
//! that report a decision.
//!
//! ```
//! use sluicegate::http::{Attributes, Head, TrustedProxies, insert_headers};
//! use sluicegate::{Limiter, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: address, per: [ip], limit: 5/min}]")?);
//! let request = http::Request::get("/orders").header("X-Forwarded-For", "203.0.113.7").body(())?;
//!
//! let client = TrustedProxies::default().client("127.0.0.1".parse()?, request.headers());
//! let rules = limiter.rules();
//! let attributes = Attributes::read(&rules, &Head::of(&request, Some(client)))?;
//! let mut headers = http::HeaderMap::new();
//! insert_headers(&limiter.check(&attributes), &mut headers);
//! assert_eq!(headers["ratelimit"], r#""address";r=4;t=12"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attributes;
mod proxies;
mod response;
#[cfg(test)]
mod tests;

pub use attributes::{Ambiguous, Attributes, Head, Value};
pub use proxies::{NotARange, TrustedProxies, parse_range};
pub use response::{each_header, insert_headers};

use crate::Outcome;

/// A request's `traceparent` header, for [`Request::trace_id`](crate::Request::trace_id); empty if it has none.
#[inline]
pub fn traceparent(headers: &(impl Headers + ?Sized)) -> &[u8] {
    headers.values("traceparent").next().unwrap_or_default()
}

/// How a call that answered with this status ends its ticket.
///
/// Only a 2xx says that it went well: a wrong password gets a 401 or a redirect. Any client can bring
/// about a 501, so that is no fault of the backend's.
pub fn outcome(status: u16) -> Outcome {
    match status {
        200..300 => Outcome::Ok,
        500 | 502.. => Outcome::Error,
        _ => Outcome::Unstated,
    }
}

/// How a gRPC call that closed with this status code ends its ticket.
///
/// The server's faults are UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE and DATA_LOSS.
pub fn grpc_outcome(code: u16) -> Outcome {
    match code {
        0 => Outcome::Ok,
        2 | 4 | 13..=15 => Outcome::Error,
        _ => Outcome::Unstated,
    }
}

/// A request's headers, however its server keeps them.
pub trait Headers {
    /// The value of each line with this name, in any letter case, in the order that they came.
    fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]>;
}

impl Headers for http::HeaderMap {
    #[inline]
    fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get_all(name).into_iter().map(http::HeaderValue::as_bytes)
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Headers for [(N, V)] {
    #[inline]
    fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.iter()
            .filter(move |(found, _)| found.as_ref().eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value.as_ref())
    }
}
