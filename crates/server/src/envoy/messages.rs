//! The fields of `envoy.service.ratelimit.v3` and `grpc.health.v1` that are read or written here.

use bytes::Bytes;
use prost::{DecodeError, Enumeration, Message};
use sluicegate::Micros;

#[derive(Clone, PartialEq, Message)]
pub(super) struct RateLimitRequest {
    #[prost(bytes = "bytes", tag = 1)]
    pub domain: Bytes,
    #[prost(message, repeated, tag = 2)]
    pub descriptors: Vec<Descriptor>,
    /// 0 means 1.
    #[prost(uint32, tag = 3)]
    pub hits_addend: u32,
}

impl RateLimitRequest {
    /// Counts an encoded request's descriptors and entries without allocating for them. Decoded, two
    /// bytes of either grow fifty times.
    pub fn count(encoded: &[u8]) -> Result<(usize, usize), DecodeError> {
        #[derive(Message)]
        struct Descriptors(#[prost(message, repeated, tag = 2)] Vec<()>);
        #[derive(Message)]
        struct Entries(#[prost(message, repeated, tag = 1)] Vec<()>);
        /// Protobuf merges the repeats of a single field, so this one gets every descriptor's entries.
        #[derive(Message)]
        struct Merged(#[prost(message, required, tag = 2)] Entries);

        let Merged(Entries(entries)) = Merged::decode(encoded)?;
        Ok((Descriptors::decode(encoded)?.0.len(), entries.len()))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Descriptor {
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<Entry>,
    #[prost(message, optional, tag = 2)]
    pub limit: Option<Override>,
    /// Outranks the request's, and 0 means 0.
    #[prost(message, optional, tag = 3)]
    pub hits_addend: Option<u64>,
    #[prost(bool, tag = 4)]
    pub is_negative_hits: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    /// Declared a string, but often a header that the end user wrote. Refusing one that is not UTF-8
    /// would make Envoy let the request through.
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

/// A descriptor's own limit.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Override {
    #[prost(uint32, tag = 1)]
    pub requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = 2)]
    pub unit: i32,
    #[prost(message, optional, tag = 3)]
    pub unit_multiplier: Option<u32>,
}

impl Override {
    /// How many units its window lasts, if more than one.
    pub fn multiplier(&self) -> Option<u32> {
        self.unit_multiplier.filter(|&multiplier| multiplier > 1)
    }
}

/// A status's limit.
#[derive(Clone, PartialEq, Message)]
pub(super) struct RateLimit {
    #[prost(uint32, tag = 1)]
    pub requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = 2)]
    pub unit: i32,
    #[prost(bytes = "bytes", tag = 3)]
    pub name: Bytes,
    #[prost(message, optional, tag = 4)]
    pub unit_multiplier: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Unit {
    Unknown = 0,
    Second = 1,
    Minute = 2,
    Hour = 3,
    Day = 4,
    Month = 5,
    Year = 6,
    Week = 7,
}

impl Unit {
    /// From the shortest to the longest.
    pub const ALL: [Self; 7] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    /// As envoyproxy/ratelimit counts it.
    pub fn length(self) -> Option<Micros> {
        const DAY: u64 = 86_400;
        Some(Micros::from_secs(match self {
            Self::Unknown => return None,
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3600,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RateLimitResponse {
    #[prost(enumeration = "Code", tag = 1)]
    pub overall_code: i32,
    #[prost(message, repeated, tag = 2)]
    pub statuses: Vec<DescriptorStatus>,
    #[prost(message, repeated, tag = 3)]
    pub response_headers_to_add: Vec<HeaderValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Code {
    Unknown = 0,
    Ok = 1,
    OverLimit = 2,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DescriptorStatus {
    #[prost(enumeration = "Code", tag = 1)]
    pub code: i32,
    #[prost(message, optional, tag = 2)]
    pub current_limit: Option<RateLimit>,
    #[prost(uint32, tag = 3)]
    pub limit_remaining: u32,
    #[prost(message, optional, tag = 4)]
    pub duration_until_reset: Option<Seconds>,
}

/// A `google.protobuf.Duration`, of which Envoy reads only the seconds.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Seconds {
    #[prost(uint64, tag = 1)]
    pub seconds: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct HeaderValue {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct HealthCheckRequest {
    #[prost(string, tag = 1)]
    pub service: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct HealthCheckResponse {
    #[prost(enumeration = "ServingStatus", tag = 1)]
    pub status: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum ServingStatus {
    Unknown = 0,
    Serving = 1,
    NotServing = 2,
    ServiceUnknown = 3,
}
