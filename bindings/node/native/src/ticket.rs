//! A call in flight.

use napi_derive::napi;
use sluicegate_bindings::{self as shared, Outcome, http_outcome};

use crate::{Result, duration, invalid, thrown};

#[napi]
pub struct Ticket {
    open: Option<shared::Ticket>,
}

impl From<shared::Ticket> for Ticket {
    fn from(ticket: shared::Ticket) -> Self {
        Self { open: Some(ticket) }
    }
}

#[napi]
impl Ticket {
    #[napi]
    pub fn done(&mut self, outcome: Option<String>, latency_ms: Option<f64>) -> Result<()> {
        let outcome = outcome.map(|word| serde_json::from_value(word.into())).transpose();
        self.end(outcome.map_err(invalid)?.unwrap_or(Outcome::Unstated), latency_ms)
    }

    #[napi]
    pub fn abandon(&mut self, after_ms: Option<f64>) -> Result<()> {
        let after = duration(after_ms.unwrap_or_default())?;
        self.open.take().map_or(Ok(()), |ticket| ticket.abandon(after)).map_err(thrown)
    }

    #[napi]
    pub fn done_with_status(&mut self, status: u16, latency_ms: f64) -> Result<()> {
        self.end(http_outcome(status), Some(latency_ms))
    }

    fn end(&mut self, outcome: Outcome, latency_ms: Option<f64>) -> Result<()> {
        let latency = latency_ms.map(duration).transpose()?;
        self.open.take().map_or(Ok(()), |ticket| ticket.done(outcome, latency)).map_err(thrown)
    }
}
