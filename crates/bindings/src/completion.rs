//! Getting an answer that has to come from a shared store.

use std::panic::AssertUnwindSafe;

use futures_channel::mpsc::{self, UnboundedSender};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use sluicegate::Pending;

use crate::fork::PerProcess;
use crate::{Error, ErrorKind, catch};

/// The queue of the thread that runs callbacks. What waits in it is bounded by the store's queue.
static COMPLETER: PerProcess<UnboundedSender<BoxFuture<'static, ()>>> = PerProcess::new();

/// Blocks this thread until the answer is there, which is within a second unless the store's timeout
/// is longer.
#[inline]
pub fn wait<T: Send + 'static>(pending: Pending<Result<T, Error>>) -> Result<T, Error> {
    catch(|| pending.wait())
}

/// Returns at once, and gives the answer to `callback` exactly once.
///
/// An answer that is ready is given on this thread, and any other on one background thread that all
/// limiters share. So `callback` should only hand the answer over to its language's runtime.
pub fn complete<T: Send + 'static>(
    pending: Pending<Result<T, Error>>,
    callback: impl FnOnce(Result<T, Error>) + Send + 'static,
) {
    let future = match pending {
        Pending::Ready(result) => return callback(result),
        Pending::Later(future) => AssertUnwindSafe(future).catch_unwind(),
    };
    let completer = match COMPLETER.get_or_make(start_completer) {
        Ok(completer) => completer,
        Err(error) => return callback(Err(error)),
    };
    let task = future.map(|result| {
        let result = result.unwrap_or_else(|panic| Err(Error::of_panic(panic)));
        // The panic of one callback has been printed, and must not take the others with it.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| callback(result)));
    });
    completer.unbounded_send(task.boxed()).expect("the thread lives as long as its queue");
}

fn start_completer() -> Result<UnboundedSender<BoxFuture<'static, ()>>, Error> {
    let (queue, tasks) = mpsc::unbounded();
    spawn("sluicegate-complete", || pollster::block_on(tasks.for_each_concurrent(None, |it| it)))?;
    Ok(queue)
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    let failed = |cause| Error::new(ErrorKind::Internal, format_args!("starting {name}: {cause}"));
    thread.map(drop).map_err(failed)
}
