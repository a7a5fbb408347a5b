//! The addon, which translates between JavaScript's values and `sluicegate-bindings`. `src/native.ts`
//! declares what it exports.

mod clock;
mod engine;
mod exchange;
mod later;
mod logs;
mod spelling;
mod ticket;

use std::time::Duration;

use sluicegate_bindings::{Error, ErrorKind};

/// What is thrown has the kind of error as its `code`.
type Result<T> = napi::Result<T, &'static str>;

#[cold]
fn thrown(error: Error) -> napi::Error<&'static str> {
    napi::Error::new(error.kind().as_str(), error)
}

#[cold]
fn invalid(cause: impl ToString) -> napi::Error<&'static str> {
    thrown(Error::new(ErrorKind::InvalidRequest, cause))
}

#[cold]
fn internal(cause: impl ToString) -> napi::Error<&'static str> {
    thrown(Error::new(ErrorKind::Internal, cause))
}

fn duration(milliseconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(milliseconds / 1000.0)
        .map_err(|_| invalid("a time is in milliseconds, 0 or more"))
}
