//! Keys and signatures of the Standard Webhooks specification, for signing deliveries and for
//! verifying providers that follow it. Both of its schemes sign `<id>.<timestamp>.<body>`: `v1`
//! with HMAC-SHA256 and a shared secret, and `v1a` with Ed25519.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::{SignatureHeaders, decode, encode, mac, matches_any};
use crate::model::Encoding::Base64;
use crate::model::{Algorithm, Entropy, Invalid, Secret, Sign, Timestamp, limits};

pub(crate) enum WebhookKey {
    /// An HMAC secret, written as `whsec_` and base64.
    Shared(Vec<u8>),
    /// An Ed25519 private key, written as `whsk_` and base64.
    Private(Ed25519KeyPair),
    /// An Ed25519 public key, written as `whpk_` and base64. It can only verify.
    Public(Vec<u8>),
}

impl WebhookKey {
    /// Returns `None` if `secret` is malformed. Text with no prefix is read as a shared secret.
    pub(crate) fn parse(secret: &Secret) -> Option<WebhookKey> {
        let (kind, text) = secret.0.split_once('_').unwrap_or(("whsec", &secret.0));
        let bytes = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
        match (kind, bytes.len()) {
            ("whsec", 1..) => Some(WebhookKey::Shared(bytes)),
            ("whsk", 32) => {
                Ed25519KeyPair::from_seed_unchecked(&bytes).ok().map(WebhookKey::Private)
            }
            ("whsk", 64) => Ed25519KeyPair::from_seed_and_public_key(&bytes[..32], &bytes[32..])
                .ok()
                .map(WebhookKey::Private),
            ("whpk", 32) => Some(WebhookKey::Public(bytes)),
            _ => None,
        }
    }

    /// Returns the secret for a subscription that signs as `sign` says. It generates one if none is
    /// `given`, and fails if the given one does not suit the scheme.
    pub(crate) fn secret_for(
        sign: Option<&Sign>,
        given: Option<Secret>,
        entropy: &Entropy,
    ) -> Result<Secret, Invalid> {
        let is_private = sign == Some(&Sign::Ed25519 {});
        let Some(given) = given else {
            let bytes = Vec::from_iter((0..4).flat_map(|_| entropy().to_le_bytes()));
            return Ok(Secret(format!(
                "{}_{}",
                if is_private { "whsk" } else { "whsec" },
                BASE64_STANDARD.encode(bytes)
            )));
        };
        match (WebhookKey::parse(&given), is_private) {
            (Some(WebhookKey::Private(_)), true) => Ok(given),
            (Some(WebhookKey::Shared(bytes)), false) if (16..=64).contains(&bytes.len()) => {
                Ok(given)
            }
            (_, true) => {
                Err(Invalid::new("secret", "must be whsk_ and an Ed25519 private key in base64"))
            }
            (_, false) => {
                Err(Invalid::new("secret", "must be whsec_ and 16 to 64 bytes in base64"))
            }
        }
    }

    /// The `whpk_` public key for `secret`. `None` unless `secret` is a private key.
    pub(crate) fn public_of(secret: &Secret) -> Option<String> {
        let WebhookKey::Private(pair) = WebhookKey::parse(secret)? else { return None };
        Some(format!("whpk_{}", encode(Base64, pair.public_key())))
    }

    /// Returns one item for the signature header, such as `v1,<base64>`. `None` for a public key.
    pub(super) fn sign(&self, id: &str, time: &str, body: &[u8]) -> Option<String> {
        let parts = [id.as_bytes(), b".", time.as_bytes(), b".", body];
        match self {
            WebhookKey::Shared(key) => {
                Some(format!("v1,{}", encode(Base64, mac(Algorithm::Sha256, key, &parts))))
            }
            WebhookKey::Private(pair) => {
                Some(format!("v1a,{}", encode(Base64, pair.sign(&parts.concat()))))
            }
            WebhookKey::Public(_) => None,
        }
    }

    /// Whether this key made any of `signatures`, which is the signature header's space-separated
    /// value.
    pub(super) fn verifies(&self, id: &str, time: &str, body: &[u8], signatures: &str) -> bool {
        let parts = [id.as_bytes(), b".", time.as_bytes(), b".", body];
        let given = |version| {
            signatures.split(' ').filter_map(move |it| decode(Base64, it.strip_prefix(version)?))
        };
        let public = match self {
            WebhookKey::Shared(key) => {
                return matches_any(
                    mac(Algorithm::Sha256, key, &parts),
                    &Vec::from_iter(given("v1,")),
                );
            }
            WebhookKey::Private(pair) => pair.public_key().as_ref(),
            WebhookKey::Public(bytes) => bytes,
        };
        // Check only the first few signatures, because each check hashes the whole body.
        let public = UnparsedPublicKey::new(&ED25519, public);
        let message = parts.concat();
        given("v1a,").take(limits::MAX_SECRETS).any(|it| public.verify(&message, &it).is_ok())
    }
}

/// Builds the three Standard Webhooks headers, with one signature for each of `keys`.
pub(crate) fn standard_headers<'a>(
    keys: impl Iterator<Item = &'a WebhookKey>,
    id: String,
    now: Timestamp,
    body: &[u8],
) -> SignatureHeaders {
    let time = (now.0 / 1000).to_string();
    let signatures = Vec::from_iter(keys.filter_map(|key| key.sign(&id, &time, body))).join(" ");
    vec![
        ("webhook-id".into(), id),
        ("webhook-timestamp".into(), time),
        ("webhook-signature".into(), signatures),
    ]
}
