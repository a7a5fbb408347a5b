//! Turns other limiters' rules into a rules file with the same meaning.

mod envoy;
mod output;
mod sentinel;
#[cfg(test)]
mod tests;

pub use envoy::{Domains, envoy, envoy_attribute_names};
pub use sentinel::sentinel;
#[cfg(feature = "config-centres")]
pub(crate) use sentinel::sentinel_documents;

/// A file to import.
#[derive(Clone, Copy, Debug)]
pub struct File<'a> {
    /// What messages call it.
    pub name: &'a str,
    /// Its content.
    pub text: &'a str,
}

/// The result of an import.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// A valid rules file. Its comments repeat the omissions.
    pub yaml: String,
    /// Whatever was left out, blocks requests or means something else here, one line each, with its file and place.
    pub omissions: Vec<String>,
}

/// A file that its own tool would reject.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: {cause}")]
#[non_exhaustive]
pub struct ImportError {
    /// The file's name.
    pub file: String,
    /// The place and what is wrong.
    pub cause: String,
}

impl File<'_> {
    fn error(&self, cause: impl ToString) -> ImportError {
        ImportError { file: self.name.to_owned(), cause: cause.to_string() }
    }
}

/// A condition's value that fits only `text`.
fn literal(text: &str) -> String {
    text.replace('*', r"\*")
}
