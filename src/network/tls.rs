//! Mutual TLS for the connections between nodes.
//!
//! The cluster's certificate authority is a single Ed25519 private key, the [`Authority`]. Every
//! member has that key, and signs its own certificates with it. A node that joins with a token has
//! only the public key, so it can verify a member but has no certificate itself.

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
use crate::model::{Authority, NodeIdentity, limits};

/// The name on every node's certificate. The hello that follows the handshake says which node it
/// is.
const SERVER_NAME: &str = "node.nightdesk.invalid";
/// The PKCS #8 encoding of an Ed25519 private key, without the 32 key bytes that end it.
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

type TlsSetupError = Box<dyn std::error::Error + Send + Sync>;

/// The public key of a cluster's authority, as a join token carries it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AuthorityPin(pub(crate) [u8; 32]);

/// What this node uses to verify its peers, and to prove itself to them.
pub(crate) enum PeerCredentials {
    /// For a node that is joining. It can verify the members, but has no certificate.
    Pinned(AuthorityPin),
    /// For a node that has the authority's key. The certificate is issued when it is first needed.
    Member {
        authority: Authority,
        also_trusted: Vec<Authority>,
        issued: Mutex<Option<IssuedCertificate>>,
    },
}

/// The TLS client and server settings that hold one certificate.
#[derive(Clone)]
pub(crate) struct IssuedCertificate {
    issued_at: SystemTime,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl AuthorityPin {
    pub(crate) fn of(authority: Authority) -> Self {
        let key = authority_key_pair(authority).expect("any 32 bytes are a key");
        AuthorityPin(std::array::from_fn(|at| key.public_key_raw()[at]))
    }
}

impl PeerCredentials {
    pub(crate) fn member(authority: Authority) -> Self {
        PeerCredentials::Member { authority, also_trusted: Vec::new(), issued: Mutex::default() }
    }

    pub(crate) fn of(identity: &NodeIdentity) -> Self {
        let NodeIdentity { authority, also_trusted, .. } = identity.clone();
        PeerCredentials::Member { authority, also_trusted, issued: Mutex::default() }
    }

    /// Returns this node's certificate, and first issues a new one if the last is a day old. Open
    /// connections keep the certificate that they started with.
    fn current_certificate(&self, now: SystemTime) -> Result<IssuedCertificate, TlsSetupError> {
        let PeerCredentials::Member { authority, also_trusted, issued } = self else {
            return Err("this node has not joined yet".into());
        };
        let mut issued = issued.lock();
        match issued
            .clone()
            .filter(|it| now.duration_since(it.issued_at).is_ok_and(|age| age < limits::DAY))
        {
            Some(fresh) => Ok(fresh),
            None => Ok(issued.insert(issue(*authority, also_trusted, now)?).clone()),
        }
    }

    /// Runs the client's side of the TLS handshake.
    pub(super) async fn connect(
        &self,
        stream: Stream,
        now: SystemTime,
    ) -> Result<Stream, ConnectError> {
        let connector = match self {
            PeerCredentials::Pinned(pin) => anonymous_connector(*pin),
            PeerCredentials::Member { .. } => self.current_certificate(now).map(|it| it.connector),
        };
        let name = ServerName::try_from(SERVER_NAME).expect("it is a valid name");
        Ok(Box::new(
            connector
                .map_err(|it| ConnectError::Other(it.to_string()))?
                .connect(name, stream)
                .await?,
        ))
    }

