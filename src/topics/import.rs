//! Stores events that were exported from a topic. They need no signature, and the topic's `rate` does not apply.
//! They get new ids, offsets and times.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{EventSource, Publisher, Receipt, Rejection};
use crate::model::{
    DedupeKey, ENCRYPTED_HEADER, Event, HOPS_HEADER, Invalid, MACHINE_HEADER, Secret, TopicId,
    digest,
};

/// An event as the API shows it. Other fields are ignored.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ImportedEvent {
    /// Its former id. An event that is imported twice within the topic's `dedupe_window` is stored once.
    id: Option<String>,
    method: String,
    #[serde(default)]
    path: String,
    query: Option<String>,
    #[serde(default)]
    headers: Vec<(String, String)>,
    #[serde(default)]
    body_base64: String,
}

impl ImportedEvent {
    /// The request's head and its body. A credential that was exported masked is left out.
    fn parse(&self) -> Result<(Parts, Vec<u8>), Invalid> {
        let is_path =
            (self.path.is_empty() || self.path.starts_with('/')) && !self.path.contains(['?', '#']);
        Invalid::unless(
            is_path,
            "path",
            "must be empty, or start with a slash and have no ? or #",
        )?;
        let query = self.query.as_ref().map_or(String::new(), |it| format!("?{it}"));
        let mut request =
            http::Request::builder().method(&*self.method).uri(format!("/in{}{query}", self.path));
        for (name, value) in &self.headers {
            Invalid::unless(
                name != ENCRYPTED_HEADER,
                "body_base64",
                "is encrypted; export the event with --identity",
            )?;
            let bytes: Result<Vec<u8>, _> = value.chars().map(u8::try_from).collect();
            let bytes = bytes.map_err(|_| {
                Invalid::new("headers", format!("the value of {name} is not in ISO 8859-1"))
            })?;
            // Nightdesk's own headers would be obeyed with the host's rights, which the importer may lack.
            let is_instruction =
                name.to_ascii_lowercase().starts_with("nightdesk-") && name != HOPS_HEADER;
            if !is_instruction && (!Event::is_credential(name) || value != Secret::MASK) {
                request = request.header(name, bytes);
            }
        }
        let request = request.body(()).map_err(|error| Invalid::new("request", error))?;
        let body = BASE64_STANDARD
            .decode(&self.body_base64)
            .map_err(|error| Invalid::new("body_base64", error))?;
        Ok((request.into_parts().0, body))
    }
}

impl Publisher {
    /// Stores `events` in order in the topic that has this name and id. Nothing is stored if one is malformed.
    pub(crate) async fn import(
        &self,
        name: &str,
        id: TopicId,
        events: &[ImportedEvent],
    ) -> Result<Vec<Receipt>, Rejection> {
        let parse = |(n, event): (usize, &ImportedEvent)| {
            event
                .parse()
                .map_err(|it| Invalid::new(format!("events[{n}].{}", it.field), it.problem))
        };
        // A machine's timer is no request, and would arrive as one.
        let is_request =
            |it: &&ImportedEvent| it.headers.iter().all(|(name, _)| name != MACHINE_HEADER);
        let requests: Vec<_> = events
            .iter()
            .enumerate()
            .filter(|(_, it)| is_request(it))
            .map(parse)
            .collect::<Result<_, _>>()?;
        let mut queued = Vec::new();
        for (event, (head, body)) in events.iter().filter(is_request).zip(requests) {
            let mut incoming = self.admit(name, &event.path, &head, EventSource::Host).await?;
            if incoming.spec.name.is_built_in() || incoming.record.view().topic != id {
                return Err(if incoming.spec.name.is_built_in() {
                    Rejection::BuiltIn
                } else {
                    Rejection::Raced
                });
            }
            super::headers::write_forwarding_headers(&head.headers, &[], &mut incoming.record);
            incoming.key = event
                .id
                .as_ref()
                .map(|it| DedupeKey(digest(&[&id.0.to_le_bytes(), b"import", it.as_bytes()])));
            incoming.needs_commit = true;
            incoming.declare_body_len(body.len() as u64)?;
            incoming.append_body(&body).await?;
            queued.push(incoming.enqueue().await?);
        }
        futures_util::future::try_join_all(queued).await
    }
}
