//! The `accept` kinds `basic` and `header`, whose senders present one of the topic's secrets itself.

use http::HeaderMap;

use super::{decode, encode, matches_any};
use crate::model::{Accept, Encoding, Secret};

/// The text that proves knowledge of `secret`, before any encoding.
fn expected(accept: &Accept, secret: &Secret) -> String {
    match accept {
        Accept::Basic { user, .. } => format!("{user}:{}", secret.0),
        _ => secret.0.clone(),
    }
}

/// Whether the request presents one of the topic's secrets.
pub(crate) fn has_shared_secret(accept: &Accept, headers: &HeaderMap) -> bool {
    let Some(value) = accept.secret_header().and_then(|name| headers.get(name)) else {
        return false;
    };
    let given = match accept {
        Accept::Basic { .. } => {
            let parts = value.to_str().ok().and_then(|it| it.split_once(' '));
            let credentials = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
            credentials.and_then(|(_, it)| decode(Encoding::Base64, it.trim()))
        }
        _ => Some(value.as_bytes().to_vec()),
    };
    accept.secrets().iter().any(|it| matches_any(expected(accept, it), given.as_slice()))
}

/// The header with which a sender would present the topic's first secret.
pub(crate) fn shared_secret_header(accept: &Accept) -> Option<(String, String)> {
    let (name, text) = (accept.secret_header()?, expected(accept, accept.secrets().first()?));
    let value = match accept {
        Accept::Basic { .. } => format!("Basic {}", encode(Encoding::Base64, text)),
        _ => text,
    };
    Some((name.into(), value))
}
