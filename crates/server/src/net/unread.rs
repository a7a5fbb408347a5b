//! The bound on replies that clients have yet to read, over all connections.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What a connection may leave unread without being counted, so that clients which read nothing
/// cannot harm one that is merely behind.
pub(crate) const UNREAD_BYTES_FREE: usize = 16 * 1024;

/// The bytes that all connections wait to write.
pub(crate) struct UnreadBudget {
    used: AtomicUsize,
    max: usize,
}

impl UnreadBudget {
    pub(crate) fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), max })
    }
}

/// One connection's part of the budget. It touches the shared count only while a write is blocked.
pub(super) struct Unread {
    budget: Arc<UnreadBudget>,
    counted: usize,
}

impl Unread {
    pub(super) fn new(budget: Arc<UnreadBudget>) -> Self {
        Self { budget, counted: 0 }
    }

    /// Notes how much waits to be written, and says whether the budget has room for that.
    #[inline]
    pub(super) fn set(&mut self, bytes: usize) -> bool {
        let bytes = bytes.saturating_sub(UNREAD_BYTES_FREE);
        let before = std::mem::replace(&mut self.counted, bytes);
        if bytes > before {
            return self.budget.used.fetch_add(bytes - before, Relaxed) + (bytes - before)
                <= self.budget.max;
        }
        if bytes < before {
            self.budget.used.fetch_sub(before - bytes, Relaxed);
        }
        true
    }

    /// Whether this connection draws on the budget, and half of that is used.
    #[inline]
    pub(super) fn is_scarce(&self) -> bool {
        self.counted > 0 && self.budget.used.load(Relaxed) >= self.budget.max / 2
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.set(0);
    }
}
