//! The server's certificate.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::error::Error;
use crate::front_end::FrontEnd;

/// A certificate chain with its private key.
#[derive(Clone)]
pub struct Tls(ServerConfig);

impl Tls {
    /// Reads two PEM files: the certificates, the server's own first, and the key.
    pub fn from_files(certificates: &Path, key: &Path) -> Result<Self, Error> {
        let chain = CertificateDer::pem_file_iter(certificates)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(
                |chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) },
            )
            .map_err(|cause| unreadable(certificates, "certificate", cause))?;
        let private = PrivateKeyDer::from_pem_file(key)
            .map_err(|cause| unreadable(key, "unencrypted private key", cause))?;
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, private))
            .map(Self)
            .map_err(|cause| {
                invalid(key, format!("not a key for {}: {cause}", certificates.display()))
            })
    }

    /// `None` for the front ends whose clients know no TLS.
    pub(crate) fn acceptor(&self, front_end: FrontEnd) -> Option<TlsAcceptor> {
        let alpn_protocols = match front_end {
            FrontEnd::Http => vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()],
            FrontEnd::Grpc => vec![b"h2".to_vec()],
            FrontEnd::Resp => Vec::new(),
            FrontEnd::Sentinel | FrontEnd::Status => return None,
        };
        let mut config = self.0.clone();
        config.alpn_protocols = alpn_protocols;
        Some(Arc::new(config).into())
    }
}

fn unreadable(path: &Path, wanted: &str, cause: pem::Error) -> Error {
    match cause {
        pem::Error::Io(cause) => invalid(path, cause),
        // The parser's own errors quote the file, which may hold a key.
        _ => invalid(path, format!("holds no {wanted} in PEM form")),
    }
}

fn invalid(path: &Path, cause: impl Display) -> Error {
    Error::Tls { path: path.into(), cause: cause.to_string() }
}
