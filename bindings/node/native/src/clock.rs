//! A clock for tests.

use napi_derive::napi;
use sluicegate_bindings::{self as shared, Timestamp};

use crate::{Result, duration};

#[napi]
pub struct ManualClock {
    pub(crate) inner: shared::ManualClock,
}

#[napi]
impl ManualClock {
    #[napi(constructor)]
    pub fn new(now_ms: Option<f64>) -> Result<Self> {
        let clock = Self { inner: shared::ManualClock::at(Timestamp::EPOCH) };
        clock.advance(now_ms.unwrap_or_default()).map(|()| clock)
    }

    #[napi]
    pub fn advance(&self, milliseconds: f64) -> Result<()> {
        // Whole seconds apart, since a date's milliseconds do not survive a division.
        let rest = milliseconds % 1000.0;
        self.inner.advance(duration(milliseconds - rest)? + duration(rest)?);
        Ok(())
    }
}
