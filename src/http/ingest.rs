//! Handles requests to `/in/{topic}[/rest]`, which become events. This file reads the body, within
//! the limits on memory and upload speed, and builds the response. The publisher in `topics/`
//! checks the request and stores the event.
//!
//! A handshake is a request by which a webhook provider verifies the endpoint. It is answered, and
//! not stored.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout_at};

use super::AppState;
use super::connection_info::ConnectionInfo;
use super::problem::Problem;
use crate::budget::{Buffer, Eviction};
use crate::model::{TopicSpec, limits};
use crate::signatures::HandshakeAnswer;
use crate::topics::{IncomingEvent, Receipt, Rejection};

pub(super) const PREFIX: &str = "/in/";

/// Stores one request as an event, and returns the response for its sender.
pub(super) async fn handle(
    app: &AppState,
    request: Request<Incoming>,
    info: &ConnectionInfo,
) -> Response {
    let publisher = &app.topics.publisher;
    // A copy, because the request's own text would keep the connection's read buffer in use.
    let name = request.uri().path().split('/').nth(2).unwrap_or_default().to_owned();
    let stored = async {
        let (head, body) = request.into_parts();
        let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
        let (topic, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        if let Some(handshake) = publisher.answer_handshake(topic, &head).await? {
            return Ok(handshake_response(handshake));
        }
        let mut incoming = publisher.admit(topic, rest, &head, info.event_source()).await?;
        // The head refers to the connection's read buffer, and would keep that memory in use.
        drop(head);
        let eviction = Arc::<Eviction>::default();
        let mut buffer = app.config.request_memory.buffer(eviction.clone());
        tokio::select! {
            biased;
            () = eviction.happened() => {}
            received = receive_body(&mut incoming, body, &mut buffer) => received?,
        }
        // Pinning fails if the body was evicted while it arrived. Otherwise it prevents eviction
        // from now on.
        if !buffer.pin() {
            return Err(Rejection::Overloaded.into());
        }
        let _pending = info.begin_response();
        let began = Instant::now();
        if let Some(handshake) = incoming.verify_signature().await? {
            return Ok(handshake_response(handshake));
        }
        let spec = incoming.spec.clone();
        let receipt = incoming.submit().await?;
        app.ingest_metrics.record_acknowledgement(began.elapsed());
        Ok::<_, Problem>(acknowledgement(&spec, receipt))
    };
    stored.await.unwrap_or_else(|problem| {
        let topic =
            app.node.catalog.read().topic_named(&name).map(|it| (it.id, it.spec.name.clone()));
        app.ingest_metrics.record_refusal(&problem, topic, app.clock.now());
        problem.into_response()
    })
}

/// Reads the body into `incoming`, and answers 408 if it arrives too slowly.
///
/// `buffer` counts the body against `request_memory` until the body is known to be large. From then
/// on, `incoming` holds a permit of the budget for large events instead.
async fn receive_body(
    incoming: &mut IncomingEvent<'_>,
    mut body: Incoming,
    buffer: &mut Buffer,
) -> Result<(), Problem> {
    buffer.resize(incoming.unbudgeted_bytes());
    if let Some(len) = body.size_hint().exact() {
        incoming.declare_body_len(len)?;
    }
    // Each byte that arrives moves the deadline back, according to the least allowed rate.
    let mut deadline = Instant::now() + limits::BODY_STALL_TIMEOUT;
    // A second deadline, for a higher rate. It applies only while this upload holds a permit and
    // other uploads wait for one.
    let mut contended_deadline = deadline;
    while !body.is_end_stream() {
        // With a permit, wake up regularly to check whether other uploads have begun to wait.
        let next_check = incoming
            .is_blocking_others()
            .map_or(deadline, |_| deadline.min(Instant::now() + limits::GRACE_PERIOD / 4));
        let frame = timeout_at(next_check, body.frame()).await;
        let now = Instant::now();
        if frame.is_err() && now >= deadline
            || incoming.is_blocking_others() == Some(true) && now >= contended_deadline
        {
            return Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly; nothing was stored",
            ));
        }
        let Ok(frame) = frame else { continue };
        let Some(frame) = frame else { break };
        let broken_body = |_| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                "the body is cut short or badly chunked; nothing was stored",
            )
        };
        if let Some(piece) = frame.map_err(broken_body)?.data_ref() {
            let had_permit = incoming.is_blocking_others().is_some();
            incoming.append_body(piece).await?;
            buffer.resize(incoming.unbudgeted_bytes());
            // One second for each byte, so that dividing by a rate gives the time for this piece.
            let byte_seconds = Duration::from_secs(piece.len() as u64);
            let now = Instant::now();
            deadline = (deadline + byte_seconds / limits::MIN_BODY_BYTES_PER_SECOND)
                .min(now + limits::BODY_STALL_TIMEOUT);
            contended_deadline = if had_permit {
                contended_deadline + byte_seconds / limits::CONTENDED_MIN_BODY_BYTES_PER_SECOND
            } else {
                now + limits::GRACE_PERIOD
            };
        }
    }
    Ok(())
}

/// The response to a provider's handshake.
fn handshake_response(handshake: HandshakeAnswer) -> Response {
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

/// Keeps a browser from running a response as a page of this node, where its scripts could use the
/// console's session. A topic's `reply` and a handshake's challenge are text that users choose.
/// JSON is never run, so the usual receipt goes without the extra headers.
pub(super) fn sandboxed(mut response: Response) -> Response {
    let headers = response.headers_mut();
    if headers.get(CONTENT_TYPE).is_none_or(|it| it != "application/json") {
        let policy = HeaderValue::from_static("sandbox; default-src 'none'");
        headers.insert(http::header::CONTENT_SECURITY_POLICY, policy);
        headers.insert(http::header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
    response
}

/// The acknowledgement of an event: the topic's `reply` setting, or by default the receipt as JSON.
fn acknowledgement(
    spec @ TopicSpec { reply, .. }: &TopicSpec,
    Receipt { id, offset, duplicate }: Receipt,
) -> Response {
    let (default_type, body) = match (&reply.body, offset) {
        (Some(body), _) => ("text/plain; charset=utf-8", body.clone()),
        (None, None) => ("application/json", format!(r#"{{"id":"{id}"}}"#)),
        (None, Some(offset)) => {
            let duplicate = if duplicate { r#","duplicate":true"# } else { "" };
            ("application/json", format!(r#"{{"id":"{id}","offset":{offset}{duplicate}}}"#))
        }
    };
    let mut response = Response::new(Body::from(body));
    *response.status_mut() =
        StatusCode::from_u16(spec.reply_status()).unwrap_or(StatusCode::ACCEPTED);
    let configured_type = reply.content_type.as_ref().and_then(|it| it.parse().ok());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, configured_type.unwrap_or(HeaderValue::from_static(default_type)));
    response
}
