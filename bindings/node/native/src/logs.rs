//! The engine's log. Until a logger is set, warnings and errors go to standard error.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use napi::Status;
use napi::bindgen_prelude::FnArgs;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use sluicegate_bindings::{Level, forward_logs};

type Line = FnArgs<(&'static str, String)>;
/// It is weak, so that it keeps no process alive, and its queue is bounded.
type Logger = ThreadsafeFunction<Line, (), Line, Status, false, true, 1024>;

static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

#[napi]
#[cfg_attr(test, allow(dead_code, reason = "a test build registers nothing with Node"))]
pub fn set_logger(logger: Logger) {
    *LOGGER.lock().unwrap_or_else(PoisonError::into_inner) = Some(logger);
}

pub(crate) fn start() {
    forward_logs(|level, line| {
        let name = match level {
            Level::Info => "info",
            Level::Warning => "warn",
            Level::Error => "error",
        };
        let is_taken =
            LOGGER.lock().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(|it| {
                it.call((name, line.to_owned()).into(), ThreadsafeFunctionCallMode::NonBlocking)
                    == Status::Ok
            });
        if !is_taken && level != Level::Info {
            let _ = writeln!(std::io::stderr(), "sluicegate: {line}");
        }
    });
}
