//! `/in/{topic}[/rest]`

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

pub(super) async fn take(
    app: &AppState,
    request: Request<Incoming>,
    line: &ConnectionInfo,
) -> Response {
    let publisher = &app.topics.publisher;
    let stored = async {
        let (head, body) = request.into_parts();
        let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
        let (topic, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        if let Some(greeting) = publisher.greet(topic, &head).await? {
            return Ok(greet(greeting));
        }
        let mut intake = publisher.admit(topic, rest, &head, line.peer()).await?;
        // It holds on to the connection's buffer.
        drop(head);
        let eviction = Arc::<Eviction>::default();
        let mut buffer = app.config.request_memory.buffer(eviction.clone());
        tokio::select! {
                       biased;
                       () = eviction.happened() => {}
                       received = receive(&mut intake, body, &mut buffer) => received?,
        }
        if !buffer.pin() {
            return Err(Rejection::Overloaded.into());
        }
        let (_owing, began) = (line.owe(), Instant::now());
        if let Some(greeting) = intake.prove().await? {
            return Ok(greet(greeting));
        }
        let spec = intake.spec.clone();
        let receipt = intake.submit().await?;
        app.meters.acknowledged(began.elapsed());
        Ok::<_, Problem>(reply(&spec, receipt))
    };
    stored.await.unwrap_or_else(|problem| {
        let response = problem.into_response();
        app.meters.refused(response.status());
        response
    })
}

async fn receive(
    intake: &mut IncomingEvent<'_>,
    mut body: Incoming,
    buffer: &mut Buffer,
) -> Result<(), Problem> {
    buffer.resize(intake.unbudgeted_bytes());
    if let Some(len) = body.size_hint().exact() {
        intake.expect(len)?;
    }
    let mut deadline = Instant::now() + limits::BODY_STALL_TIMEOUT;
    // The same at a faster pace, for when others wait for the room that it holds.
    let mut crowded_deadline = deadline;
    while !body.is_end_stream() {
        let look_again = intake
            .is_in_the_way()
            .map_or(deadline, |_| deadline.min(Instant::now() + limits::GRACE_PERIOD / 4));
        let frame = timeout_at(look_again, body.frame()).await;
        let now = Instant::now();
        if frame.is_err() && now >= deadline
            || intake.is_in_the_way() == Some(true) && now >= crowded_deadline
        {
            return Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly; nothing was stored",
            ));
        }
        let Ok(frame) = frame else { continue };
        let Some(frame) = frame else { break };
        let cut = |_| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                "the body is cut short or badly chunked; nothing was stored",
            )
        };
        if let Some(piece) = frame.map_err(cut)?.data_ref() {
            let had_room = intake.is_in_the_way().is_some();
            intake.add(piece).await?;
            buffer.resize(intake.unbudgeted_bytes());
            let (earned, now) = (Duration::from_secs(piece.len() as u64), Instant::now());
            deadline = (deadline + earned / limits::MIN_BODY_BYTES_PER_SECOND)
                .min(now + limits::BODY_STALL_TIMEOUT);
            crowded_deadline = if had_room {
                crowded_deadline + earned / limits::CONTENDED_MIN_BODY_BYTES_PER_SECOND
            } else {
                now + limits::GRACE_PERIOD
            };
        }
    }
    Ok(())
}

fn greet(greeting: HandshakeAnswer) -> Response {
    let typed = |kind, body| {
        ([(CONTENT_TYPE, kind), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response()
    };
    match greeting {
        HandshakeAnswer::Text(text) => typed("text/plain", text),
        HandshakeAnswer::Json(json) => typed("application/json", json),
        HandshakeAnswer::AllowedOrigin(origin) => {
            let others =
                [("webhook-allowed-rate", "*"), ("allow", "OPTIONS, POST, PUT, PATCH, DELETE")];
            ([("webhook-allowed-origin", origin)], others).into_response()
        }
    }
}

fn reply(
    spec @ TopicSpec { reply, .. }: &TopicSpec,
    Receipt { id, offset, duplicate }: Receipt,
) -> Response {
    let (usual_type, body) = match (&reply.body, offset) {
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
    let chosen_type = reply.content_type.as_ref().and_then(|it| it.parse().ok());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, chosen_type.unwrap_or(HeaderValue::from_static(usual_type)));
    response
}
