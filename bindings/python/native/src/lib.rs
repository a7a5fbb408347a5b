//! `sluicegate._native`, which translates between Python's values and `sluicegate-bindings`.

mod answer;
mod convert;
mod limiter;
mod pending;

use pyo3::prelude::*;
use sluicegate_bindings::{Level, forward_logs};

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<answer::Decision>()?;
    module.add_class::<answer::Reply>()?;
    module.add_class::<answer::Ticket>()?;
    module.add_class::<limiter::Limiter>()?;
    module.add_class::<limiter::ManualClock>()?;
    module.add_class::<pending::Pending>()?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;

    let logging = module.py().import("logging")?;
    let logger = logging.call_method1("getLogger", ("sluicegate",))?.unbind();
    forward_logs(move |level, line| {
        let method = match level {
            Level::Info => "info",
            Level::Warning => "warning",
            Level::Error => "error",
        };
        Python::try_attach(|py| {
            if let Err(error) = logger.call_method1(py, method, (line,)) {
                error.write_unraisable(py, None);
            }
        });
    });
    Ok(())
}
