//! An answer that has to come from a shared store, for a thread or an event loop to wait for.

use std::sync::Mutex;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use sluicegate_bindings::{self as shared, Error, complete, wait};

use crate::convert::exception;

/// Makes Python's value of a result, once there is a thread with the GIL to do it on.
type Finish = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen, generic, module = "sluicegate._native")]
pub(crate) struct Pending(Mutex<Option<shared::Pending<Result<Finish, Error>>>>);

/// What `finish` makes of the result if that is there already, and else a [`Pending`] for it.
#[inline(always)]
pub(crate) fn ready_or_pending<T: Send + 'static, Value: for<'py> IntoPyObject<'py> + 'static>(
    py: Python<'_>,
    pending: shared::Pending<T>,
    finish: fn(Python<'_>, T) -> PyResult<Value>,
) -> PyResult<Py<PyAny>> {
    if let shared::Pending::Ready(result) = pending {
        return finish(py, result)?.into_py_any(py);
    }
    let later = pending.map(move |result| {
        Ok(Box::new(move |py: Python<'_>| finish(py, result)?.into_py_any(py)) as Finish)
    });
    Pending(Mutex::new(Some(later))).into_py_any(py)
}

impl Pending {
    fn take(&self) -> PyResult<shared::Pending<Result<Finish, Error>>> {
        let pending = self.0.lock().expect("nothing panics under it").take();
        pending.ok_or_else(|| PyRuntimeError::new_err("this answer has been waited for already"))
    }
}

#[pymethods]
impl Pending {
    /// Waits without the GIL.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let pending = self.take()?;
        py.detach(|| wait(pending)).map_err(exception)?(py)
    }

    /// Gives `callback`, on another thread, a `Pending` whose `wait` returns at once.
    fn when_ready(&self, callback: Py<PyAny>) -> PyResult<()> {
        complete(self.take()?, move |result| {
            let ready = Self(Mutex::new(Some(shared::Pending::Ready(result))));
            Python::try_attach(move |py| {
                if let Err(error) = callback.call1(py, (ready,)) {
                    error.write_unraisable(py, None);
                }
            });
        });
        Ok(())
    }
}
