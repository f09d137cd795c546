//! What all signature schemes share: HMAC, the text encodings, comparison, and the errors.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use subtle::ConstantTimeEq;

use crate::model::{Algorithm, Encoding, limits};

/// Names and values of headers to set on a delivery. They replace any headers of the same names.
pub(crate) type SignatureHeaders = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum SignatureError {
    #[error("this topic takes signed events only, and the header {0} is missing or malformed")]
    Missing(String),
    #[error("the signature matches none of the topic's secrets")]
    Wrong,
    #[error("the signature's time is more than {} s from this node's clock", limits::SIGNATURE_TOLERANCE.as_secs())]
    Stale,
}

/// The HMAC of the concatenation of `parts`.
pub(super) fn mac(algorithm: Algorithm, key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    let algorithm = match algorithm {
        Algorithm::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        Algorithm::Sha256 => hmac::HMAC_SHA256,
        Algorithm::Sha384 => hmac::HMAC_SHA384,
        Algorithm::Sha512 => hmac::HMAC_SHA512,
    };
    let mut context = hmac::Context::with_key(&hmac::Key::new(algorithm, key));
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}

pub(super) fn encode(encoding: Encoding, bytes: impl AsRef<[u8]>) -> String {
    match encoding {
        Encoding::Hex => hex::encode(bytes),
        Encoding::Base64 => BASE64_STANDARD.encode(bytes),
    }
}

pub(super) fn decode(encoding: Encoding, text: &str) -> Option<Vec<u8>> {
    match encoding {
        Encoding::Hex => hex::decode(text).ok(),
        Encoding::Base64 => BASE64_STANDARD.decode(text).ok(),
    }
}

/// Whether any of `given` equals `expected`. Each comparison takes constant time.
pub(super) fn matches_any(expected: impl AsRef<[u8]>, given: &[Vec<u8>]) -> bool {
    given.iter().any(|it| it.ct_eq(expected.as_ref()).into())
}
