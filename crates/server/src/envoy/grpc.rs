//! As much of gRPC as calls with one uncompressed request need.

use std::borrow::Cow;
use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use futures_util::stream::{self, Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::{DecodeError, Message};
use sluicegate::Micros;

/// Before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// What `grpc-message` percent-encodes, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unauthenticated = 16,
}

/// A call's failure.
#[derive(Debug)]
pub(super) struct Refusal {
    status: Status,
    cause: Cow<'static, str>,
}

impl Refusal {
    pub fn new(status: Status, cause: impl Into<Cow<'static, str>>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub fn invalid(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Status::InvalidArgument, cause)
    }

    pub fn too_large(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Status::ResourceExhausted, cause)
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = reply(Empty::new().boxed_unsync());
        reply.headers_mut().insert(&ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        reply.headers_mut().insert(&STATUS, (self.status as u16).into());
        if let Ok(cause) =
            HeaderValue::try_from(utf8_percent_encode(&self.cause, ESCAPED).to_string())
        {
            reply.headers_mut().insert(&MESSAGE, cause);
        }
        reply
    }
}

impl From<DecodeError> for Refusal {
    fn from(cause: DecodeError) -> Self {
        Self::invalid(cause.to_string())
    }
}

/// How long the caller waits, from a `grpc-timeout` of up to eight digits and a unit.
pub(super) fn timeout(header: &[u8]) -> Option<Micros> {
    let (unit, digits) = header.split_last().filter(|(_, digits)| digits.len() <= 8)?;
    let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(Micros(match unit {
        b'H' => count * 3_600_000_000,
        b'M' => count * 60_000_000,
        b'S' => count * 1_000_000,
        b'm' => count * 1000,
        b'u' => count,
        b'n' => count / 1000,
        _ => return None,
    }))
}

/// Reads a call's one message.
pub(super) async fn receive(body: Incoming, bytes_max: usize) -> Result<Bytes, Refusal> {
    match Limited::new(body, PREFIX_BYTES + bytes_max).collect().await {
        Ok(body) => unframe(body.to_bytes()),
        Err(cause) if cause.is::<LengthLimitError>() => {
            Err(Refusal::too_large(format!("a message may have {bytes_max} bytes")))
        }
        Err(_) => Err(Refusal::invalid("the request was cut short")),
    }
}

fn unframe(mut body: Bytes) -> Result<Bytes, Refusal> {
    match (body.try_get_u8(), body.try_get_u32()) {
        (Ok(0), Ok(length)) if length as usize == body.len() => Ok(body),
        (Ok(1), Ok(_)) => Err(Refusal::new(Status::Unimplemented, "send the message uncompressed")),
        _ => Err(Refusal::invalid("the body is not one gRPC message")),
    }
}

fn frame(message: &impl Message) -> Frame<Bytes> {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode(&mut bytes).expect("a vector has room");
    Frame::data(bytes.into())
}

fn success() -> Frame<Bytes> {
    Frame::trailers(HeaderMap::from_iter([(STATUS.clone(), HeaderValue::from_static("0"))]))
}

fn reply(body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    reply
}

/// The reply of one message.
pub(super) fn unary(message: &impl Message) -> Reply {
    reply(StreamBody::new(stream::iter([frame(message), success()].map(Ok))).boxed_unsync())
}

/// The reply of as many messages as come.
pub(super) fn streaming(messages: impl Stream<Item: Message> + Send + 'static) -> Reply {
    let frames = messages.map(|message| frame(&message)).chain(stream::iter([success()]));
    reply(StreamBody::new(frames.map(Ok)).boxed_unsync())
}
