//! Why a limiter could not be built.

use std::io;
use std::path::PathBuf;

use crate::rules::RulesError;

/// Why a limiter could not be built or a rule not found. A check itself never fails: a denial is an
/// answer, and an unreachable store is handled by each rule's `on_failure`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The rules are not valid.
    #[error(transparent)]
    Rules(#[from] RulesError),
    /// A rules file is not valid.
    #[error("{}: {cause}", path.display())]
    RulesFile {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        cause: RulesError,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// Another limiter keeps its usage in the data directory.
    #[error("{} is in use by another sluicegate process; give each its own data directory", .0.display())]
    Locked(PathBuf),
    /// A data file is damaged, or was written by a later version. It has been left as it is.
    #[error("{}: {cause}; restore the file, or move it away to start without what is in it", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        cause: String,
    },
    /// The store's address or settings cannot be used.
    #[error("store: {0}")]
    Store(String),
    /// The node stopped during an outage, and had no data directory to keep its usage in.
    #[error(
        "the store is unreachable, so the usage of {0} buckets is lost; a data directory would keep it"
    )]
    UsageLost(u64),
    /// A config centre's address or document cannot be used.
    #[error("{0}")]
    Source(String),
    /// No rule has this name.
    #[error("no rule is named {0:?}")]
    UnknownRule(String),
    /// A rule's handle takes one key, and this rule's is made of several attributes.
    #[error("rule {0:?} counts per several attributes, so it has no handle; use `Limiter::check`")]
    SeveralAttributes(String),
}

impl Error {
    /// Names the path that an operation failed on.
    #[doc(hidden)]
    pub fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
