//! Ending a ticket from what became of its request.

use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};

use super::refusal::GRPC_STATUS;
use crate::{Outcome, Ticket};

/// A request that holds a ticket, which ends when this is dropped.
///
/// Its latency runs from the call of the service to the head of the response, so neither a leaky
/// bucket's wait nor a slow reader counts against the backend.
pub(super) struct Call(Box<Progress>);

struct Progress {
    ticket: Option<Ticket>,
    started: Option<Instant>,
    latency: Option<Duration>,
    outcome: Option<Outcome>,
}

impl Call {
    pub(super) fn new(ticket: Ticket) -> Self {
        let ticket = Some(ticket);
        Self(Box::new(Progress { ticket, started: None, latency: None, outcome: None }))
    }

    pub(super) fn start(&mut self) {
        self.0.started = Some(Instant::now());
    }

    pub(super) fn answered<B>(mut self, response: &Response<B>) -> Self {
        let kind = response.headers().get(CONTENT_TYPE);
        let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let outcome = match crate::http::outcome(response.status().as_u16()) {
            // Every gRPC response has the status 200, and says later how it went.
            Outcome::Ok if is_grpc => Outcome::Unstated,
            outcome => outcome,
        };
        (self.0.latency, self.0.outcome) = (Some(self.latency()), Some(outcome));
        self.read_grpc_status(response.headers());
        self
    }

    pub(super) fn read_grpc_status(&mut self, headers: &HeaderMap) {
        let status = headers.get(&GRPC_STATUS).filter(|_| self.0.outcome != Some(Outcome::Error));
        let Some(status) = status else { return };
        let code = status.to_str().ok().and_then(|code| code.parse().ok());
        self.0.outcome = Some(code.map_or(Outcome::Unstated, crate::http::grpc_outcome));
    }

    pub(super) fn fail(&mut self) {
        self.0.outcome = Some(Outcome::Error);
    }

    fn latency(&self) -> Duration {
        self.0.latency.or(self.0.started.map(|started| started.elapsed())).unwrap_or_default()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail();
        }
        let Some(ticket) = self.0.ticket.take() else { return };
        match self.0.outcome {
            Some(outcome) => ticket.done(outcome, Some(self.latency())),
            None => ticket.abandon(self.latency()),
        }
    }
}
