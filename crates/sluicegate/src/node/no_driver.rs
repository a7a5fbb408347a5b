//! What stands for the driver in a build without shared stores.

use std::sync::Arc;

use sluicegate_core::fleet::Fleet;
use sluicegate_core::store::Failure;
use sluicegate_stores::Backend;

use crate::Error;
use crate::clock::Clock;
use crate::pending::Pending;
use crate::store::StoreStatus;

/// There is none: no backend opens in this build.
pub(crate) enum Driver {}

impl Driver {
    pub(crate) fn start(_: Arc<dyn Backend>, _: Arc<Fleet>, _: Clock) -> Result<Self, Error> {
        Err(Error::Store("a shared store needs sluicegate's `redis` or `remote` feature".into()))
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        match *self {}
    }

    pub(crate) fn call<T, F>(
        &self,
        _: impl FnOnce(Arc<dyn Backend>) -> F,
    ) -> Pending<Result<T, Failure>>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        match *self {}
    }

    pub(crate) fn status(&self) -> StoreStatus {
        match *self {}
    }

    pub(crate) fn close(&self) {
        match *self {}
    }
}
