use axum::Extension;
use axum::Json;
use http::StatusCode;
use serde_json::{Value, json};

use super::input::Path;
use super::{ApiResult, AppState};
use crate::consensus::Role;
use crate::model::{Caller, NodeId, Period};
use crate::topics::{Consistency, Rejection};

fn leader(site: &AppState) -> Option<NodeId> {
    match site.desk.group.role() {
        Role::Leading { .. } => Some(site.desk.store.node()),
        Role::Following { leader, .. } => Some(leader),
        Role::Leaderless => None,
    }
}

pub(super) fn role_of(site: &AppState, node: NodeId) -> &'static str {
    match site.desk.group.members().votes(node) {
        _ if leader(site) == Some(node) => "leader",
        true => "follower",
        false => "learner",
    }
}

pub(super) async fn status(Extension(site): Extension<AppState>) -> Json<Value> {
    let sheet = tokio::time::timeout(site.desk.group.lease() * 2, site.desk.tip.sheet());
    let (seats, sheet) = tokio::join!(site.office.seats(), sheet);
    let (sheet, furthest) =
        (sheet.ok().and_then(Result::ok), seats.iter().filter_map(|it| it.applied).max());
    let nodes = seats.iter().map(|it| {
        let (role, live) = (role_of(&site, it.id), it.applied.is_some());
        let lag = furthest.zip(it.applied).map(|(furthest, own)| furthest.0 - own.0);
        let lease = sheet.as_ref().and_then(|sheet| sheet.lease_of(it.id)).map(Period::from);
        json!({
            "id": it.id, "name": it.member.name, "address": it.member.address, "role": role,
            "applied": it.applied, "live": live, "lag": lag, "lease": lease,
        })
    });
    let level = site.desk.store.catalog().level();
    Json(json!({
        "id": site.desk.store.identity().map(|it| it.cluster),
        "leader": leader(&site),
        "term": site.desk.store.vote().map_or(0, |vote| vote.term),
        "tip": site.desk.tip.last_seen(),
        "format_level": level,
        "log_time": log_time(&site),
        "nodes": Vec::from_iter(nodes),
    }))
}

pub(super) async fn invite(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (token, expires) = site.office.invite().await?;
    site.desk.audit(by, "node.invite", json!({})).await?;
    Ok((StatusCode::CREATED, Json(json!({ "token": token, "expires_at": expires.to_string() }))))
}

pub(super) async fn remove(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(node): Path<String>,
) -> ApiResult<StatusCode> {
    // First, since a node that has removed itself can store nothing.
    site.desk.audit(by, "node.remove", json!({ "node": node })).await?;
    site.office.remove(&node).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn log_time(site: &AppState) -> String {
    site.desk.store.catalog().time().to_string()
}

pub(super) async fn reset_clock(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult {
    site.desk.reach(Consistency::Strong).await?;
    site.desk.require_current_level("resetting the clock").await?;
    let from = log_time(&site);
    site.clocks.reset().await.map_err(Rejection::from)?;
    site.desk.audit(by, "cluster.reset-clock", json!({ "from": from })).await?;
    site.desk.reach(Consistency::Strong).await?;
    Ok(Json(json!({ "from": from, "to": log_time(&site) })))
}
