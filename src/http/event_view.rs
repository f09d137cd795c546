//! The JSON form of a stored event, as the API and the WebSocket show it to readers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Event, EventId, Offset, Secret};
use crate::topics::Excerpt;

/// How the sender's `Authorization` and `Cookie` headers are shown to a reader.
#[derive(Clone, Copy)]
pub(super) enum CredentialMasking {
    Masked,
    Shown,
    /// The headers are left out. A reader that relays the event would otherwise forward the mask as
    /// if it were a credential.
    Removed,
}

/// A stored request.
#[derive(Serialize, JsonSchema)]
pub(super) struct EventView<'a> {
    id: EventId,
    offset: Offset,
    /// An RFC 3339 time.
    received_at: String,
    method: &'a str,
    path: &'a str,
    query: Option<&'a str>,
    /// Pairs of a name and a value. Each byte of a value is one character, as in ISO 8859-1.
    headers: Vec<(&'a str, String)>,
    body_base64: String,
    /// The length of the whole body. It is present if `preview` was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) body_bytes: Option<usize>,
    /// Where a search has found its text.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub(super) excerpt: Option<Excerpt>,
    /// Present if the event has been erased. Only its id, offset and time are then left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    erased: bool,
}

impl<'a> EventView<'a> {
    pub(super) fn new(event: &'a Event, credentials: CredentialMasking) -> Self {
        let header = |(name, value): (&'a str, &[u8])| match credentials {
            CredentialMasking::Masked if Event::is_credential(name) => {
                Some((name, Secret::MASK.into()))
            }
            CredentialMasking::Removed if Event::is_credential(name) => None,
            _ => Some((name, value.iter().copied().map(char::from).collect())),
        };
        EventView {
            id: event.id(),
            offset: event.offset(),
            received_at: event.time.to_string(),
            method: event.method(),
            path: event.path(),
            query: event.query(),
            headers: event.headers().filter_map(header).collect(),
            body_base64: BASE64_STANDARD.encode(event.body()),
            body_bytes: None,
            excerpt: None,
            erased: event.is_erased(),
        }
    }
}
