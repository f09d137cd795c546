//! Webhook signatures, as pure functions. Ingest uses them to verify providers' requests and to
//! answer their handshakes. Delivery uses them to sign outgoing requests. docs/providers.md
//! describes the schemes.

mod handshake;
mod primitives;
mod providers;
mod shared_secret;
mod standard;
#[cfg(test)]
mod tests;

pub(crate) use self::handshake::{
    HandshakeAnswer, is_certificate_check, signed_handshake, unsigned_handshake,
};
pub(crate) use self::primitives::{SignatureError, SignatureHeaders};
use self::primitives::{decode, encode, mac, matches_any};
pub(crate) use self::providers::{check_secrets, event_id, sign_again, verify};
pub(crate) use self::shared_secret::{has_shared_secret, shared_secret_header};
pub(crate) use self::standard::{WebhookKey, standard_headers};
