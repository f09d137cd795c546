//! Login by Ed25519 public key: the node issues a *challenge*, and the user signs it. A challenge
//! carries its own expiry and an HMAC under the cluster's secret (`Authority`), so any node can
//! check it without having stored it. The catalog records it only once it is used, to prevent
//! reuse.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use ring::signature::{ED25519, UnparsedPublicKey};
use ssh_key::{PublicKey, SshSig};

use crate::model::{Authority, Timestamp, digest, limits};

/// The value for `ssh-keygen -Y sign -n`. It makes a signature useless for any other purpose.
const NAMESPACE: &str = "nightdesk";
const PREFIX: &str = "nightdesk-login";

/// Parses an Ed25519 public key, given in OpenSSH's format or as 32 bytes in base64.
pub(super) fn parse(text: &str) -> Option<[u8; 32]> {
    match PublicKey::from_openssh(text.trim()) {
        Ok(key) => key.key_data().ed25519().map(|it| it.0),
        Err(_) => BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok(),
    }
}

fn hmac_key_for(authority: Authority, user: &str) -> hmac::Key {
    hmac::Key::new(
        hmac::HMAC_SHA256,
        &digest::<32>(&[PREFIX.as_bytes(), &authority.0, user.as_bytes()]),
    )
}

/// Builds a challenge of the form `nightdesk-login.<expiry>.<random>.<HMAC>`.
pub(super) fn challenge(
    authority: Authority,
    user: &str,
    expires: Timestamp,
    random: u64,
) -> String {
    let payload = format!("{PREFIX}.{}.{random:016x}", expires.0);
    format!(
        "{payload}.{}",
        hex::encode(hmac::sign(&hmac_key_for(authority, user), payload.as_bytes()))
    )
}

/// Returns `Some` if this cluster issued the challenge `text` for `user`, and it has not expired.
pub(super) fn check_challenge(
    authority: Authority,
    user: &str,
    text: &str,
    now: Timestamp,
) -> Option<()> {
    let mut parts = text.split('.').skip(1);
    let expires = Timestamp(parts.next()?.parse().ok()?);
    let random = u64::from_str_radix(parts.next()?, 16).ok()?;
    // Compare the whole text, so that a used challenge cannot pass as unused in another spelling.
    let same = subtle::ConstantTimeEq::ct_eq(
        challenge(authority, user, expires, random).as_bytes(),
        text.as_bytes(),
    );
    // Refuse an expiry in the far future, which a node with a wrong clock may have issued.
    let is_fresh = now < expires && expires.since(now) <= limits::CHALLENGE_LIFETIME * 2;
    (bool::from(same) && is_fresh).then_some(())
}

/// Returns `Some` if `key` has signed `challenge`. `signature` is a plain Ed25519 signature in
/// base64, or the output of `ssh-keygen -Y sign`.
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
