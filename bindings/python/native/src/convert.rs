//! Python's arguments as the engine's, and the engine's errors as Python's.

use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyInt, PyMapping, PyString};
use sluicegate_bindings::{Attribute, Error, ErrorKind};
use smallvec::SmallVec;

pyo3::import_exception!(sluicegate._errors, ClosedError);
pyo3::import_exception!(sluicegate._errors, ConfigError);
pyo3::import_exception!(sluicegate._errors, ConflictError);
pyo3::import_exception!(sluicegate._errors, InvalidRequestError);
pyo3::import_exception!(sluicegate._errors, SluicegateError);
pyo3::import_exception!(sluicegate._errors, StoreUnavailableError);
pyo3::import_exception!(sluicegate._errors, UnknownIdError);

#[cold]
pub(crate) fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Config => ConfigError::new_err(message),
        ErrorKind::InvalidRequest => InvalidRequestError::new_err(message),
        ErrorKind::Conflict => ConflictError::new_err(message),
        ErrorKind::UnknownId => UnknownIdError::new_err(message),
        ErrorKind::StoreUnavailable => StoreUnavailableError::new_err(message),
        ErrorKind::Closed => ClosedError::new_err(message),
        ErrorKind::Internal => SluicegateError::new_err(message),
    }
}

#[cold]
pub(crate) fn invalid(cause: impl ToString) -> PyErr {
    InvalidRequestError::new_err(cause.to_string())
}

/// A number of tokens.
#[derive(Clone, Copy)]
pub(crate) struct Cost(pub(crate) u64);

impl FromPyObject<'_, '_> for Cost {
    type Error = PyErr;

    fn extract(cost: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let refuse = |_| invalid(format_args!("a cost is a whole number, 0 or more: {:?}", *cost));
        cost.extract().map(Self).map_err(refuse)
    }
}

pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| invalid("a time is in seconds, 0 or more"))
}

/// Shows `work` a mapping's items as bytes, which stay in Python's own objects.
#[inline(always)]
pub(crate) fn with_attributes<T>(
    mapping: &Bound<'_, PyAny>,
    work: impl FnOnce(&[Attribute<'_>]) -> T,
) -> PyResult<T> {
    let mut items = SmallVec::<[_; 8]>::new();
    // Under the stable ABI only the test for an exact type is no call into Python.
    match mapping.cast_exact::<PyDict>() {
        Ok(dict) => dict.iter().for_each(|item| items.push(item)),
        Err(_) => {
            for item in mapping.cast::<PyMapping>()?.items()? {
                items.push(item.extract()?);
            }
        }
    }
    for (name, value) in &mut items {
        if !value.is_exact_instance_of::<PyString>() {
            *value = as_text(name, value)?;
        }
    }
    let mut attributes = SmallVec::<[Attribute<'_>; 8]>::new();
    for (name, value) in items.iter().filter(|(_, value)| !value.is_none()) {
        attributes.push((bytes(name)?, bytes(value)?));
    }
    Ok(work(&attributes))
}

/// A whole number or a truth value counts as its text in JSON, as in the HTTP API.
#[cold]
fn as_text<'py>(
    name: &Bound<'py, PyAny>,
    value: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    if value.is_none() || value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>() {
        Ok(value.clone())
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Ok(PyString::new(py, &flag.is_true().to_string()).into_any())
    } else if value.is_instance_of::<PyInt>() {
        // An enumeration's own `str` may be its name.
        py.get_type::<PyInt>().call_method1("__repr__", (value,))
    } else {
        let kind = value.get_type().name()?;
        let cause = format!("the attribute {name:?} must be str, bytes, int or None, not {kind}");
        Err(PyTypeError::new_err(cause))
    }
}

#[inline(always)]
pub(crate) fn bytes<'a>(text: &'a Bound<'_, PyAny>) -> PyResult<&'a [u8]> {
    let text = if let Ok(text) = text.cast_exact::<PyString>() {
        text
    } else if let Ok(bytes) = text.cast::<PyBytes>() {
        return Ok(bytes.as_bytes());
    } else {
        text.cast::<PyString>()?
    };
    text.to_str().map(str::as_bytes).map_err(invalid)
}
