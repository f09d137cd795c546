//! The keys with which a node encrypts stored secrets. They come from a setting, and are never stored.

use std::fmt;
use std::sync::Arc;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::{Invalid, digest, limits};

/// Identifies a key, and reveals nothing about it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyId([u8; 8]);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "the secrets are encrypted with the key {0}, and secrets_key (NIGHTDESK_SECRETS_KEY) does not have that key"
)]
pub(crate) struct MissingKey(KeyId);

pub(crate) struct SecretsKey {
    id: KeyId,
    cipher: LessSafeKey,
    nonces: hmac::Key,
}

impl SecretsKey {
    fn derive(text: &str) -> Self {
        let part = |purpose: &[u8]| digest::<32>(&[purpose, text.as_bytes()]);
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, &part(b"cipher"));
        SecretsKey {
            id: KeyId(digest(&[b"id", text.as_bytes()])),
            cipher: LessSafeKey::new(cipher.expect("the key has 32 bytes")),
            nonces: hmac::Key::new(hmac::HMAC_SHA256, &part(b"nonces")),
        }
    }

    /// Returns the key's id, a nonce, the ciphertext and its tag. The nonce is a MAC of `plain`, because all nodes
    /// must write identical table files.
    pub(crate) fn encrypt(&self, plain: &[u8]) -> Vec<u8> {
        let mac = hmac::sign(&self.nonces, plain);
        let nonce: [u8; NONCE_LEN] = std::array::from_fn(|at| mac.as_ref()[at]);
        let mut text = plain.to_vec();
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text)
            .expect("settings are far smaller than 256 GiB");
        [&self.id.0[..], &nonce, &text].concat()
    }
}

impl fmt::Debug for SecretsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretsKey({})", self.id)
    }
}

/// The keys of the setting `secrets_key`. The first is the one that this node wants the cluster to use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keyring(Vec<Arc<SecretsKey>>);

impl Keyring {
    /// Parses keys that are separated by commas or line breaks.
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let texts = text.trim_start_matches('\u{feff}').split([',', '\r', '\n']).map(str::trim);
        let texts = Vec::from_iter(texts.filter(|it| !it.is_empty()));
        let is_key = |it: &&str| {
            it.len() >= limits::MIN_SECRETS_KEY_CHARS
                && it.bytes().all(|byte| byte.is_ascii_graphic())
        };
        Invalid::unless(
            (1..=limits::SECRETS_KEYS).contains(&texts.len()) && texts.iter().all(is_key),
            "secrets_key",
            format!(
                "must be 1 to {} keys, each of at least {} ASCII characters without spaces; `openssl rand -hex 32` makes one",
                limits::SECRETS_KEYS,
                limits::MIN_SECRETS_KEY_CHARS
            ),
        )?;
        Ok(Keyring(texts.into_iter().map(|it| SecretsKey::derive(it).into()).collect()))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.0.iter().map(|it| it.id)
    }

    pub(crate) fn get(&self, id: KeyId) -> Result<&Arc<SecretsKey>, MissingKey> {
        self.0.iter().find(|it| it.id == id).ok_or(MissingKey(id))
    }

    /// Fails unless this ring has the key, if there is one.
    pub(crate) fn require(&self, id: Option<KeyId>) -> Result<(), MissingKey> {
        id.into_iter().try_for_each(|id| self.get(id).map(drop))
    }

    /// The key with which `encrypted` was made.
    pub(crate) fn key_of(encrypted: &[u8]) -> Option<KeyId> {
        encrypted.first_chunk().copied().map(KeyId)
    }

    pub(crate) fn decrypt(&self, encrypted: &[u8]) -> Result<Vec<u8>, String> {
        const ALTERED: &str = "an encrypted value has been altered";
        let (id, rest) = encrypted.split_first_chunk().ok_or(ALTERED)?;
        let (nonce, text) = rest.split_first_chunk().ok_or(ALTERED)?;
        let key = self.get(KeyId(*id)).map_err(|error| error.to_string())?;
        let mut text = text.to_vec();
        let plain =
            key.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut text);
        let len = plain.map_err(|_| ALTERED)?.len();
        text.truncate(len);
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_unaltered_and_with_its_key() {
        let (a, b) = ("a".repeat(32), "b".repeat(32));
        let ring = Keyring::parse(&a).unwrap();
        let encrypted = ring.0[0].encrypt(b"whsec_1");
        assert_eq!(encrypted, ring.0[0].encrypt(b"whsec_1"));
        assert_ne!(encrypted[8..20], ring.0[0].encrypt(b"whsec_2")[8..20]);
        for saved in [format!("{b}, {a}"), format!("\u{feff}{b}\r\n\r\n{a}\r\n")] {
            assert_eq!(Keyring::parse(&saved).unwrap().decrypt(&encrypted).unwrap(), b"whsec_1");
        }
        assert!(
            Keyring::parse(&b).unwrap().decrypt(&encrypted).unwrap_err().contains("secrets_key")
        );
        for at in 0..encrypted.len() {
            let mut altered = encrypted.clone();
            altered[at] ^= 1;
            assert!(ring.decrypt(&altered).is_err() && ring.decrypt(&encrypted[..at]).is_err());
        }
        for wrong in ["", "\n", "short", &format!("{a} {b}"), &format!("{a},short")] {
            assert!(Keyring::parse(wrong).is_err(), "{wrong}");
        }
    }
}
