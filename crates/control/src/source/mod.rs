//! The places that a limiter can follow for its rules.

#[cfg(feature = "config-centres")]
pub(crate) mod centre;
mod file;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Instant;

use sluicegate_core::Error;
use sluicegate_core::rules::Rules;

/// A file or a config centre that holds a limiter's rules.
///
/// | Text | Source |
/// |---|---|
/// | `rules.yaml` | a file, whether it is edited in place, renamed over or a swapped symbolic link |
/// | `nacos://host:8848/GROUP/DATA_ID` | Nacos, with the `config-centres` feature |
/// | `apollo://host:8080/APP/CLUSTER/NAMESPACE` | Apollo, likewise |
///
/// ```
/// # use sluicegate_control::RuleSource;
/// assert!("rules.yaml".parse::<RuleSource>().is_ok());
/// ```
#[derive(Clone)]
pub struct RuleSource(Place);

#[derive(Clone)]
enum Place {
    File(PathBuf),
    #[cfg(feature = "config-centres")]
    Centre(Box<centre::Address>),
}

impl RuleSource {
    /// A file, whatever its name looks like.
    pub fn file(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self(Place::File(std::path::absolute(path).unwrap_or_else(|_| path.to_owned())))
    }

    /// Gives Nacos's password or Apollo's access key, so that it need not be in the address.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<String>) -> Self {
        match (self.0, secret.into()) {
            #[cfg(feature = "config-centres")]
            (Place::Centre(address), secret) => {
                Self(Place::Centre(Box::new(address.with_secret(secret))))
            }
            (file, _) => Self(file),
        }
    }
}

impl FromStr for RuleSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.contains("://") {
            false => Ok(Self::file(text)),
            #[cfg(feature = "config-centres")]
            true => Ok(Self(Place::Centre(Box::new(
                centre::Address::parse(text).map_err(Error::Source)?,
            )))),
            #[cfg(not(feature = "config-centres"))]
            true => Err(Error::Source(
                "rules from an address need the `config-centres` feature".to_owned(),
            )),
        }
    }
}

/// The source's name, without secrets.
impl fmt::Display for RuleSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => path.display().fmt(f),
            #[cfg(feature = "config-centres")]
            Place::Centre(address) => f.write_str(&address.name),
        }
    }
}

impl fmt::Debug for RuleSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RuleSource({self})")
    }
}

pub(super) struct Loaded {
    pub(super) rules: Rules,
    /// What an import could not carry over.
    pub(super) omissions: Vec<String>,
}

pub(super) type Reading = Result<Loaded, Error>;

/// A source that is being followed.
pub(super) enum Feed {
    File(Box<file::Watcher>),
    #[cfg(feature = "config-centres")]
    Centre(centre::Listener),
}

impl Feed {
    pub(super) fn start(source: RuleSource) -> Result<Self, Error> {
        Ok(match source.0 {
            Place::File(path) => Self::File(Box::new(file::Watcher::new(path))),
            #[cfg(feature = "config-centres")]
            Place::Centre(address) => Self::Centre(centre::Listener::start(*address)?),
        })
    }

    /// The rules at start-up, from a source that has them at hand.
    pub(super) fn first(&mut self) -> Option<Reading> {
        match self {
            Self::File(watcher) => watcher.first(Instant::now()),
            #[cfg(feature = "config-centres")]
            Self::Centre(_) => None,
        }
    }

    /// Whether the latest reading is an outage of the source, and not bad rules.
    pub(super) fn is_unreachable(&self) -> bool {
        match self {
            Self::File(_) => false,
            #[cfg(feature = "config-centres")]
            Self::Centre(listener) => listener.is_unreachable(),
        }
    }

    /// What the source says now, if that may have changed. Called every tick.
    pub(super) fn poll(&mut self) -> Option<Reading> {
        match self {
            Self::File(watcher) => watcher.poll(Instant::now()),
            #[cfg(feature = "config-centres")]
            Self::Centre(listener) => listener.poll(),
        }
    }
}