    /// Runs the server's side of the TLS handshake. The `bool` is whether the caller has shown a
    /// certificate. An invalid certificate fails the handshake.
    pub(super) async fn accept(
        &self,
        stream: Stream,
        now: SystemTime,
    ) -> Result<(Stream, bool), ConnectError> {
        let stream = self
            .current_certificate(now)
            .map_err(|it| ConnectError::Other(it.to_string()))?
            .acceptor
            .accept(stream)
            .await?;
        let certified = stream.get_ref().1.peer_certificates().is_some();
        Ok((Box::new(stream), certified))
    }
}

fn authority_key_pair(authority: Authority) -> Result<KeyPair, rcgen::Error> {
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

/// A root store that trusts only the authorities with these public keys.
///
/// A trust anchor is just a name and a public key. So this builds one from a certificate for a
/// dummy key, and then overwrites the key. That needs no private key.
fn root_store(pins: &[AuthorityPin]) -> Result<Arc<RootCertStore>, TlsSetupError> {
    let mut roots = RootCertStore::empty();
    for (at, pin) in pins.iter().enumerate() {
        roots.add(
            authority_params().self_signed(&authority_key_pair(Authority([0; 32]))?)?.into(),
        )?;
        let key = &mut roots.roots[at].subject_public_key_info;
        *key = [&key[..key.len() - pin.0.len()], &pin.0].concat().into();
    }
    Ok(roots.into())
}

/// The cryptography for all of the node's TLS.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, and is far quicker to build")]
pub(crate) fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Allows only X25519 for the key exchange. It is the fastest, and every node supports it.
fn peer_crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(crypto_provider());
    provider.kx_groups.retain(|it| it.name() == rustls::NamedGroup::X25519);
    provider.into()
}

fn client_builder(
    pins: &[AuthorityPin],
) -> Result<rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert>, TlsSetupError> {
    let builder = ClientConfig::builder_with_provider(peer_crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(builder.with_root_certificates(root_store(pins)?))
}

fn anonymous_connector(pin: AuthorityPin) -> Result<TlsConnector, TlsSetupError> {
    Ok(Arc::new(client_builder(&[pin])?.with_no_client_auth()).into())
}

/// Generates a key, and signs a certificate for it. The certificate is valid both before and after
/// `now`, so that the nodes' clocks need not agree.
fn issue(
    authority: Authority,
    also_trusted: &[Authority],
    now: SystemTime,
) -> Result<IssuedCertificate, TlsSetupError> {
    let pins =
        Vec::from_iter(also_trusted.iter().copied().chain([authority]).map(AuthorityPin::of));
    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
    (params.not_before, params.not_after) = (
        (now - limits::PEER_CERTIFICATE_LIFETIME).into(),
        (now + limits::PEER_CERTIFICATE_LIFETIME).into(),
    );
    let chain = vec![
        params
            .signed_by(&key, &Issuer::new(authority_params(), authority_key_pair(authority)?))?
            .into(),
    ];
    let key = PrivateKeyDer::from(PrivatePkcs8KeyDer::from(key.serialize_der()));

    // A node that is joining has no certificate yet, so a client need not show one.
    let client_verifier =
        WebPkiClientVerifier::builder_with_provider(root_store(&pins)?, crypto_provider())
            .allow_unauthenticated()
            .build()?;
    let server = ServerConfig::builder_with_provider(peer_crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut server = server
        .with_client_cert_verifier(client_verifier)
        .with_single_cert(chain.clone(), key.clone_key())?;
    server.send_tls13_tickets = 0;
    let connector = Arc::new(client_builder(&pins)?.with_client_auth_cert(chain, key)?).into();
    Ok(IssuedCertificate { issued_at: now, connector, acceptor: Arc::new(server).into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the server saw a certificate, or else the client's and the server's errors.
    async fn handshake(
        client: &PeerCredentials,
        server: &PeerCredentials,
        now: SystemTime,
    ) -> Result<bool, [Option<ConnectError>; 2]> {
        let (client_end, server_end) = tokio::io::duplex(1 << 16);
        match tokio::join!(
            client.connect(Box::new(client_end), now),
            server.accept(Box::new(server_end), now)
        ) {
            (Ok(_), Ok((_, certified))) => Ok(certified),
            (client, server) => Err([client.err(), server.err()]),
        }
    }

    #[tokio::test]
    async fn only_the_same_authority_is_trusted_and_both_sides_know_why() {
        let ours = Authority([1; 32]);
        let theirs = Authority([2; 32]);
        let now = SystemTime::now();
        let server = PeerCredentials::member(ours);
        assert_eq!(handshake(&PeerCredentials::member(ours), &server, now).await, Ok(true));
        assert_eq!(
            handshake(&PeerCredentials::Pinned(AuthorityPin::of(ours)), &server, now).await,
            Ok(false)
        );
        for outsider in
            [PeerCredentials::member(theirs), PeerCredentials::Pinned(AuthorityPin::of(theirs))]
        {
            assert_eq!(
                handshake(&outsider, &server, now).await,
                Err([Some(ConnectError::OtherAuthority), Some(ConnectError::OtherAuthority)])
            );
        }
    }

    #[tokio::test]
    async fn an_expired_certificate_is_replaced() {
        let [client, server] = [(); 2].map(|()| PeerCredentials::member(Authority([1; 32])));
        assert!(
            handshake(&client, &server, SystemTime::now() - limits::PEER_CERTIFICATE_LIFETIME * 2)
                .await
                .is_err()
        );
        assert_eq!(handshake(&client, &server, SystemTime::now()).await, Ok(true));
    }
}
