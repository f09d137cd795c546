//! The TLS certificate of the HTTP port. It either comes from the operator's files, or the node
//! issues it from the cluster's own certificate authority.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use p256::pkcs8::EncodePrivateKey;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use crate::model::{Authority, Invalid, digest, limits};

/// The most certificates that are cached, one for each local address. The cache needs a limit,
/// because a port that is bound to 0.0.0.0 can be reached at any address in 127.0.0.0/8.
const MAX_CACHED_CERTIFICATES: usize = 64;

type TlsError = Box<dyn Error + Send + Sync>;

pub(crate) enum ServerTls {
    /// From the settings `tls_cert` and `tls_key`: the paths of those two files, and the acceptor
    /// that was last loaded from them.
    FromFiles([PathBuf; 2], Mutex<TlsAcceptor>),
    /// Issued on demand, for the host names and for the local address that a client connected to.
    /// It holds the authority, the host names, and each address's certificate with its time of
    /// issue.
    Issued(
        Box<Issuer<'static, KeyPair>>,
        Vec<String>,
        Mutex<BTreeMap<IpAddr, (SystemTime, TlsAcceptor)>>,
    ),
}

/// Builds an acceptor that offers HTTP/2 and HTTP/1.1.
fn acceptor(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(crate::network::crypto_provider())
        .with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn load_files([chain, key]: &[PathBuf; 2]) -> Result<TlsAcceptor, Invalid> {
    let invalid = |field, file: &PathBuf, error: &dyn Error| {
        Invalid::new(field, format!("{}: {error}", file.display()))
    };
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .map_err(|it| invalid("tls_cert", chain, &it))?;
    let private_key =
        PrivateKeyDer::from_pem_file(key).map_err(|it| invalid("tls_key", key, &it))?;
    acceptor(certificates, private_key).map_err(|it| invalid("tls_cert", chain, &it))
}

impl ServerTls {
    /// Loads the certificate chain and its private key from these two PEM files.
    pub(crate) fn from_files(files: [PathBuf; 2]) -> Result<Self, Invalid> {
        load_files(&files).map(|acceptor| ServerTls::FromFiles(files, acceptor.into()))
    }

    /// Prepares to issue certificates for `names`. Also returns the certificate of the issuing
    /// authority, in PEM, which clients must trust.
    ///
    /// Browsers do not accept the type of key that `authority` uses between nodes. So a P-256 key
    /// is derived from it, and every node derives the same one.
    pub(crate) fn issued(
        authority: Authority,
        names: Vec<String>,
    ) -> Result<(Self, String), TlsError> {
        let key = p256::SecretKey::from_slice(&digest::<32>(&[b"clients", &authority.0]))?
            .to_pkcs8_der()
            .map_err(|it| it.to_string())?;
        let key =
            KeyPair::from_pkcs8_der_and_sign_algo(&key.as_bytes().into(), &PKCS_ECDSA_P256_SHA256)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(
            DnType::CommonName,
            format!("Nightdesk {}", hex::encode(digest::<4>(&[key.public_key_raw()]))),
        );
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
        let pem = params.self_signed(&key)?.pem();
        let tls = ServerTls::Issued(Issuer::new(params, key).into(), names, Mutex::default());
        // Issue one certificate now, so that an invalid name is reported at startup.
        tls.try_acceptor([127, 0, 0, 1].into(), SystemTime::now())?;
        Ok((tls, pem))
    }

    /// The files to watch for changes.
    pub(super) fn files(&self) -> &[PathBuf] {
        if let ServerTls::FromFiles(files, _) = self { files } else { &[] }
    }

    /// Reads the operator's files again. Open connections continue with the old certificate.
    pub(super) fn reload(&self) -> Result<(), Invalid> {
        if let ServerTls::FromFiles(files, acceptor) = self {
            *acceptor.lock() = load_files(files)?;
        }
        Ok(())
    }

    /// The acceptor for a connection to the address `local`. Returns `None`, and logs the reason,
    /// if no certificate can be issued.
    pub(super) fn acceptor(&self, local: IpAddr, now: SystemTime) -> Option<TlsAcceptor> {
        self.try_acceptor(local.to_canonical(), now)
            .inspect_err(|error| tracing::error!("no certificate can be made: {error}"))
            .ok()
    }

    /// An issued certificate is reused for a day, and then replaced.
    fn try_acceptor(&self, local: IpAddr, now: SystemTime) -> Result<TlsAcceptor, TlsError> {
        let (issuer, names, mut issued) = match self {
            ServerTls::FromFiles(_, acceptor) => return Ok(acceptor.lock().clone()),
            ServerTls::Issued(issuer, names, issued) => (issuer, names, issued.lock()),
        };
        if let Some((_, cached)) = issued
            .get(&local)
            .filter(|(at, _)| now.duration_since(*at).is_ok_and(|age| age < limits::DAY))
        {
            return Ok(cached.clone());
        }
        let mut params = CertificateParams::new([&names[..], &[local.to_string()]].concat())?;
        let key = KeyPair::generate()?;
        (params.not_before, params.not_after) = (
            (now - limits::HTTP_CERTIFICATE_LIFETIME).into(),
            (now + limits::HTTP_CERTIFICATE_LIFETIME).into(),
        );
        (params.extended_key_usages, params.use_authority_key_identifier_extension) =
            (vec![ExtendedKeyUsagePurpose::ServerAuth], true);
        params.distinguished_name.push(DnType::CommonName, "Nightdesk node");
        let new = acceptor(
            vec![params.signed_by(&key, issuer)?.into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
        if issued.len() >= MAX_CACHED_CERTIFICATES {
            issued.pop_last();
        }
        issued.insert(local, (now, new.clone()));
        Ok(new)
    }
}
