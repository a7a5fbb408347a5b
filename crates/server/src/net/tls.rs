//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::watched::{Reload, WatchedFile};

/// A certificate chain with its private key. A [`Server`](crate::Server) reads their files again
/// whenever they change.
#[derive(Clone)]
pub struct Tls {
    config: ServerConfig,
    current: Arc<Current>,
    files: Arc<Mutex<Files>>,
}

/// The certificate that new connections get.
#[derive(Debug)]
struct Current(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

struct Files {
    certificates: WatchedFile,
    key: WatchedFile,
    /// What is wrong with their present contents.
    fault: Option<String>,
}

impl Tls {
    /// Reads two PEM files: the certificates, the server's own first, and the key.
    pub fn from_files(certificates: &Path, key: &Path) -> Result<Self, Error> {
        let (certificates, key) = (WatchedFile::open(certificates), WatchedFile::open(key));
        let files = Files { certificates, key, fault: None };
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let current = Arc::new(Current(ArcSwap::from_pointee(files.parse(&provider)?)));
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .with_no_client_auth()
            .with_cert_resolver(Arc::clone(&current) as _);
        Ok(Self { config, current, files: Arc::new(Mutex::new(files)) })
    }

    /// Reads the files again, and returns what is wrong with them. Faulty files keep the last good
    /// certificate. It blocks.
    pub(crate) fn reload(&self, when: Reload) -> Option<String> {
        let mut files = self.files.lock();
        if files.certificates.refresh(when) | files.key.refresh(when) {
            let taken = files.parse(self.config.crypto_provider()).map(|certificate| {
                tracing::info!("read the certificate again");
                self.current.0.store(Arc::new(certificate));
            });
            files.fault = taken.err().map(|cause| cause.to_string());
        }
        files.fault.clone()
    }

    /// `None` for the front ends whose clients know no TLS.
    pub(crate) fn acceptor(&self, front_end: FrontEnd) -> Option<TlsAcceptor> {
        let alpn_protocols = match front_end {
            FrontEnd::Http => vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()],
            FrontEnd::Grpc => vec![b"h2".to_vec()],
            FrontEnd::Resp => Vec::new(),
            FrontEnd::Sentinel | FrontEnd::Status => return None,
        };
        let mut config = self.config.clone();
        config.alpn_protocols = alpn_protocols;
        Some(Arc::new(config).into())
    }
}

impl Files {
    /// The PEM parser's own errors are not shown: they quote the file, which may hold a key.
    fn parse(&self, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
        let Self { certificates, key, .. } = self;
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(certificates.contents()?).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain =
            chain.ok_or_else(|| certificates.invalid("holds no certificate in PEM form"))?;
        let private = PrivateKeyDer::from_pem_slice(key.contents()?)
            .map_err(|_| key.invalid("holds no unencrypted private key in PEM form"))?;
        CertifiedKey::from_der(chain, private, provider).map_err(|cause| {
            key.invalid(format!("not a key for {}: {cause}", certificates.path().display()))
        })
    }
}
