//! Values that belong to one process.
//!
//! The child of a `fork` has a copy of its parent's memory, but none of its threads. A limiter there
//! would wait for ever for its store, could find a lock held, and would spend the leases that its
//! parent is spending too. So the child neither uses nor drops what it inherited.

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use crate::Error;

/// How many forks lie between the process that loaded this library and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// One process in a line of parents and children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process(u64);

impl Process {
    #[inline(always)]
    pub(crate) fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }
}

/// A value that each process makes for itself. It takes no lock, which a child could inherit held.
pub(crate) struct PerProcess<T>(OnceBox<Owned<T>>);

struct Owned<T> {
    owner: Process,
    /// `None` only while it is being dropped.
    value: Option<T>,
    /// The value of the next process down the line that made one.
    child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// This process's value, if it has made one.
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        let (mut owned, current) = (self.0.get()?, Process::current());
        while owned.owner != current {
            owned = owned.child.0.get()?;
        }
        owned.value.as_ref()
    }

    /// This process's value. If threads race to make it, all values but one are dropped.
    #[inline(always)]
    pub(crate) fn get_or_make(&self, make: impl FnOnce() -> Result<T, Error>) -> Result<&T, Error> {
        match self.get() {
            Some(value) => Ok(value),
            None => self.make(make),
        }
    }

    #[cold]
    fn make(&self, make: impl FnOnce() -> Result<T, Error>) -> Result<&T, Error> {
        count_forks();
        let (mut last, owner) = (self, Process::current());
        while let Some(inherited) = last.0.get().filter(|owned| owned.owner != owner) {
            last = &inherited.child;
        }
        let own = |value| Box::new(Owned { owner, value: Some(value), child: Self::new() });
        let owned = last.0.get_or_try_init(|| make().map(own))?;
        Ok(owned.value.as_ref().expect("it is not being dropped"))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.owner != Process::current() {
            mem::forget(self.value.take());
        }
    }
}

#[cfg(unix)]
#[expect(unsafe_code, reason = "only the C library can tell of a fork")]
fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        // The forking thread's generator was copied, so siblings would draw the same ids.
        let _ = rand::rng().reseed();
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler takes no lock of ours, and the C library's allocator works after a fork.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[cfg(not(unix))]
fn count_forks() {}
