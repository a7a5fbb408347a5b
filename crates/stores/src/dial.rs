//! Opens a connection to a store, in the clear or over TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use sluicegate_core::Error;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone)]
pub(super) struct Dialer {
    tls: Option<TlsConnector>,
    /// The hosts that the operator has listed.
    listed: Vec<ServerName<'static>>,
}

impl Dialer {
    /// With `tls`, servers are verified against the authorities in `ca_file`, or else the system's.
    pub(super) fn new(tls: bool, ca_file: Option<&Path>) -> Result<Self, Error> {
        if !tls {
            return match ca_file {
                Some(_) => Err(Error::Store("a CA file is set, but the address has no TLS".into())),
                None => Ok(Self { tls: None, listed: Vec::new() }),
            };
        }
        let failed = |cause| Error::Store(format!("cannot set up TLS: {cause}"));
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?;
        let config = match ca_file {
            Some(path) => config.with_root_certificates(authorities(path)?),
            None => config.with_platform_verifier().map_err(failed)?,
        };
        Ok(Self { tls: Some(Arc::new(config.with_no_client_auth()).into()), listed: Vec::new() })
    }

    /// Lets a server that is announced by its IP address show a certificate for one of these hosts'
    /// names, as those of managed clusters do.
    #[cfg(feature = "redis")]
    pub(super) fn trusting<'a>(self, hosts: impl Iterator<Item = &'a str>) -> Self {
        let mut listed: Vec<_> = hosts.flat_map(|host| host.to_owned().try_into()).collect();
        listed.dedup();
        Self { listed, ..self }
    }

    /// An IPv6 `host` has no brackets.
    pub(super) async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let connect = async || {
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        let Some(tls) = &self.tls else { return Ok(Box::new(connect().await?)) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let is_address = |name: &ServerName<'_>| matches!(name, ServerName::IpAddress(_));
        let is_announced = is_address(&name) && !self.listed.contains(&name);
        let refusal = match tls.connect(name, connect().await?).await {
            Ok(stream) => return Ok(Box::new(stream)),
            Err(refusal) => refusal,
        };
        for name in self.listed.iter().filter(|name| is_announced && !is_address(name)) {
            if let Ok(stream) = tls.connect(name.clone(), connect().await?).await {
                return Ok(Box::new(stream));
            }
        }
        Err(refusal)
    }
}

fn authorities(path: &Path) -> Result<RootCertStore, Error> {
    let unusable = |cause: String| Error::Store(format!("CA file {}: {cause}", path.display()));
    let file = std::fs::read(path).map_err(Error::io(path))?;
    let pem = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate = certificate.map_err(|cause| unusable(cause.to_string()))?;
        roots.add(certificate).map_err(|cause| unusable(cause.to_string()))?;
    }
    if roots.is_empty() {
        return Err(unusable("it holds no certificate in PEM form".into()));
    }
    Ok(roots)
}
