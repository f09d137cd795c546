//! Finds the credential in a request, for the API and for the WebSocket handshake.

use http::header::{AUTHORIZATION, ORIGIN};
use http::request::Parts;

use crate::topics::{bearer, host, session};

/// `SameSite` lets a page on another port or a sibling host use the cookie, and this does not.
pub(super) fn is_from_elsewhere(head: &Parts) -> bool {
    match (head.headers.get("sec-fetch-site"), head.headers.get(ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let own = origin.as_bytes().splitn(3, |byte| *byte == b'/').nth(2);
            own.is_none() || own != host(head)
        }
        (None, None) => false,
    }
}

/// A bearer token, or else the cookie of a request from our own pages.
pub(super) fn credential(head: &Parts) -> Option<&[u8]> {
    match head.headers.get(AUTHORIZATION) {
        Some(value) => bearer(value),
        None => session(&head.headers).filter(|_| !is_from_elsewhere(head)),
    }
}
