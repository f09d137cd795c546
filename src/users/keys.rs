//! Logging in by a signature. A challenge is stored nowhere until it has been answered.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use ring::signature::{ED25519, UnparsedPublicKey};
use ssh_key::{PublicKey, SshSig};

use crate::model::{Authority, Timestamp, digest, limits};

/// What `ssh-keygen -Y sign -n` must be given, so that a signature is good for nothing else.
const NAMESPACE: &str = "nightdesk";
const PREFIX: &str = "nightdesk-login";

pub(super) fn parse(text: &str) -> Option<[u8; 32]> {
    match PublicKey::from_openssh(text.trim()) {
        Ok(key) => key.key_data().ed25519().map(|it| it.0),
        Err(_) => BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok(),
    }
}

fn key_for(authority: Authority, user: &str) -> hmac::Key {
    hmac::Key::new(
        hmac::HMAC_SHA256,
        &digest::<32>(&[PREFIX.as_bytes(), &authority.0, user.as_bytes()]),
    )
}

pub(super) fn challenge(
    authority: Authority,
    user: &str,
    expires: Timestamp,
    random: u64,
) -> String {
    let front = format!("{PREFIX}.{}.{random:016x}", expires.0);
    format!("{front}.{}", hex::encode(hmac::sign(&key_for(authority, user), front.as_bytes())))
}

/// Whether this cluster made it for this user, and it has not expired.
pub(super) fn is_ours(authority: Authority, user: &str, text: &str, now: Timestamp) -> Option<()> {
    let mut parts = text.split('.').skip(1);
    let (expires, random) =
        (Timestamp(parts.next()?.parse().ok()?), u64::from_str_radix(parts.next()?, 16).ok()?);
    // The very text, so that no other spelling of it counts as unused.
    let same = subtle::ConstantTimeEq::ct_eq(
        challenge(authority, user, expires, random).as_bytes(),
        text.as_bytes(),
    );
    // One from a clock that was far ahead must not last until then.
    let is_fresh = now < expires && expires.since(now) <= limits::CHALLENGE_LIFETIME * 2;
    (bool::from(same) && is_fresh).then_some(())
}

/// `signature` is in base64, or what `ssh-keygen -Y sign` writes.
pub(super) fn verify(key: [u8; 32], challenge: &str, signature: &str) -> Option<()> {
    let (message, signature) = match SshSig::from_pem(signature.trim()) {
        Ok(it) => (
            SshSig::signed_data(NAMESPACE, it.hash_alg(), challenge.as_bytes()).ok()?,
            it.signature_bytes().to_vec(),
        ),
        Err(_) => (challenge.into(), BASE64_STANDARD.decode(signature.trim()).ok()?),
    };
    UnparsedPublicKey::new(&ED25519, key).verify(&message, &signature).ok()
}
