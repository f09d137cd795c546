//! Recognizes and answers handshakes: requests by which a provider tests a webhook URL before it
//! sends events there. Ingest answers a handshake at once, and does not store it as an event.

use http::request::Parts;
use http::{HeaderValue, Method};
use serde_json::json;

use super::{SignatureError, encode, mac, matches_any};
use crate::model::{Accept, Algorithm, Encoding, Handshake, Record, Secret, TopicSpec, json_at};

#[derive(Debug, PartialEq)]
pub(crate) enum HandshakeAnswer {
    /// A plain text body.
    Text(String),
    /// A JSON body.
    Json(String),
    /// The value for the `WebHook-Allowed-Origin` header of CloudEvents.
    AllowedOrigin(HeaderValue),
}

/// Answers a handshake that has no signature and needs no body: that of Meta, Microsoft Graph or
/// CloudEvents, or a plain probe. Returns `Ok(None)` for any other request, and an error if Meta's verify token is
/// wrong.
pub(crate) fn unsigned_handshake(
    spec: &TopicSpec,
    head: &Parts,
) -> Result<Option<HandshakeAnswer>, SignatureError> {
    let parameter = |name: &str| {
        let mut parameters = form_urlencoded::parse(head.uri.query()?.as_bytes());
        parameters.find(|(it, _)| it == name).map(|(_, value)| value.into_owned())
    };
    Ok(match (&head.method, &spec.accept.kind) {
        (&Method::GET, Accept::Meta { secrets, verify_token })
            if parameter("hub.mode").is_some_and(|it| it == "subscribe") =>
        {
            let given = [parameter("hub.verify_token").unwrap_or_default().into_bytes()];
            let tokens = verify_token.as_ref().map_or(&secrets[..], std::slice::from_ref);
            tokens.iter().find(|it| matches_any(&it.0, &given)).ok_or(SignatureError::Wrong)?;
            parameter("hub.challenge").map(HandshakeAnswer::Text)
        }
        (&Method::POST, _) if spec.handshakes.contains(&Handshake::MicrosoftGraph) => {
            parameter("validationToken").map(HandshakeAnswer::Text)
        }
        (&Method::OPTIONS, _) if spec.handshakes.contains(&Handshake::Cloudevents) => {
            head.headers.get("webhook-request-origin").cloned().map(HandshakeAnswer::AllowedOrigin)
        }
        // With `respond.reads`, the service itself answers any other GET.
        (&Method::GET | &Method::HEAD, _)
            if spec.handshakes.contains(&Handshake::Probe)
                && !spec.respond.as_ref().is_some_and(|it| it.reads) =>
        {
            Some(HandshakeAnswer::Text(String::new()))
        }
        _ => None,
    })
}

/// Whether this is Slack's test of a slash command's TLS certificate, which may be unsigned.
pub(crate) fn is_certificate_check(accept: &Accept, record: &Record) -> bool {
    matches!(accept, Accept::Slack { .. })
        && record.form_field("ssl_check").is_some_and(|it| it == "1")
}

/// Answers a handshake of Slack or Zoom. Returns `None` for any other request.
///
/// Call this only after `secret` has verified the request's signature. Zoom's answer is an HMAC of
/// text from the request, so otherwise anyone could get any text signed.
pub(crate) fn signed_handshake(
    accept: &Accept,
    secret: &Secret,
    record: &Record,
) -> Option<HandshakeAnswer> {
    let text = |pointer| json_at(record.body, pointer)?.as_str().map(String::from);
    match accept {
        Accept::Slack { .. } if text("/type")? == "url_verification" => {
            text("/challenge").map(HandshakeAnswer::Text)
        }
        Accept::Zoom { .. } if text("/event")? == "endpoint.url_validation" => {
            let plain = text("/payload/plainToken")?;
            let encrypted = encode(
                Encoding::Hex,
                mac(Algorithm::Sha256, secret.0.as_bytes(), &[plain.as_bytes()]),
            );
            Some(HandshakeAnswer::Json(
                json!({ "plainToken": plain, "encryptedToken": encrypted }).to_string(),
            ))
        }
        _ => None,
    }
}
