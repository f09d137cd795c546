//! Requests by which a provider tests an address. They are answered at once, and are not events.

use http::request::Parts;
use http::{HeaderValue, Method};
use serde_json::json;

use super::{SignatureError, encode, is_among, mac};
use crate::model::{Accept, Algorithm, Encoding, Handshake, Record, Secret, TopicSpec, json_at};

#[derive(Debug, PartialEq)]
pub(crate) enum HandshakeAnswer {
    Text(String),
    Json(String),
    AllowedOrigin(HeaderValue),
}

/// One that the head of a request is enough for.
pub(crate) fn unsigned_handshake(
    spec: &TopicSpec,
    head: &Parts,
) -> Result<Option<HandshakeAnswer>, SignatureError> {
    let parameter = |name: &str| {
        let mut all = form_urlencoded::parse(head.uri.query()?.as_bytes());
        all.find(|(it, _)| it == name).map(|(_, value)| value.into_owned())
    };
    Ok(match (&head.method, &spec.accept) {
        (&Method::GET, Accept::Meta { secrets, verify_token })
            if parameter("hub.mode").is_some_and(|it| it == "subscribe") =>
        {
            let given = [parameter("hub.verify_token").unwrap_or_default().into_bytes()];
            let tokens = verify_token.as_ref().map_or(&secrets[..], std::slice::from_ref);
            tokens.iter().find(|it| is_among(&it.0, &given)).ok_or(SignatureError::Wrong)?;
            parameter("hub.challenge").map(HandshakeAnswer::Text)
        }
        (&Method::POST, _) if spec.handshakes.contains(&Handshake::MicrosoftGraph) => {
            parameter("validationToken").map(HandshakeAnswer::Text)
        }
        (&Method::OPTIONS, _) if spec.handshakes.contains(&Handshake::Cloudevents) => {
            head.headers.get("webhook-request-origin").cloned().map(HandshakeAnswer::AllowedOrigin)
        }
        _ => None,
    })
}

/// Only for a request that `secret` has verified, or else anyone could have any text signed.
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
