//! Keeping a reply from overtaking its caller.
//!
//! Sentinel's client sends a request before it registers to hear the reply, drops a reply that comes in
//! between, and then times out. That happens when sending wakes the server on the caller's own core, and
//! the more often the faster the server is.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::net::has_woken;

/// A yield that takes longer gave the core to other work than a caller's few instructions.
const BRIEF: Duration = Duration::from_millis(1);
/// After such a yield there is none for this many times as long. On a busy host, every connection's
/// reply would otherwise wait out a time slice for each of the others.
const REST_FACTOR: u32 = 5;

thread_local! {
    static RESTS_UNTIL: Cell<Instant> = Cell::new(Instant::now());
}

/// Hands the core back before the first reply after waking, as only waking takes it from a caller. With
/// nothing else to run there, it returns at once.
pub(super) fn let_the_caller_catch_up() {
    if !has_woken() {
        return;
    }
    let (rests_until, started) = (RESTS_UNTIL.get(), Instant::now());
    if started < rests_until {
        return;
    }
    std::thread::yield_now();
    let away = started.elapsed();
    if away > BRIEF {
        RESTS_UNTIL.set(started + away + away * REST_FACTOR);
    }
}
