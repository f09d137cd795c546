//! TLS settings for connections to servers outside the cluster, such as subscribers. Connections
//! between nodes use `tls.rs` instead.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
};

use super::tls::crypto_provider;
use crate::model::{Invalid, SubscriptionSpec};

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions();
    builder.expect("ring has the default versions")
}

/// The settings for a TLS client that trusts `roots` and has no certificate of its own.
pub(crate) fn client_tls_config(roots: RootCertStore) -> ClientConfig {
    builder().with_root_certificates(roots).with_no_client_auth()
}

/// It is an error if the text has no certificate.
fn parse_certificates(field: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    let all = all.map_err(|error| Invalid::new(field, format!("it is not PEM: {error}")))?;
    Invalid::unless(!all.is_empty(), field, "must hold a certificate, in PEM").map(|()| all)
}

fn without_bom(pem: &str) -> &[u8] {
    pem.trim_start_matches('\u{feff}').as_bytes()
}

/// The TLS settings for a subscription's deliveries. `system_roots` is called only if it has no `ca`.
pub(crate) fn subscriber_tls_config(
    spec: &SubscriptionSpec,
    system_roots: impl FnOnce() -> Arc<RootCertStore>,
) -> Result<ClientConfig, Invalid> {
    let builder = match &spec.ca {
        Some(pem) => builder()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(ListedCertificates::parse(pem)?)),
        None => builder().with_root_certificates(system_roots()),
    };
    let Some((chain, key)) = spec.client_cert.as_ref().zip(spec.client_key.as_ref()) else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = parse_certificates("client_cert", chain)?;
    let key = PrivateKeyDer::from_pem_slice(without_bom(&key.0)).map_err(|_| {
        Invalid::new("client_key", "must hold a private key, in PEM and with no passphrase")
    })?;
    let unusable =
        |error| Invalid::new("client_key", format!("cannot be used with client_cert: {error}"));
    builder.with_client_auth_cert(chain, key).map_err(unusable)
}

/// Checks a subscription's `ca`, `client_cert` and `client_key`.
pub(crate) fn check_subscriber_tls(spec: &SubscriptionSpec) -> Result<(), Invalid> {
    subscriber_tls_config(spec, || RootCertStore::empty().into()).map(drop)
}

/// Trusts the authorities in a subscription's `ca`, and also a server that presents one of those very certificates.
/// `openssl req -x509` makes one that is marked as an authority and names no host, which the usual rules refuse.
#[derive(Debug)]
struct ListedCertificates {
    listed: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl ListedCertificates {
    fn parse(pem: &str) -> Result<Self, Invalid> {
        let (listed, mut roots) = (parse_certificates("ca", pem)?, RootCertStore::empty());
        listed
            .iter()
            .try_for_each(|it| roots.add(it.clone()))
            .map_err(|error| Invalid::new("ca", error))?;
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider()).build();
        Ok(ListedCertificates { listed, usual: usual.map_err(|error| Invalid::new("ca", error))? })
    }
}

impl ServerCertVerifier for ListedCertificates {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
        match self.usual.verify_server_cert(presented, intermediates, name, ocsp, now) {
            // The dates are checked first, so any other error means that they are right.
            Err(
                error @ rustls::Error::InvalidCertificate(
                    Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
                ),
            ) => Err(error),
            Err(_) if self.listed.contains(presented) => Ok(ServerCertVerified::assertion()),
            other => other,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
