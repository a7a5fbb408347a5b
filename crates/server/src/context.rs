//! What every front end is given.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sluicegate::http::{Ambiguous, Attributes, Head, Headers, TrustedProxies, traceparent};
use sluicegate::internal::Internal;
use sluicegate::{Attribute, Decision, Item, Limiter, Pending, Request, RequestError};

use crate::access::Access;
use crate::config::{Config, Recorder};
use crate::error::Error;
use crate::net::Tls;
use crate::observe::Observer;
use crate::watched::Reload;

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

    /// Records and decides a request. Its id and trace id may be empty. One that is not well formed
    /// has a [`Decision::error`].
    #[inline]
    pub(crate) fn check(
        &self,
        attributes: &[Attribute<'_>],
        cost: u64,
        id: &[u8],
        trace_id: &[u8],
    ) -> Pending<Decision> {
        self.record(attributes, cost);
        self.limiter.ask(Request::new(attributes).cost(cost).id(id).trace_id(trace_id))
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
    ) -> Result<Pending<Decision>, Ambiguous> {
        let rules = self.limiter.rules();
        let read = Attributes::read(&rules, head)?;
        let attributes = read.after(given.iter().copied());
        if let Some(recorder) = self.recorder_of(&attributes, cost) {
            // The record must work without rules, so it is also shown what none of them reads.
            recorder(
                self.limiter.now(),
                &Attributes::read_all(&rules, head).after(given.iter().copied()),
                cost,
            );
        }
        Ok(self
            .limiter
            .decide_traced(&[terms(Item::new(&attributes, cost))], traceparent(head.headers)))
    }

    /// Shows a request to the recorder, if it is well formed. A front end that makes its own
    /// [`Item`]s calls this for each.
    #[inline]
    pub(crate) fn record(&self, attributes: &[Attribute<'_>], cost: u64) {
        if let Some(recorder) = self.recorder_of(attributes, cost) {
            recorder(self.limiter.now(), attributes, cost);
        }
    }

    #[inline]
    fn recorder_of(&self, attributes: &[Attribute<'_>], cost: u64) -> Option<&Recorder> {
        self.recorder
            .as_ref()
            .filter(|_| RequestError::check(attributes.iter().copied(), cost).is_ok())
    }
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
