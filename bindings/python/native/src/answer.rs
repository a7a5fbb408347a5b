//! What a check gives back. `_native.pyi` documents it.

use std::sync::Mutex;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use sluicegate_bindings::{self as shared, Answer, Error, HttpReply, http_outcome};

use crate::convert::{duration, exception, invalid};

#[pyclass(frozen, module = "sluicegate")]
pub(crate) struct Decision {
    decision: shared::Decision,
    #[pyo3(get)]
    ticket: Option<Py<Ticket>>,
}

impl Decision {
    #[inline(always)]
    pub(crate) fn of(py: Python<'_>, Answer { decision, ticket }: Answer) -> PyResult<Self> {
        let ticket = ticket.map(|ticket| Py::new(py, Ticket(Mutex::new(Some(ticket)))));
        Ok(Self { decision, ticket: ticket.transpose()? })
    }
}

#[pymethods]
impl Decision {
    #[getter]
    fn allowed(&self) -> bool {
        self.decision.is_allowed()
    }

    #[getter]
    fn reason(&self) -> Option<&'static str> {
        self.decision.reason().map(|reason| reason.as_str())
    }

    #[getter]
    fn rule(&self) -> Option<&str> {
        self.decision.rule()
    }

    #[getter]
    fn limit(&self) -> Option<u64> {
        self.decision.limit()
    }

    #[getter]
    fn remaining(&self) -> Option<u64> {
        self.decision.remaining()
    }

    #[getter]
    fn retry_after_ms(&self) -> Option<u64> {
        self.decision.retry_after_ms()
    }

    #[getter]
    fn reset_ms(&self) -> u64 {
        self.decision.reset_ms()
    }

    #[getter]
    fn wait_ms(&self) -> u64 {
        self.decision.wait_ms()
    }

    #[getter]
    fn degraded(&self) -> bool {
        self.decision.is_degraded()
    }

    #[getter]
    fn replayed(&self) -> bool {
        self.decision.is_replayed()
    }

    #[getter]
    fn would_deny(&self) -> Vec<&str> {
        self.decision.would_deny().iter().map(|rule| rule.as_str()).collect()
    }

    fn __bool__(&self) -> bool {
        self.decision.is_allowed()
    }

    fn __repr__(&self) -> String {
        format!("<Decision {}>", serde_json::to_string(&self.decision).expect("it is plain data"))
    }
}

/// What HTTP middleware is to do with a request.
#[pyclass(frozen, get_all, module = "sluicegate._native")]
pub(crate) struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
    /// `None` if the request could not be decided.
    decision: Option<Py<Decision>>,
}

impl Reply {
    pub(crate) fn of(py: Python<'_>, result: Result<Answer, Error>) -> PyResult<Self> {
        let HttpReply { status, headers, body } = HttpReply::of(&result);
        let decision = result.ok().map(|answer| Py::new(py, Decision::of(py, answer)?));
        Ok(Self { status, headers, body, decision: decision.transpose()? })
    }
}

/// Its lock is only taken under the GIL, so no `fork` finds it held.
#[pyclass(frozen, module = "sluicegate")]
pub(crate) struct Ticket(Mutex<Option<shared::Ticket>>);

impl Ticket {
    fn end(&self, end: impl FnOnce(shared::Ticket) -> Result<(), Error>) -> PyResult<()> {
        let open = self.0.lock().expect("nothing panics under it").take();
        open.map_or(Ok(()), end).map_err(exception)
    }
}

#[pymethods]
impl Ticket {
    #[pyo3(signature = (outcome = "unstated", latency = None))]
    fn done(&self, outcome: &str, latency: Option<f64>) -> PyResult<()> {
        let outcome = serde_json::from_value(outcome.into()).map_err(invalid)?;
        let latency = latency.map(duration).transpose()?;
        self.end(|ticket| ticket.done(outcome, latency))
    }

    fn done_with_status(&self, status: u16, latency: f64) -> PyResult<()> {
        let latency = duration(latency)?;
        self.end(|ticket| ticket.done(http_outcome(status), Some(latency)))
    }

    #[pyo3(signature = (after = 0.0))]
    fn abandon(&self, after: f64) -> PyResult<()> {
        let after = duration(after)?;
        self.end(|ticket| ticket.abandon(after))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, raised, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        raised: Option<&Bound<'_, PyAny>>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        match raised {
            None => self.done("unstated", None),
            Some(raised) if raised.is_instance_of::<PyException>() => self.done("error", None),
            Some(_) => self.abandon(0.0),
        }
    }
}
