//! Mutual TLS, from an authority that is nothing but a secret. Every member has it, and makes its
//! own certificates.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::ConnectError;
use super::transport::Stream;
use crate::model::{Authority, limits};

/// On every node's certificate. Which node it is, the hello says.
const NAME: &str = "node.nightdesk.invalid";
/// An Ed25519 key in PKCS #8, up to its 32 bytes.
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

type TlsSetupError = Box<dyn std::error::Error + Send + Sync>;

/// An authority's public key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AuthorityPin(pub(crate) [u8; 32]);

pub(crate) enum PeerCredentials {
    /// Of a node that is joining. It knows its cluster, but cannot prove itself.
    Pinned(AuthorityPin),
    Member(Authority, Mutex<Option<IssuedCertificate>>),
}

#[derive(Clone)]
pub(crate) struct IssuedCertificate {
    at: SystemTime,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl AuthorityPin {
    pub(crate) fn of(authority: Authority) -> Self {
        let key = key_of(authority).expect("any 32 bytes are a key");
        AuthorityPin(std::array::from_fn(|at| key.public_key_raw()[at]))
    }
}

impl PeerCredentials {
    pub(crate) fn member(authority: Authority) -> Self {
        PeerCredentials::Member(authority, Mutex::default())
    }

    /// A certificate is replaced after a day. Connections that are open keep theirs.
    fn issued(&self, now: SystemTime) -> Result<IssuedCertificate, TlsSetupError> {
        let PeerCredentials::Member(authority, issued) = self else {
            return Err("this node has not joined yet".into());
        };
        let mut issued = issued.lock();
        match issued
            .clone()
            .filter(|it| now.duration_since(it.at).is_ok_and(|age| age < limits::DAY))
        {
            Some(fresh) => Ok(fresh),
            None => Ok(issued.insert(issue(*authority, now)?).clone()),
        }
    }

    pub(super) async fn connect(
        &self,
        stream: Stream,
        now: SystemTime,
    ) -> Result<Stream, ConnectError> {
        let connector = match self {
            PeerCredentials::Pinned(pin) => anonymous(*pin),
            PeerCredentials::Member(..) => self.issued(now).map(|it| it.connector),
        };
        let name = ServerName::try_from(NAME).expect("it is a valid name");
        Ok(Box::new(
            connector
                .map_err(|it| ConnectError::Other(it.to_string()))?
                .connect(name, stream)
                .await?,
        ))
    }

    /// With whether the caller has shown a certificate.
    pub(super) async fn accept(
        &self,
        stream: Stream,
        now: SystemTime,
    ) -> Result<(Stream, bool), ConnectError> {
        let stream = self
            .issued(now)
            .map_err(|it| ConnectError::Other(it.to_string()))?
            .acceptor
            .accept(stream)
            .await?;
        let certified = stream.get_ref().1.peer_certificates().is_some();
        Ok((Box::new(stream), certified))
    }
}

fn key_of(authority: Authority) -> Result<KeyPair, rcgen::Error> {
    KeyPair::from_pkcs8_der_and_sign_algo(
        &[&PKCS8_PREFIX[..], &authority.0].concat().into(),
        &PKCS_ED25519,
    )
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Nightdesk cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// An anchor is a name and a key, so one that is made for any key will do once it has the pin's.
fn roots(pin: AuthorityPin) -> Result<Arc<RootCertStore>, TlsSetupError> {
    let mut roots = RootCertStore::empty();
    roots.add(authority_params().self_signed(&key_of(Authority([0; 32]))?)?.into())?;
    let key = &mut roots.roots[0].subject_public_key_info;
    *key = [&key[..key.len() - pin.0.len()], &pin.0].concat().into();
    Ok(roots.into())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, and is far quicker to build")]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Both ends are ours, and this is the quickest to agree by.
fn between_nodes() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups.retain(|it| it.name() == rustls::NamedGroup::X25519);
    provider.into()
}

fn client(
    pin: AuthorityPin,
) -> Result<rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert>, TlsSetupError> {
    let builder = ClientConfig::builder_with_provider(between_nodes())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(builder.with_root_certificates(roots(pin)?))
}

fn anonymous(pin: AuthorityPin) -> Result<TlsConnector, TlsSetupError> {
    Ok(Arc::new(client(pin)?.with_no_client_auth()).into())
}

fn issue(authority: Authority, now: SystemTime) -> Result<IssuedCertificate, TlsSetupError> {
    let (pin, key) = (AuthorityPin::of(authority), KeyPair::generate_for(&PKCS_ED25519)?);
    let mut params = CertificateParams::new([NAME.to_owned()])?;
    (params.not_before, params.not_after) = (
        (now - limits::PEER_CERTIFICATE_LIFETIME).into(),
        (now + limits::PEER_CERTIFICATE_LIFETIME).into(),
    );
    let chain =
        vec![params.signed_by(&key, &Issuer::new(authority_params(), key_of(authority)?))?.into()];
    let key = PrivateKeyDer::from(PrivatePkcs8KeyDer::from(key.serialize_der()));

    let callers = WebPkiClientVerifier::builder_with_provider(roots(pin)?, provider())
        .allow_unauthenticated()
        .build()?;
    let server = ServerConfig::builder_with_provider(between_nodes())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut server = server
        .with_client_cert_verifier(callers)
        .with_single_cert(chain.clone(), key.clone_key())?;
    server.send_tls13_tickets = 0;
    let connector = Arc::new(client(pin)?.with_client_auth_cert(chain, key)?).into();
    Ok(IssuedCertificate { at: now, connector, acceptor: Arc::new(server).into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the server saw a certificate, or each side's fault.
    async fn meet(
        client: &PeerCredentials,
        server: &PeerCredentials,
        now: SystemTime,
    ) -> Result<bool, [Option<ConnectError>; 2]> {
        let (near, far) = tokio::io::duplex(1 << 16);
        match tokio::join!(client.connect(Box::new(near), now), server.accept(Box::new(far), now)) {
            (Ok(_), Ok((_, certified))) => Ok(certified),
            (client, server) => Err([client.err(), server.err()]),
        }
    }

    #[tokio::test]
    async fn only_the_same_authority_is_trusted_and_both_sides_know_why() {
        let (ours, theirs, now) = (Authority([1; 32]), Authority([2; 32]), SystemTime::now());
        let server = PeerCredentials::member(ours);
        assert_eq!(meet(&PeerCredentials::member(ours), &server, now).await, Ok(true));
        assert_eq!(
            meet(&PeerCredentials::Pinned(AuthorityPin::of(ours)), &server, now).await,
            Ok(false)
        );
        for stranger in
            [PeerCredentials::member(theirs), PeerCredentials::Pinned(AuthorityPin::of(theirs))]
        {
            assert_eq!(
                meet(&stranger, &server, now).await,
                Err([Some(ConnectError::OtherAuthority), Some(ConnectError::OtherAuthority)])
            );
        }
    }

    #[tokio::test]
    async fn a_certificate_that_has_run_out_is_replaced() {
        let [client, server] = [(); 2].map(|()| PeerCredentials::member(Authority([1; 32])));
        assert!(
            meet(&client, &server, SystemTime::now() - limits::PEER_CERTIFICATE_LIFETIME * 2)
                .await
                .is_err()
        );
        assert_eq!(meet(&client, &server, SystemTime::now()).await, Ok(true));
    }
}
