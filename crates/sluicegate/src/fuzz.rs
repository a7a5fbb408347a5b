//! Entry points for fuzzers.

use crate::Limiter;
pub use crate::persist::{fuzz_journal_file as journal_file, fuzz_usage_file as usage_file};
pub use crate::ticket::fuzz_detach as detach_edited;

/// Does the housekeeping, which reads other nodes' reports, at once.
pub fn tick(limiter: &Limiter) {
    limiter.node.tick();
    limiter.node.engine.tick_stages(limiter.now());
}
