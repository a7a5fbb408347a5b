//! The lock around a shard.

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// A shard is held for tens of nanoseconds, so waiting threads give up their turn instead of
/// sleeping. That lets the holder unlock with a plain store, where a lock with sleepers needs a second
/// locked instruction, and a thread that finds the lock taken leaves its cache line alone for a while.
pub(crate) type Lock<T> = SpinMutex<T, Yield>;
pub(crate) type Guard<'a, T> = SpinMutexGuard<'a, T, Yield>;

pub(crate) struct Yield;

impl spin::RelaxStrategy for Yield {
    #[cold]
    fn relax() {
        std::thread::yield_now();
    }
}
