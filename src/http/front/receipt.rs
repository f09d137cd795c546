//! The responses that the node itself gives to a sender: to a handshake, and to an event that it has accepted.

use std::fmt::Write;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};

use crate::model::{Accept, Timestamp, TopicSpec};
use crate::signatures::HandshakeAnswer;
use crate::topics::Receipt;

const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const XML: HeaderValue = HeaderValue::from_static("text/xml");
/// Enough for any receipt, so that its text is allocated once.
const RECEIPT_BYTES: usize = 128;

/// The response to a provider's handshake.
pub(super) fn handshake_response(handshake: HandshakeAnswer) -> Response {
    let with_content_type = |kind, body| {
        ([(CONTENT_TYPE, kind), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response()
    };
    match handshake {
        HandshakeAnswer::Text(text) => with_content_type("text/plain", text),
        HandshakeAnswer::Json(json) => with_content_type("application/json", json),
        HandshakeAnswer::AllowedOrigin(origin) => {
            let others =
                [("webhook-allowed-rate", "*"), ("allow", "OPTIONS, POST, PUT, PATCH, DELETE")];
            ([("webhook-allowed-origin", origin)], others).into_response()
        }
    }
}

/// The acknowledgement of an event: the topic's `reply` setting, or by default the receipt as JSON. `is_json` says
/// whether the request's body is JSON.
pub(super) fn acknowledgement(
    spec @ TopicSpec { reply, .. }: &TopicSpec,
    Receipt { id, offset, duplicate, due_at }: Receipt,
    is_json: bool,
) -> Response {
    let mut response = Response::default();
    *response.status_mut() =
        StatusCode::from_u16(spec.reply_status()).unwrap_or(StatusCode::ACCEPTED);
    if !may_have_body(response.status()) {
        return response;
    }
    let (default_type, body) = match (&reply.body, &spec.accept.kind) {
        (Some(body), ..) => (TEXT, body.clone()),
        // Twilio reads the response to a message or a call as instructions. Slack shows that to a command or a modal.
        (_, Accept::Twilio { .. }) if !is_json => {
            (XML, r#"<?xml version="1.0" encoding="UTF-8"?><Response></Response>"#.into())
        }
        (_, Accept::Slack { .. }) if !is_json => (TEXT, String::new()),
        _ => {
            let mut receipt = String::with_capacity(RECEIPT_BYTES);
            _ = write!(receipt, r#"{{"id":"{id}""#);
            _ = offset.map(|it| write!(receipt, r#","offset":{it}"#));
            _ = due_at.map(|it| write!(receipt, r#","due_at":"{}""#, Timestamp::from(it)));
            (JSON, receipt + if duplicate { r#","duplicate":true}"# } else { "}" })
        }
    };
    *response.body_mut() = Body::from(body);
    let configured_type = reply.content_type.as_ref().and_then(|it| it.parse().ok());
    response.headers_mut().insert(CONTENT_TYPE, configured_type.unwrap_or(default_type));
    response
}

pub(super) fn may_have_body(status: StatusCode) -> bool {
    !matches!(status, StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT | StatusCode::NOT_MODIFIED)
}
