//! How long a node has been in touch with its store, and so how much it can know of the others.

use std::time::{Duration, Instant};

/// By this long after a store's return, every live node has reported to it and been heard here.
const ROLL_CALL: Duration = Duration::from_millis(800);
/// A node that has not looked at its store for this long may have been frozen.
const GAP_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Contact {
    /// When the unbroken contact began, and when it was last noted.
    span: Option<(Instant, Instant)>,
}

impl Contact {
    pub(super) fn note(&mut self, is_reachable: bool) {
        let now = Instant::now();
        let unbroken = self.span.filter(|(_, last)| now - *last < GAP_MAX);
        self.span = is_reachable.then(|| (unbroken.map_or(now, |(since, _)| since), now));
    }

    pub(super) fn is_up(&self) -> bool {
        self.span.is_some()
    }

    /// Whether a node that has not been heard from can be taken to be gone.
    pub(super) fn has_heard_all(&self) -> bool {
        self.span.is_some_and(|(since, last)| last - since >= ROLL_CALL)
    }
}
