//! TLS settings for connections to servers outside the cluster, such as subscribers. Connections
//! between nodes use `tls.rs` instead.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Parses the CA certificates in a PEM text. It is an error if there are none.
pub(crate) fn parse_root_certificates(pem: &str) -> Result<rustls::RootCertStore, String> {
    let mut roots = rustls::RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots
            .add(certificate.map_err(|error| format!("it is not PEM: {error}"))?)
            .map_err(|error| error.to_string())?;
    }
    if roots.is_empty() { Err("must hold a certificate, in PEM".into()) } else { Ok(roots) }
}

/// The settings for a TLS client that trusts `roots` and has no certificate of its own.
pub(crate) fn client_tls_config(roots: rustls::RootCertStore) -> rustls::ClientConfig {
    let builder = rustls::ClientConfig::builder_with_provider(super::tls::crypto_provider())
        .with_safe_default_protocol_versions();
    builder
        .expect("ring has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}
