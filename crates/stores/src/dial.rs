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
pub(super) struct Dialer(Option<TlsConnector>);

impl Dialer {
    /// With `tls`, servers are verified against the authorities in `ca_file`, or else the system's.
    pub(super) fn new(tls: bool, ca_file: Option<&Path>) -> Result<Self, Error> {
        if !tls {
            return match ca_file {
                Some(_) => Err(Error::Store("a CA file is set, but the address has no TLS".into())),
                None => Ok(Self(None)),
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
        Ok(Self(Some(Arc::new(config.with_no_client_auth()).into())))
    }

    /// An IPv6 `host` has no brackets.
    pub(super) async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.0 else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, stream).await?))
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
