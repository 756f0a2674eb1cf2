//! A server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use stylus_client::tls;
use tokio_rustls::TlsAcceptor;

/// What a port proves itself with.
#[derive(Clone)]
pub struct Identity {
    pub(super) acceptor: TlsAcceptor,
    certificate: CertificateDer<'static>,
}

impl Identity {
    /// Reads two PEM files, which may be the same. An error names neither, as a key may stand where its path belongs.
    pub fn read(chain: &Path, key: &Path) -> Result<Self, String> {
        let chain = tls::certificates(chain).map_err(|why| format!("cannot use the certificate's file: {why}"))?;
        let pem = std::fs::read(key).map_err(|why| format!("cannot read the key's file: {why}"))?;
        let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| "the key's file holds no unencrypted key in PEM")?;
        let certificate = chain[0].clone();
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|why| format!("the key does not fit the first certificate: {why}"))?;
        Ok(Self { acceptor: Arc::new(config).into(), certificate })
    }

    /// The server's own certificate, in DER.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }
}
