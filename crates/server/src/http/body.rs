//! Reading a request's body, within limits of size and time.

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use sluicegate::RequestError;
use tokio::time::timeout;

use crate::context::Context;
use crate::json::Malformed;
use crate::response::Failure;

/// The longest JSON body.
pub(super) const JSON_BYTES_MAX: usize = 2 * 1024 * 1024;

/// The whole body. One that declares itself too long is refused unread.
#[inline]
pub(super) async fn read(
    context: &Context,
    mut body: Incoming,
    bytes_max: usize,
) -> Result<Bytes, Failure> {
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_long(bytes_max));
    }
    // A body that came with its head needs no timer and no copy.
    let start = match body.frame().now_or_never().flatten() {
        Some(frame) => frame.map_err(Failure::bad_request)?.into_data().unwrap_or_default(),
        None => Bytes::new(),
    };
    if body.is_end_stream() {
        return Ok(start);
    }
    let late = Box::pin(timeout(context.client_timeout, read_rest(start.into(), body, bytes_max)));
    late.await
        .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timed out waiting for the body"))?
}

async fn read_rest(
    mut bytes: Vec<u8>,
    mut body: Incoming,
    bytes_max: usize,
) -> Result<Bytes, Failure> {
    while bytes.len() <= bytes_max {
        let Some(frame) = body.frame().await else { return Ok(bytes.into()) };
        bytes.extend_from_slice(
            &frame.map_err(Failure::bad_request)?.into_data().unwrap_or_default(),
        );
    }
    Err(too_long(bytes_max))
}

fn too_long(bytes_max: usize) -> Failure {
    Failure::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format_args!("the body is longer than {bytes_max} bytes"),
    )
}

impl From<Malformed> for Failure {
    fn from(cause: Malformed) -> Self {
        Self::bad_request(cause)
    }
}

impl From<&RequestError> for Failure {
    fn from(cause: &RequestError) -> Self {
        match cause {
            RequestError::IdConflict => Self::new(StatusCode::CONFLICT, cause),
            _ => Self::bad_request(cause),
        }
    }
}
