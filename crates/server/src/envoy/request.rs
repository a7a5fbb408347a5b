//! A `ShouldRateLimit` call as the limiter's items: one for each descriptor.
//!
//! # Costs reported after the response
//!
//! With `apply_on_stream_done`, Envoy reports a cost that has already been spent and ignores the answer.
//! It must be recorded even over the limit, whereas a denied request must be charged to nothing. No
//! field tells the two apart. But a report is a call of its own, and its cost is the `hits_addend` of
//! its descriptors, which ordinary descriptors lack. So a call whose descriptors all have their own
//! cost, one of them above 1, is answered as a request and charged even if denied. A filter can end the
//! guessing by naming its [`Call`] in metadata.

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use sluicegate::internal::Internal;
use sluicegate::{
    Action, Attribute, Item, Limiter, Micros, Pending, Reason, Report, RequestError, RuleName,
};
use sluicegate_control::import::envoy_attribute_names;
use sluicegate_core::{FixedWindow, Key, Quota, Span, TOKENS_MAX};
use smallvec::SmallVec;

use super::grpc::Refusal;
use super::messages::{Descriptor, Override, RateLimitRequest, RateLimitResponse};
use super::response;
use crate::context::Context;

/// Room for an end user's largest headers in many descriptors, since a refusal makes Envoy let the
/// request through.
pub(super) const BYTES_MAX: usize = 1 << 20;
/// Envoy sends one for each rate limit of a route.
pub(super) const DESCRIPTORS_MAX: usize = 256;
/// In all of a call's descriptors.
pub(super) const ENTRIES_MAX: usize = 1024;

/// The name that the usage of descriptors with a `limit` of their own is kept under.
static OVERRIDE: LazyLock<RuleName> = LazyLock::new(|| RuleName::new("(envoy override)"));

/// What the caller says that a call is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    /// A request, which is charged only if it is admitted.
    Check,
    /// A cost that has been spent.
    Report,
    /// It did not say.
    Unnamed,
}

impl Call {
    pub const METADATA: &str = "x-sluicegate-call";

    pub fn named(name: Option<&[u8]>) -> Result<Self, Refusal> {
        match name {
            None => Ok(Self::Unnamed),
            Some(b"check") => Ok(Self::Check),
            Some(b"report") => Ok(Self::Report),
            Some(_) => Err(Refusal::invalid("x-sluicegate-call must be check or report")),
        }
    }
}

