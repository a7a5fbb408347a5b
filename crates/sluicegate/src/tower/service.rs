//! The service that asks the limiter.

use std::net::IpAddr;
use std::sync::{Arc, Once};
use std::task::{Context, Poll};

use http::{HeaderName, HeaderValue, Request, Response};
use sluicegate_core::engine::out_of_line;
use tower_service::Service;

use super::{Known, ResponseBody, ResponseFuture, Settings, refusal};
use crate::decision::ToDecision;
use crate::http::{Ambiguous, Attributes, Head};
use crate::{Decision, Pending, Rules};

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer). Clones share the limiter's buckets.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    settings: Arc<Settings>,
}

impl<S> RateLimit<S> {
    pub(super) fn new(inner: S, settings: Arc<Settings>) -> Self {
        Self { inner, settings }
    }
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, Request<In>>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let reports = self.settings.reports_admissions;
        match self.settings.check(&request) {
            Ok(Pending::Ready(decision)) if decision.wait().is_zero() => {
                ResponseFuture::decided(decision, &mut self.inner, request, reports)
            }
            Ok(pending) => {
                // The service that was polled ready is the one to call; its clone stays behind.
                let clone = self.inner.clone();
                let ready = std::mem::replace(&mut self.inner, clone);
                ResponseFuture::waiting(pending, ready, request, reports)
            }
            Err(ambiguous) => ResponseFuture::refused(refusal::bad(&ambiguous, request.headers())),
        }
    }
}

impl Settings {
    #[inline(always)]
    fn check<B>(&self, request: &Request<B>) -> Result<Pending<Decision>, Ambiguous> {
        let node = &self.limiter.node;
        let (local, mut attributes) = (node.local(), Attributes::default());
        let rules = local.active.policy.rules();
        attributes.fill(rules, &Head::of(request, self.client(rules, request)))?;
        let trace = request.headers().get(&TRACEPARENT).map_or(&[][..], HeaderValue::as_bytes);
        Ok(match request.extensions().get::<Known>() {
            None => {
                let request = crate::Request::new(&attributes).trace_id(trace);
                node.decide(&local, request.matching(), &request.label, node.now(), ToDecision)
            }
            Some(known) => out_of_line(|| self.check_known(known, &attributes, trace)),
        })
    }

    fn check_known(
        &self,
        known: &Known,
        carried: &Attributes<'_>,
        trace: &[u8],
    ) -> Pending<Decision> {
        let all = carried
            .after(known.attributes.iter().map(|(name, value)| (name.as_bytes(), &value[..])));
        self.limiter.ask(crate::Request::new(&all).cost(known.cost.unwrap_or(1)).trace_id(trace))
    }

    /// The client's address, if any rule reads it.
    #[inline]
    fn client<B>(&self, rules: &Rules, request: &Request<B>) -> Option<IpAddr> {
        static NO_PEER: Once = Once::new();
        rules.used_attributes().iter().find(|name| *name == "ip")?;
        let Some(peer) = (self.peer)(request.extensions()) else {
            NO_PEER.call_once(|| {
                tracing::warn!(
                    "the rules read `ip`, but a request has no peer address; with axum, serve \
                     `into_make_service_with_connect_info::<SocketAddr>()`"
                );
            });
            return None;
        };
        Some(self.proxies.client(peer.ip(), request.headers()))
    }
}
