//! The errors that a binding turns into its language's exceptions.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sluicegate::{RequestError, SettleError};

/// What kind of thing went wrong. It is exhaustive, so that no binding overlooks a new kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The options, the rules or the data directory cannot be used.
    Config,
    /// The request is malformed or past a limit.
    InvalidRequest,
    /// The id has been used for another request, or settled at another cost.
    Conflict,
    /// No admitted request has this id.
    UnknownId,
    /// The store could not be asked.
    StoreUnavailable,
    /// The limiter has been closed.
    Closed,
    /// A bug in sluicegate, or a lack of threads.
    Internal,
}

impl ErrorKind {
    /// The name that `bindings/cases.json` uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::InvalidRequest => "invalid-request",
            Self::Conflict => "conflict",
            Self::UnknownId => "unknown-id",
            Self::StoreUnavailable => "store-unavailable",
            Self::Closed => "closed",
            Self::Internal => "internal",
        }
    }
}

/// Why a call failed. A denial is an answer, not an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error whose message names the cause.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl ToString) -> Self {
        Self { kind, message: cause.to_string() }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[cold]
    pub(crate) fn of_request(error: &RequestError) -> Self {
        let kind = match error {
            RequestError::IdConflict => ErrorKind::Conflict,
            _ => ErrorKind::InvalidRequest,
        };
        Self::new(kind, error)
    }

    #[cold]
    pub(crate) fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(ErrorKind::Internal, format_args!("sluicegate panicked: {cause}"))
    }
}

impl From<sluicegate::Error> for Error {
    fn from(error: sluicegate::Error) -> Self {
        Self::new(ErrorKind::Config, error)
    }
}

impl From<SettleError> for Error {
    fn from(error: SettleError) -> Self {
        let kind = match error {
            SettleError::Unknown => ErrorKind::UnknownId,
            SettleError::Conflict => ErrorKind::Conflict,
            SettleError::StoreUnavailable => ErrorKind::StoreUnavailable,
            _ => ErrorKind::InvalidRequest,
        };
        Self::new(kind, error)
    }
}

/// Runs `work`, and turns a panic into an error, since unwinding into another runtime aborts it.
#[inline(always)]
pub fn catch<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::of_panic(panic)))
}
