//! The addresses of token servers.

use std::path::PathBuf;
use std::{fmt, io};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::StoreOptions;
use crate::dial::{Dialer, Stream};
use crate::options::TokenSource;
use sluicegate_core::Error;

/// Where `sluicegate serve` speaks RESP unless it is told otherwise.
const DEFAULT_PORT: u16 = 7401;

/// One token server.
#[derive(Clone)]
pub(super) enum Endpoint {
    Tcp { dialer: Dialer, host: String, port: u16 },
    Unix(PathBuf),
}

/// A store's address, taken apart.
pub(super) struct Address {
    pub(super) scheme: String,
    pub(super) token: Option<String>,
    pub(super) token_source: Option<TokenSource>,
    pub(super) endpoints: Vec<Endpoint>,
}

impl Address {
    /// No error repeats any part of the address, since a mistyped one may have its token anywhere.
    pub(super) fn parse(options: &StoreOptions) -> Result<Self, Error> {
        let wrong = |cause: &str| Error::Store(cause.to_owned());
        let (scheme, rest) = options.url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (credentials, places) = match rest.rsplit_once('@') {
            Some((credentials, places)) if !rest.starts_with('/') => (Some(credentials), places),
            _ => (None, rest),
        };
        // Redis addresses are written `:password@`, so that form is taken too.
        let token = credentials.map(|token| token.strip_prefix(':').unwrap_or(token));
        let token = token.map(|token| percent_decode_str(token).decode_utf8_lossy().into());
        let token_source = options.token_source.clone().filter(|_| token.is_none());
        let token = token.or_else(|| options.token.clone());
        let dialer = Dialer::new(scheme == "sluicegates", options.ca_file.as_deref())?;
        let endpoints = match scheme.as_str() {
            "sluicegate" | "sluicegates" => {
                let places = places.trim_end_matches('/').split(',');
                let endpoints = places.map(|place| Endpoint::tcp(&dialer, place.trim()));
                endpoints.collect::<Option<_>>().ok_or_else(|| {
                    wrong("token servers are written sluicegate://HOST:PORT,HOST:PORT, with their RESP ports")
                })?
            }
            "sluicegate+unix" if cfg!(unix) && places.starts_with('/') => {
                vec![Endpoint::Unix(places.into())]
            }
            "sluicegate+unix" => {
                return Err(wrong("a Unix socket is written sluicegate+unix:///absolute/path"));
            }
            _ => {
                return Err(wrong(
                    "a token server's address starts with sluicegate://, sluicegates:// or sluicegate+unix://",
                ));
            }
        };
        Ok(Self { scheme, token, token_source, endpoints })
    }
}

impl Endpoint {
    fn tcp(dialer: &Dialer, place: &str) -> Option<Self> {
        let url = Url::parse(&format!("sluicegate://{place}")).ok()?;
        let is_bare = url.path().is_empty() && url.query().is_none() && url.fragment().is_none();
        let host = url.host_str().filter(|host| is_bare && !host.is_empty())?;
        let host = host.trim_matches(['[', ']']).to_owned();
        Some(Self::Tcp { dialer: dialer.clone(), host, port: url.port().unwrap_or(DEFAULT_PORT) })
    }

    pub(super) async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Tcp { dialer, host, port } => dialer.dial(host, *port).await,
            #[cfg(unix)]
            Self::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Self::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port, .. } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
