//! Reaching a broker over TLS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::Error;
use crate::network::{Network, Socket, Tcp};

/// What the address of a broker that speaks TLS begins with.
pub const SCHEME: &str = "tls://";

/// The real network, encrypted. An address is `host:port`, with or without [`SCHEME`].
#[derive(Clone)]
pub struct Tls(TlsConnector);

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    /// None on a machine that trusts nobody.
    authorities: Option<Arc<WebPkiServerVerifier>>,
    /// Trusted as they are, so that a self-signed certificate needs no authority.
    pinned: Vec<CertificateDer<'static>>,
    own: Option<PathBuf>,
}

/// The algorithms, for clients and servers.
#[allow(deprecated, reason = "the object store uses ring too")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in a PEM file, of which there is at least one. The error does not name the file.
pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = std::fs::read(file).map_err(|cause| cause.to_string())?;
    // The parser's errors quote the file, which may hold a key too.
    let all = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    if all.is_empty() { Err("it holds no certificate in PEM".to_owned()) } else { Ok(all) }
}

impl Tls {
    /// Trusts `trusted` and what they have signed; with `None`, the system's authorities. It also trusts, under any
    /// name, the certificate that is in the file `own` at the time of a handshake.
    pub fn new(trusted: Option<Vec<CertificateDer<'static>>>, own: Option<PathBuf>) -> Result<Self, rustls::Error> {
        let (provider, mut roots) = (provider(), RootCertStore::empty());
        roots.add_parsable_certificates(
            trusted.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok();
        let config = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let verifier = Arc::new(Verifier { provider, authorities, pinned: trusted.unwrap_or_default(), own });
        let config = config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }
}

#[async_trait]
impl Network for Tls {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        let address = address.strip_prefix(SCHEME).unwrap_or(address);
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, Tcp::dial(address).await?).await.map_err(explain)?))
    }
}

/// Tells the faults that dialling again will not mend.
fn explain(error: io::Error) -> io::Error {
    let why = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => {
            format!("its certificate is not trusted ({why}); check the host's name, and --tls-ca or STYLUS_TLS_CA")
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            format!("it does not speak TLS; give it --tls-cert, or use neither {SCHEME} nor --tls-ca here")
        }
        _ => return error,
    };
    io::Error::other(Error::Denied(why))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let own = self.own.as_deref().and_then(|file| certificates(file).ok()).unwrap_or_default();
        if self.pinned.iter().chain(&own).any(|known| known == shown) {
            return Ok(ServerCertVerified::assertion());
        }
        let authorities = self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        authorities.verify_server_cert(shown, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, shown, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, shown, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
