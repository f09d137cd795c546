//! The certificate that clients are shown.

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

/// A wildcard port can be reached at any address of 127/8.
const ADDRESSES: usize = 64;

type TlsError = Box<dyn Error + Send + Sync>;

pub(crate) enum ServerTls {
    /// The certificate's file and the key's.
    Given([PathBuf; 2], Mutex<TlsAcceptor>),
    /// For some names, and for the address that a client has connected to.
    Issued(
        Box<Issuer<'static, KeyPair>>,
        Vec<String>,
        Mutex<BTreeMap<IpAddr, (SystemTime, TlsAcceptor)>>,
    ),
}

fn acceptor(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(crate::network::provider())
        .with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn read([chain, key]: &[PathBuf; 2]) -> Result<TlsAcceptor, Invalid> {
    let wrong = |field, file: &PathBuf, error: &dyn Error| {
        Invalid::new(field, format!("{}: {error}", file.display()))
    };
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .map_err(|it| wrong("tls_cert", chain, &it))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|it| wrong("tls_key", key, &it))?;
    acceptor(certificates, private).map_err(|it| wrong("tls_cert", chain, &it))
}

impl ServerTls {
    pub(crate) fn given(files: [PathBuf; 2]) -> Result<Self, Invalid> {
        read(&files).map(|acceptor| ServerTls::Given(files, acceptor.into()))
    }

    /// With the authority's certificate, in PEM. Its key follows from the one between nodes, which
    /// is of a kind that browsers do not take.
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
        tls.try_acceptor([127, 0, 0, 1].into(), SystemTime::now())?;
        Ok((tls, pem))
    }

    pub(super) fn files(&self) -> &[PathBuf] {
        if let ServerTls::Given(files, _) = self { files } else { &[] }
    }

    /// Connections that are open keep the old one.
    pub(super) fn reload(&self) -> Result<(), Invalid> {
        if let ServerTls::Given(files, acceptor) = self {
            *acceptor.lock() = read(files)?;
        }
        Ok(())
    }

    pub(super) fn acceptor(&self, local: IpAddr, now: SystemTime) -> Option<TlsAcceptor> {
        self.try_acceptor(local.to_canonical(), now)
            .inspect_err(|error| tracing::error!("no certificate can be made: {error}"))
            .ok()
    }

    fn try_acceptor(&self, local: IpAddr, now: SystemTime) -> Result<TlsAcceptor, TlsError> {
        let (issuer, names, mut issued) = match self {
            ServerTls::Given(_, acceptor) => return Ok(acceptor.lock().clone()),
            ServerTls::Issued(issuer, names, issued) => (issuer, names, issued.lock()),
        };
        if let Some((_, fresh)) = issued
            .get(&local)
            .filter(|(at, _)| now.duration_since(*at).is_ok_and(|age| age < limits::DAY))
        {
            return Ok(fresh.clone());
        }
        let (mut params, key) = (
            CertificateParams::new([&names[..], &[local.to_string()]].concat())?,
            KeyPair::generate()?,
        );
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
        if issued.len() >= ADDRESSES {
            issued.pop_last();
        }
        issued.insert(local, (now, new.clone()));
        Ok(new)
    }
}
