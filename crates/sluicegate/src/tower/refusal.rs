//! The responses that the layer gives in the service's place.

use std::fmt::Display;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::http::insert_headers;
use crate::{Decision, Reason};

pub(super) static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const INVALID_ARGUMENT: u16 = 3;
const RESOURCE_EXHAUSTED: u16 = 8;
const GRPC_MESSAGE_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

/// 429 with the decision as JSON, or `RESOURCE_EXHAUSTED`.
pub(super) fn denied(decision: &Decision, request: &HeaderMap) -> Response<Bytes> {
    if let Some(cause) = decision.error() {
        return bad(cause, request);
    }
    let mut response = if let Some(content_type) = grpc_type(request) {
        let reason = decision.reason().map_or("", Reason::as_str);
        let mut response =
            grpc(content_type, RESOURCE_EXHAUSTED, &format!("rate limited: {reason}"));
        // Clients with a retry policy obey this; below zero it tells them not to retry.
        let pushback = decision.retry_after_ms().map_or(HeaderValue::from(-1), HeaderValue::from);
        response.headers_mut().insert("grpc-retry-pushback-ms", pushback);
        response
    } else {
        json(StatusCode::TOO_MANY_REQUESTS, decision)
    };
    insert_headers(decision, response.headers_mut());
    response
}

/// 400 or `INVALID_ARGUMENT`, with the cause.
pub(super) fn bad(cause: &impl Display, request: &HeaderMap) -> Response<Bytes> {
    let cause = cause.to_string();
    match grpc_type(request) {
        Some(content_type) => grpc(content_type, INVALID_ARGUMENT, &cause),
        None => json(StatusCode::BAD_REQUEST, &serde_json::json!({ "error": cause })),
    }
}

fn grpc_type(request: &HeaderMap) -> Option<&HeaderValue> {
    request.get(CONTENT_TYPE).filter(|value| value.as_bytes().starts_with(b"application/grpc"))
}

fn json(status: StatusCode, body: &impl serde::Serialize) -> Response<Bytes> {
    let mut response = Response::new(serde_json::to_vec(body).expect("it is plain data").into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// A response of headers alone, as gRPC ends a call that has no message.
fn grpc(content_type: &HeaderValue, status: u16, message: &str) -> Response<Bytes> {
    Response::builder()
        .header(CONTENT_TYPE, content_type)
        .header(&GRPC_STATUS, status)
        .header("grpc-message", utf8_percent_encode(message, GRPC_MESSAGE_ESCAPES).to_string())
        .body(Bytes::new())
        .expect("every value is printable")
}
