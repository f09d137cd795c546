//! Finds the credential in a request, for the API and for the WebSocket handshake.

use http::header::{AUTHORIZATION, ORIGIN};
use http::request::Parts;

use crate::topics::{bearer, host, session};

/// Whether a browser sent this request for a page of another origin. The cookie's `SameSite`
/// attribute is not enough, because it allows pages on another port or on a sibling host.
pub(super) fn is_cross_origin(head: &Parts) -> bool {
    match (head.headers.get("sec-fetch-site"), head.headers.get(ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let origin_host = origin.as_bytes().splitn(3, |byte| *byte == b'/').nth(2);
            origin_host.is_none() || origin_host != host(head)
        }
        (None, None) => false,
    }
}

/// The request's bearer token. Without an `Authorization` header, it is the session cookie instead,
/// unless the request is cross-origin.
pub(super) fn credential(head: &Parts) -> Option<&[u8]> {
    match head.headers.get(AUTHORIZATION) {
        Some(value) => bearer(value),
        None => session(&head.headers).filter(|_| !is_cross_origin(head)),
    }
}
