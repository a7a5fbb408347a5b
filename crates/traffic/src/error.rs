//! What stops a replay or an analysis.

use std::io;

/// What stops a replay or an analysis. A line that is merely unreadable does not: it is skipped and
/// listed in the [`Reading`](crate::Reading).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A log cannot be opened, read or decompressed.
    #[error("{log}: {cause}")]
    Read {
        /// The log's name.
        log: String,
        /// What the system or the decompressor said.
        cause: io::Error,
    },
    /// A line can be understood in more than one way, and so can the rest of its log.
    #[error("{log}:{line}: {cause}")]
    Line {
        /// The log's name.
        log: String,
        /// The line's number, from 1.
        line: u64,
        /// What is unclear, and the option that settles it.
        cause: String,
    },
    /// The logs or the cases as a whole give nothing to report on.
    #[error("{0}")]
    Unusable(String),
    /// The results cannot be written.
    #[error("cannot write the results: {0}")]
    Write(io::Error),
}
