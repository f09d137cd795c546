//! Handles a request to a topic. The publisher in `topics/` checks it and stores it as an event.
//!
//! A handshake is a request by which a webhook provider verifies the endpoint. It is answered, and
//! not stored.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::Request;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::answers::{WaitingCaller, preferred_wait};
use super::body::receive_body;
use super::receipt::{acknowledgement, handshake_response};
use super::{Route, reads};
use crate::budget::Eviction;
use crate::http::AppState;
use crate::http::connection_info::ConnectionInfo;
use crate::http::problem::Problem;
use crate::topics::Rejection;

/// Returns the response for the request's sender, and counts a refusal.
pub(super) async fn handle(
    app: &AppState,
    route: &Route,
    request: Request<Incoming>,
    info: &ConnectionInfo,
) -> Response {
    store(app, route, request, info).await.unwrap_or_else(|problem| {
        let topic = app
            .node
            .catalog
            .read()
            .topic_named(&route.topic)
            .map(|it| (it.id, it.spec.name.clone()));
        app.ingest_metrics.record_refusal(&problem, topic, app.clock.now());
        problem.into_response()
    })
}

async fn store(
    app: &AppState,
    route: &Route,
    request: Request<Incoming>,
    info: &ConnectionInfo,
) -> Result<Response, Problem> {
    let publisher = &app.topics.publisher;
    let (head, body) = request.into_parts();
    let source = info.event_source(&head.headers, &app.config.trusted_proxies, route.is_own_host);
    let path = route
        .event_path(head.uri.path())
        .ok_or(Rejection::Malformed("the path must start with a slash"))?;
    if let Some(handshake) = publisher.answer_handshake(&route.topic, &head, source).await? {
        return Ok(handshake_response(handshake));
    }
    let mut incoming = publisher.admit(&route.topic, path, &head, source).await?;
    let spec = incoming.spec.clone();
    if incoming.is_read
        && (spec.accept.kind != (crate::model::Accept::Open {}) || spec.accept.from.is_some())
        && !app.topics.access().is_current()
    {
        // No log entry will check a read's credential again, and this node may have missed its revocation.
        Box::pin(app.topics.access().make_current()).await?;
        incoming = publisher.admit(&route.topic, path, &head, source).await?;
    }
    let wait = spec.respond.as_ref().map(|it| it.wait.length().min(preferred_wait(&head.headers)));
    let method = head.method.clone();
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
    if incoming.is_read {
        return Box::pin(reads::forward(app, &method, incoming)).await;
    }
    let is_json = incoming.request().body.trim_ascii_start().starts_with(b"{");
    let caller = wait
        .filter(|_| incoming.delay.is_none())
        .and_then(|wait| WaitingCaller::begin(app, &mut incoming, wait));
    let receipt = incoming.submit().await?;
    drop(buffer);
    app.ingest_metrics.record_acknowledgement(began.elapsed());
    let acknowledge = || acknowledgement(&spec, receipt, is_json);
    Ok(match caller {
        Some(caller) => Box::pin(caller.respond(app, receipt, acknowledge)).await,
        None => acknowledge(),
    })
}
