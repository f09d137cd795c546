use axum::{Extension, Json};
use http::StatusCode;
use serde_json::{Value, json};

use super::input::Path;
use crate::consensus::Role;
use crate::http::AppState;
use crate::http::problem::ApiResult;
use crate::model::{Caller, NodeId, Period};
use crate::topics::{Consistency, Rejection};

fn leader(app: &AppState) -> Option<NodeId> {
    match app.node.cluster.role() {
        Role::Leading { .. } => Some(app.node.metadata.node()),
        Role::Following { leader, .. } => Some(leader),
        Role::Leaderless => None,
    }
}

pub(super) fn role_of(app: &AppState, node: NodeId) -> &'static str {
    match app.node.cluster.members().is_voter(node) {
        _ if leader(app) == Some(node) => "leader",
        true => "follower",
        false => "learner",
    }
}

pub(super) async fn status(Extension(app): Extension<AppState>) -> Json<Value> {
    let sheet = tokio::time::timeout(app.node.cluster.lease() * 2, app.node.tip.sheet());
    let (seats, sheet) = tokio::join!(app.membership.seats(), sheet);
    let (sheet, furthest) =
        (sheet.ok().and_then(Result::ok), seats.iter().filter_map(|it| it.applied).max());
    let nodes = seats.iter().map(|it| {
        let (role, live) = (role_of(&app, it.id), it.applied.is_some());
        let lag = furthest.zip(it.applied).map(|(furthest, own)| furthest.0 - own.0);
        let lease = sheet.as_ref().and_then(|sheet| sheet.lease_of(it.id)).map(Period::from);
        json!({
            "id": it.id, "name": it.member.name, "address": it.member.address, "role": role,
            "applied": it.applied, "live": live, "lag": lag, "lease": lease,
        })
    });
    let level = app.node.catalog.read().format_level();
    Json(json!({
        "id": app.node.metadata.identity().map(|it| it.cluster),
        "leader": leader(&app),
        "term": app.node.metadata.vote().map_or(0, |vote| vote.term),
        "tip": app.node.tip.last_seen(),
        "format_level": level,
        "log_time": log_time(&app),
        "nodes": Vec::from_iter(nodes),
    }))
}

pub(super) async fn invite(
    Extension(app): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (token, expires) = app.membership.invite().await?;
    app.topics.audit().record(by, "node.invite", json!({})).await?;
    Ok((StatusCode::CREATED, Json(json!({ "token": token, "expires_at": expires.to_string() }))))
}

pub(super) async fn remove(
    Extension(app): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(node): Path<String>,
) -> ApiResult<StatusCode> {
    // First, since a node that has removed itself can store nothing.
    app.topics.audit().record(by, "node.remove", json!({ "node": node })).await?;
    app.membership.remove(&node).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn log_time(app: &AppState) -> String {
    app.node.catalog.read().time().to_string()
}

pub(super) async fn reset_clock(
    Extension(app): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult {
    app.topics.reader.reach(Consistency::Strong).await?;
    app.topics.changes.require_current_level("resetting the clock").await?;
    let from = log_time(&app);
    app.clocks.reset().await.map_err(Rejection::from)?;
    app.topics.audit().record(by, "cluster.reset-clock", json!({ "from": from })).await?;
    app.topics.reader.reach(Consistency::Strong).await?;
    Ok(Json(json!({ "from": from, "to": log_time(&app) })))
}
