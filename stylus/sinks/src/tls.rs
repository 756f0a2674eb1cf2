//! What the sinks that speak TLS share.

use std::error::Error as StdError;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier};
use stylus::{Error, Result};

/// Accepts any certificate, for a user who has asked for encryption alone.
#[derive(Debug)]
struct Unverified(CryptoProvider);

/// The process's provider, which libraries expect to have been installed.
pub(crate) fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the object store uses ring too")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there is one already.
    let _ = provider.clone().install_default();
    provider
}

/// Trusts the certificates in the PEM file `ca`, and no others.
pub(crate) fn trusting(ca: &Path) -> Result<ClientConfig> {
    let refuse = |why: &dyn std::fmt::Display| Error::Refused(format!("cannot use {} as `ca`: {why}", ca.display()));
    let mut roots = RootCertStore::empty();
    for certificate in stylus_client::tls::certificates(ca).map_err(|cause| refuse(&cause))? {
        roots.add(certificate).map_err(|cause| refuse(&cause))?;
    }
    Ok(builder()?.with_root_certificates(roots).with_no_client_auth())
}

pub(crate) fn unverified() -> Result<ClientConfig> {
    let verifier = Arc::new(Unverified(provider()));
    Ok(builder()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let builder = ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
    builder.map_err(|cause| Error::Refused(format!("cannot set up TLS: {cause}")))
}

/// `error` and its causes, on one line.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let causes: Vec<_> = std::iter::successors(Some(error), |&it| it.source()).map(ToString::to_string).collect();
    causes.join(": ")
}

/// Whether what [`describe`] gave is about a certificate, which waiting will not mend. The libraries hide its type.
pub(crate) fn is_untrusted(description: &str) -> bool {
    description.contains("invalid peer certificate")
}

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
