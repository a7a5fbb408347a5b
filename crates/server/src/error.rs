//! Why a server could not start.

use std::io;
use std::path::PathBuf;

use crate::address::{Address, InvalidAddress};
use crate::front_end::FrontEnd;

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address could not be listened on.
    #[error("cannot listen for {front_end} on {address}: {cause}")]
    Listen {
        /// What was to be served there.
        front_end: FrontEnd,
        /// The address.
        address: Address,
        /// What went wrong.
        cause: io::Error,
    },
    /// Other hosts could reach a listener that nothing protects.
    #[error("{front_end} on {address} would be open to other hosts; {}", front_end.protection())]
    Unprotected {
        /// What was to be served there.
        front_end: FrontEnd,
        /// The address.
        address: Address,
    },
    /// Text is not an address.
    #[error(transparent)]
    Address(#[from] InvalidAddress),
    /// A certificate, its key or a file of tokens cannot be used.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A setting cannot be used.
    #[error("{0}")]
    Setting(String),
    /// The system would not give a thread or an event queue.
    #[error("cannot start the server's threads: {0}")]
    Threads(io::Error),
}
