//! The base class of `sluicegate.Limiter`. `_native.pyi` documents it.

use pyo3::prelude::*;
use sluicegate_bindings::{
    self as shared, Answer, Error, HttpHead, Options, Pending, Request, Timestamp, wait,
};

use crate::answer::{Decision, Reply};
use crate::convert::{Cost, bytes, duration, exception, with_attributes};
use crate::pending::ready_or_pending;

#[pyclass(frozen, subclass, module = "sluicegate._native")]
pub(crate) struct Limiter(shared::Limiter);

/// The method, target, peer and headers of an HTTP request.
type Head<'py> = (Text<'py>, Text<'py>, Text<'py>, Vec<(Text<'py>, Text<'py>)>);
type Text<'py> = Bound<'py, PyAny>;

impl Limiter {
    /// In the child of a `fork`, starts the engine without the GIL.
    #[inline(always)]
    fn started(&self, py: Python<'_>) -> &shared::Limiter {
        if !self.0.is_started() {
            // The call that follows reports a failure.
            let _ = py.detach(|| self.0.engine().map(drop));
        }
        &self.0
    }

    #[inline(always)]
    fn begin(
        &self,
        attributes: &Bound<'_, PyAny>,
        cost: Cost,
        id: Option<&str>,
        http: Option<HttpHead<'_>>,
    ) -> PyResult<Pending<Result<Answer, Error>>> {
        let limiter = self.started(attributes.py());
        with_attributes(attributes, |attributes| {
            let mut request = Request::new(attributes);
            (request.cost, request.id, request.http) = (cost.0, id.map(str::as_bytes), http);
            limiter.check(&request)
        })
    }
}

#[inline(always)]
fn decision(py: Python<'_>, result: Result<Answer, Error>) -> PyResult<Decision> {
    Decision::of(py, result.map_err(exception)?)
}

#[pymethods]
impl Limiter {
    #[new]
    fn new(
        py: Python<'_>,
        settings: Vec<(String, String)>,
        clock: Option<&ManualClock>,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        settings.iter().try_for_each(|(name, text)| options.set(name, text)).map_err(exception)?;
        if let Some(clock) = clock {
            options.set_clock(clock.0.clone());
        }
        py.detach(|| shared::Limiter::open(options)).map(Self).map_err(exception)
    }

    /// Decides a request, and charges it if it is allowed. Other threads run while it waits.
    #[pyo3(signature = (attributes, cost = Cost(1), id = None))]
    fn check(
        &self,
        attributes: &Bound<'_, PyAny>,
        cost: Cost,
        id: Option<&str>,
    ) -> PyResult<Decision> {
        let py = attributes.py();
        match self.begin(attributes, cost, id, None)? {
            Pending::Ready(result) => decision(py, result),
            later => decision(py, py.detach(|| wait(later))),
        }
    }

    fn _begin_check(
        &self,
        attributes: &Bound<'_, PyAny>,
        cost: Cost,
        id: Option<&str>,
    ) -> PyResult<Py<PyAny>> {
        ready_or_pending(attributes.py(), self.begin(attributes, cost, id, None)?, decision)
    }

    fn _begin_http(
        &self,
        head: Head<'_>,
        attributes: &Bound<'_, PyAny>,
        cost: Cost,
    ) -> PyResult<Py<PyAny>> {
        let (method, target, peer, headers) = &head;
        let headers = headers.iter().map(|(name, value)| Ok((bytes(name)?, bytes(value)?)));
        let head = HttpHead {
            method: bytes(method)?,
            target: bytes(target)?,
            host: None,
            peer: Some(bytes(peer)?),
            headers: &headers.collect::<PyResult<Vec<_>>>()?,
        };
        ready_or_pending(
            attributes.py(),
            self.begin(attributes, cost, None, Some(head))?,
            Reply::of,
        )
    }

    fn _begin_settle(&self, py: Python<'_>, id: &str, cost: Cost) -> PyResult<Py<PyAny>> {
        let pending = self.started(py).settle(id.as_bytes(), cost.0);
        ready_or_pending(py, pending, |py, result| result.map(|()| py.None()).map_err(exception))
    }

    #[getter]
    fn _is_started(&self) -> bool {
        self.0.is_started()
    }

    fn _start(&self, py: Python<'_>) {
        self.started(py);
    }

    fn _status(&self, py: Python<'_>) -> PyResult<String> {
        let status = py.detach(|| self.0.status()).map_err(exception)?;
        Ok(serde_json::to_string(&status).expect("it is plain data"))
    }

    /// Hands leases back, or saves usage. Later checks raise `ClosedError`.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.close()).map_err(exception)
    }
}

#[pyclass(frozen, module = "sluicegate")]
pub(crate) struct ManualClock(shared::ManualClock);

#[pymethods]
impl ManualClock {
    #[new]
    #[pyo3(signature = (now = 0.0))]
    fn new(now: f64) -> PyResult<Self> {
        let clock = Self(shared::ManualClock::at(Timestamp::EPOCH));
        clock.advance(now).map(|()| clock)
    }

    fn advance(&self, seconds: f64) -> PyResult<()> {
        duration(seconds).map(|by| self.0.advance(by))
    }
}