/// A descriptor and its attributes.
type Part<'a> = (&'a Descriptor, SmallVec<[Attribute<'a>; 8]>);

/// A request that is within the limits and means something.
pub(super) struct Request {
    message: RateLimitRequest,
    /// The longest that it may queue. After its timeout, Envoy would send it on before its turn.
    max_wait: Option<Micros>,
}

impl Request {
    pub fn decode(encoded: Bytes, timeout: Option<Micros>) -> Result<Self, Refusal> {
        let (descriptors, entries) = RateLimitRequest::count(&encoded)?;
        if descriptors > DESCRIPTORS_MAX || entries > ENTRIES_MAX {
            return Err(Refusal::too_large(format!(
                "a call may have {DESCRIPTORS_MAX} descriptors, with {ENTRIES_MAX} entries in all"
            )));
        }
        let request = RateLimitRequest::decode(encoded)?;
        if request.domain.is_empty() {
            return Err(Refusal::invalid("the domain is empty"));
        }
        if request.descriptors.is_empty() {
            return Err(Refusal::invalid("there are no descriptors"));
        }
        let lacks_unit = |descriptor: &Descriptor| {
            descriptor.limit.as_ref().is_some_and(|limit| quota(limit).is_none())
        };
        match request.descriptors.iter().position(lacks_unit) {
            Some(position) => Err(Refusal::invalid(format!(
                "the limit of descriptor {} has no known unit, or too long a window",
                position + 1
            ))),
            // A tenth of the timeout is left for the decision and the way back.
            None => {
                Ok(Self { message: request, max_wait: timeout.map(|it| Micros(it.0 / 10 * 9)) })
            }
        }
    }

    /// Decides the request, and answers once it is its turn.
    pub async fn answer(
        &self,
        context: &Context,
        call: Call,
        trace_id: &[u8],
    ) -> Result<RateLimitResponse, Refusal> {
        let (limiter, descriptors) = (&context.limiter, &self.message.descriptors);
        let spend = if call == Call::Report { Action::Force } else { Action::Take };
        let submitted = self.with_parts(descriptors.iter(), |parts| {
            for (descriptor, attributes) in parts.iter().filter(|(it, _)| !it.is_negative_hits) {
                context.record(attributes, self.cost(descriptor));
            }
            self.submit(limiter, parts, spend, trace_id)
        });
        let report = submitted.await;
        match report.decision.error() {
            None => {}
            // The end user may have chosen these, and a refusal would make Envoy let the request through.
            Some(RequestError::LongValue(_) | RequestError::Cost) => {
                return Ok(response::too_large(descriptors.len()));
            }
            Some(cause) => return Err(Refusal::invalid(cause.to_string())),
        }
        let is_over_limit = report.decision.reason().is_some_and(|it| it != Reason::Emergency);
        if is_over_limit && call == Call::Unnamed && self.looks_like_a_report() {
            // Refunds were made the first time.
            let spent = descriptors.iter().filter(|descriptor| !descriptor.is_negative_hits);
            self.with_parts(spent, |parts| self.submit(limiter, parts, Action::Force, trace_id))
                .await;
        }
        let wait = report.decision.wait();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(response::reporting(&report, descriptors))
    }

    fn looks_like_a_report(&self) -> bool {
        let descriptors = || self.message.descriptors.iter();
        descriptors().all(|descriptor| descriptor.hits_addend.is_some())
            && descriptors().any(|descriptor| {
                !descriptor.is_negative_hits && descriptor.hits_addend.is_some_and(|cost| cost > 1)
            })
    }

    fn with_parts<'a, T>(
        &self,
        descriptors: impl Iterator<Item = &'a Descriptor>,
        run: impl FnOnce(&[Part<'_>]) -> T,
    ) -> T {
        let named: SmallVec<[_; 2]> = descriptors.map(Named::new).collect();
        let parts: SmallVec<[_; 2]> =
            named.iter().map(|it| (it.descriptor, it.attributes(&self.message.domain))).collect();
        run(&parts)
    }

    fn submit(
        &self,
        limiter: &Limiter,
        parts: &[Part<'_>],
        spend: Action,
        trace_id: &[u8],
    ) -> Pending<Report> {
        let items: SmallVec<[_; 2]> = parts
            .iter()
            .map(|(descriptor, attributes)| self.item(descriptor, attributes, spend))
            .collect();
        limiter.submit_traced(&items, trace_id)
    }

    fn cost(&self, descriptor: &Descriptor) -> u64 {
        descriptor.hits_addend.unwrap_or(self.message.hits_addend.max(1).into())
    }

    fn item<'a>(
        &self,
        descriptor: &Descriptor,
        attributes: &'a [Attribute<'a>],
        spend: Action,
    ) -> Item<'a> {
        let (cost, action) = match self.cost(descriptor) {
            cost if descriptor.is_negative_hits => (cost.min(TOKENS_MAX), Action::Refund),
            0 if spend == Action::Take => (1, Action::Peek),
            cost => (cost, spend),
        };
        let item = match descriptor.limit.as_ref().and_then(|limit| Some((limit, quota(limit)?))) {
            None => Item::new(attributes, cost),
            // The number is no part of the key, so that changing it hands nothing back.
            Some((limit, quota)) => {
                let unit = limit.unit.to_be_bytes();
                let multiplier = limit.multiplier().map(u32::to_be_bytes);
                let window: SmallVec<[u8; 8]> =
                    unit.into_iter().chain(multiplier.into_iter().flatten()).collect();
                let mut parts =
                    SmallVec::<[&[u8]; 8]>::from_slice(&[&self.message.domain, &window]);
                parts.extend(
                    descriptor.entries.iter().flat_map(|it| [it.key.as_bytes(), &it.value]),
                );
                Item::for_bucket(*OVERRIDE, Key::join(&parts), quota, cost)
            }
        };
        self.max_wait.into_iter().fold(item, Item::max_wait).action(action).without_ticket()
    }
}

/// An override's quota; `None` if it has no unit, or too long a window.
fn quota(limit: &Override) -> Option<Quota> {
    let window = limit.unit().length()?.0.checked_mul(limit.multiplier().unwrap_or(1).into());
    let span = Span::Every(window.map(Micros).filter(|&window| window <= Micros::MAX)?);
    Some(match limit.requests_per_unit.into() {
        0 => Quota::Blocked,
        limit => Quota::FixedWindow(FixedWindow { limit, span }),
    })
}

/// A descriptor with the names of its attributes.
struct Named<'a> {
    descriptor: &'a Descriptor,
    joined_keys: SmallVec<[u8; 64]>,
    names: Vec<Cow<'a, str>>,
}

impl<'a> Named<'a> {
    fn new(descriptor: &'a Descriptor) -> Self {
        let keys = descriptor.entries.iter().map(|entry| entry.key.as_str());
        let mut joined_keys = SmallVec::new();
        for key in keys.clone() {
            joined_keys.extend_from_slice(key.as_bytes());
            joined_keys.push(b'.');
        }
        joined_keys.pop();
        Self { descriptor, joined_keys, names: envoy_attribute_names(keys) }
    }

    fn attributes<'s>(&'s self, domain: &'s [u8]) -> SmallVec<[Attribute<'s>; 8]> {
        let entries = self.names.iter().zip(&self.descriptor.entries);
        [(&b"domain"[..], domain), (b"descriptor", &self.joined_keys)]
            .into_iter()
            .chain(entries.map(|(name, entry)| (name.as_bytes(), &entry.value[..])))
            .collect()
    }
}
