//! What every front end is given.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sluicegate::http::{Ambiguous, Attributes, Head, Headers, TrustedProxies, traceparent};
use sluicegate::internal::Internal;
use sluicegate::{Attribute, Decision, Item, Limiter, Pending, Request};
use sluicegate_core::TOKENS_MAX;
use smallvec::SmallVec;

use crate::access::Access;
use crate::config::{Config, Recorder};
use crate::error::Error;
use crate::net::Tls;
use crate::observe::Observer;
use crate::watched::Reload;

/// The most attributes in one request.
pub(crate) const ATTRIBUTES_MAX: usize = 64;
/// The longest attribute name.
pub(crate) const NAME_BYTES_MAX: usize = 256;
/// The longest attribute value: twice the longest URL that common web servers take. A longer one is
/// refused, since cutting it short would merge two callers.
pub(crate) const VALUE_BYTES_MAX: usize = 16 * 1024;

/// Why a request is not well formed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadRequest {
    #[error("cost must be a whole number from 0 to {TOKENS_MAX}")]
    Cost,
    #[error("a request may have at most {ATTRIBUTES_MAX} attributes")]
    TooManyAttributes,
    #[error("an attribute's name must have 1 to {NAME_BYTES_MAX} bytes")]
    Name,
    #[error("the value of attribute {0:?} is longer than {VALUE_BYTES_MAX} bytes")]
    LongValue(String),
    #[error("attribute {0:?} is given twice")]
    Repeated(String),
    #[error(transparent)]
    Ambiguous(#[from] Ambiguous),
}

/// The limiter, and what the front ends share around it.
pub(crate) struct Context {
    pub(crate) limiter: Limiter,
    pub(crate) access: Access,
    pub(crate) tls: Option<Tls>,
    pub(crate) observer: Observer,
    pub(crate) trusted_proxies: TrustedProxies,
    /// See [`Config::client_timeout`].
    pub(crate) client_timeout: Duration,
    recorder: Option<Recorder>,
    is_stopping: AtomicBool,
}

impl Context {
    pub(crate) fn new(limiter: Limiter, config: Config) -> Result<Self, Error> {
        limiter.denials().gather_from_fleet();
        Ok(Self {
            access: config.access()?,
            observer: Observer::new(&limiter, config.observe)?,
            trusted_proxies: config.trusted_proxies,
            client_timeout: config.client_timeout,
            recorder: config.recorder,
            tls: config.tls,
            is_stopping: AtomicBool::new(false),
            limiter,
        })
    }

    /// Whether rules are loaded and the store has answered or timed out, and the server is not stopping.
    pub(crate) fn is_ready(&self) -> bool {
        !self.is_stopping() && self.limiter.live().is_ready()
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Makes readiness probes fail from now on.
    pub(crate) fn announce_stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Reads the token files and the certificate again. It blocks.
    pub(crate) fn reload(&self, when: Reload) {
        let mut faults = self.access.reload(when);
        faults.extend(self.tls.as_ref().and_then(|tls| tls.reload(when)));
        self.observer.set_credential_faults(faults);
    }

    /// Validates, records and decides a request. The trace id may be empty.
    #[inline]
    pub(crate) fn check(
        &self,
        attributes: &[Attribute<'_>],
        cost: u64,
        trace_id: &[u8],
    ) -> Result<Pending<Decision>, BadRequest> {
        self.accept(attributes, cost)?;
        Ok(self.limiter.ask(Request::new(attributes).cost(cost).trace_id(trace_id)))
    }

    /// As [`check`](Self::check), for the head of a request that a gateway has received. Attributes
    /// that the gateway has `given` outrank those in the head, and `terms` may change the item.
    #[inline]
    pub(crate) fn check_head<H: Headers + ?Sized>(
        &self,
        head: &Head<'_, H>,
        given: &[Attribute<'_>],
        cost: u64,
        terms: impl for<'a> FnOnce(Item<'a>) -> Item<'a>,
    ) -> Result<Pending<Decision>, BadRequest> {
        let rules = self.limiter.rules();
        let read = Attributes::read(&rules, head)?;
        let attributes = merge(given, &read);
        validate(&attributes, cost)?;
        if let Some(recorder) = &self.recorder {
            // The record must work without rules, so it is also shown what none of them reads.
            recorder(self.limiter.now(), &merge(given, &Attributes::read_all(&rules, head)), cost);
        }
        Ok(self
            .limiter
            .decide_traced(&[terms(Item::new(&attributes, cost))], traceparent(head.headers)))
    }

    /// Validates and records a request. A front end that makes its own [`Item`](sluicegate::Item)s
    /// calls this for each, and then the limiter.
    #[inline]
    pub(crate) fn accept(&self, attributes: &[Attribute<'_>], cost: u64) -> Result<(), BadRequest> {
        validate(attributes, cost)?;
        if let Some(recorder) = &self.recorder {
            recorder(self.limiter.now(), attributes, cost);
        }
        Ok(())
    }
}

#[inline]
fn merge<'a>(given: &[Attribute<'a>], read: &'a Attributes<'_>) -> SmallVec<[Attribute<'a>; 8]> {
    let read = read.iter().map(|(name, value)| (name.as_bytes(), value.as_ref()));
    let others = read.filter(|&(name, _)| given.iter().all(|&(taken, _)| taken != name));
    given.iter().copied().chain(others).collect()
}

/// Holds a request to the limits that all front ends share.
#[inline]
pub(crate) fn validate(attributes: &[Attribute<'_>], cost: u64) -> Result<(), BadRequest> {
    if cost > TOKENS_MAX {
        return Err(BadRequest::Cost);
    }
    if attributes.len() > ATTRIBUTES_MAX {
        return Err(BadRequest::TooManyAttributes);
    }
    for (position, &(name, value)) in attributes.iter().enumerate() {
        let named = || String::from_utf8_lossy(name).into_owned();
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) {
            return Err(BadRequest::Name);
        }
        if value.len() > VALUE_BYTES_MAX {
            return Err(BadRequest::LongValue(named()));
        }
        if attributes[..position].iter().any(|&(earlier, _)| earlier == name) {
            return Err(BadRequest::Repeated(named()));
        }
    }
    Ok(())
}

/// A decision with its ticket as text, for a caller in another process.
#[inline]
pub(crate) fn with_ticket(mut decision: Decision) -> Pending<(Decision, Option<String>)> {
    match decision.take_ticket() {
        Some(ticket) => ticket.detach().map(|ticket| (decision, Some(ticket))),
        None => Pending::Ready((decision, None)),
    }
}

/// The latency that a caller reports, if its number is one.
pub(crate) fn latency(milliseconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(milliseconds / 1000.0).ok()
}
