//! Making HTTP responses.

use std::fmt::Display;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use serde::Serialize;

/// Holds a decision without growing.
const JSON_BYTES: usize = 256;
/// Holds a decision's headers without growing.
const HEADERS: usize = 8;

pub(crate) type Response = http::Response<Full<Bytes>>;

/// A 200 with this body.
#[inline]
pub(crate) fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().reserve(HEADERS);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A 200 with this value as a line of JSON.
#[inline]
pub(crate) fn json(value: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(JSON_BYTES);
    serde_json::to_writer(&mut body, value).expect("replies are plain data");
    body.push(b'\n');
    typed("application/json", body)
}

/// Why a request was not served. Its body is `{"error": cause}`.
#[derive(Debug, Serialize)]
pub(crate) struct Failure {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    error: String,
    /// The methods that the path does take.
    #[serde(skip)]
    allow: Option<String>,
}

impl Failure {
    #[cold]
    pub(crate) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, error: cause.to_string(), allow: None }
    }

    pub(crate) fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no such path")
    }

    pub(crate) fn wrong_method(allow: &str) -> Self {
        let cause = format_args!("this path takes {allow}");
        Self { allow: Some(allow.into()), ..Self::new(StatusCode::METHOD_NOT_ALLOWED, cause) }
    }
}

impl From<Failure> for Response {
    fn from(failure: Failure) -> Self {
        let mut response = json(&failure);
        *response.status_mut() = failure.status;
        if let Some(allow) = failure.allow.and_then(|allow| HeaderValue::try_from(allow).ok()) {
            response.headers_mut().insert(ALLOW, allow);
        }
        if failure.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// What a client whose connection is refused is told, before it has asked anything.
pub(crate) fn refusal(status: StatusCode, cause: &dyn Display) -> Vec<u8> {
    let body = serde_json::json!({ "error": cause.to_string() }).to_string();
    let length = body.len() + 1;
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\
         connection: close\r\n\r\n{body}\n"
    )
    .into_bytes()
}
