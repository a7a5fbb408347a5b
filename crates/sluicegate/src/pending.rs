//! An answer that may have to wait for a shared store.

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture, Either};
use sluicegate_core::engine::out_of_line;

/// An answer that is ready, or on its way from a shared store. `.await` it on any runtime, or
/// [`wait`](Self::wait) for it.
///
/// The work has already been handed to the store, in the order of the calls, and goes ahead even if
/// this is dropped.
#[must_use]
pub enum Pending<T> {
    /// No store had to be waited for.
    Ready(T),
    /// Finishes within the store's timeout.
    Later(BoxFuture<'static, T>),
}

impl<T: Send + 'static> Pending<T> {
    /// Blocks this thread until the answer is there.
    #[inline(always)]
    pub fn wait(self) -> T {
        match self {
            Self::Ready(value) => value,
            Self::Later(future) => out_of_line(move || pollster::block_on(future)),
        }
    }

    /// Transforms the answer once it is there.
    #[inline]
    pub fn map<U>(self, transform: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        match self {
            Self::Ready(value) => Pending::Ready(transform(value)),
            Self::Later(future) => Pending::Later(future.map(transform).boxed()),
        }
    }

    /// Starts a further step once the answer is there.
    #[inline]
    pub fn then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Pending<U> + Send + 'static,
    ) -> Pending<U> {
        match self {
            Self::Ready(value) => next(value),
            Self::Later(future) => {
                Pending::Later(future.then(|value| next(value).into_future()).boxed())
            }
        }
    }
}

impl<T> IntoFuture for Pending<T> {
    type Output = T;
    type IntoFuture = Either<future::Ready<T>, BoxFuture<'static, T>>;

    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        match self {
            Self::Ready(value) => Either::Left(future::ready(value)),
            Self::Later(future) => Either::Right(future),
        }
    }
}
