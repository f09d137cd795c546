//! The handlers under `/cluster`: the cluster's status, join tokens, removing a node, rotating the authority, resetting
//! the log time, and compacting every node's files.

use std::fmt::Display;

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{JsonBody, Path};
use crate::consensus::Role;
use crate::http::problem::{ApiResult, Problem};
use crate::http::{AppState, ServerTls};
use crate::model::{Authority, Caller, Invalid, NodeId, Period, Secret};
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

/// `GET /cluster`. It answers even without a quorum, with null for whatever is unknown.
pub(super) async fn status(Extension(app): Extension<AppState>) -> Json<Value> {
    // The register has each node's lease for the fleet tip. It may be unreachable.
    let register = tokio::time::timeout(app.node.cluster.lease() * 2, app.node.tip.read_board());
    let (members, register) = tokio::join!(app.membership.member_statuses(), register);
    let register = register.ok().and_then(Result::ok);
    let highest_applied = members.iter().filter_map(|it| it.applied).max();
    let nodes = members.iter().map(|it| {
        // A node is live if it has just reported its applied index.
        let role = role_of(&app, it.id);
        let live = it.applied.is_some();
        let lag = highest_applied
            .zip(it.applied)
            .map(|(highest_applied, applied)| highest_applied.0 - applied.0);
        let lease =
            register.as_ref().and_then(|register| register.lease_of(it.id)).map(Period::from);
        json!({
            "id": it.id, "name": it.member.name, "address": it.member.address, "role": role,
            "applied": it.applied, "live": live, "lag": lag, "lease": lease,
        })
    });
    let (level, secrets_key) = {
        let catalog = app.node.catalog.read();
        (catalog.format_level(), catalog.secrets_key().map(|it| it.to_string()))
    };
    Json(json!({
        "id": app.node.metadata.identity().map(|it| it.cluster),
        "leader": leader(&app),
        "term": app.node.metadata.vote().map_or(0, |vote| vote.term),
        "tip": app.node.tip.last_seen(),
        "format_level": level,
        "secrets_key": secrets_key,
        "log_time": log_time(&app),
        "nodes": Vec::from_iter(nodes),
    }))
}

/// `POST /cluster/join-tokens`. Creates a token with which a new node can join.
pub(super) async fn invite(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (token, expires) = app.membership.invite().await?;
    app.topics.audit().record(caller, "node.invite", json!({}), "invited a node").await?;
    Ok((StatusCode::CREATED, Json(json!({ "token": token, "expires_at": expires.to_string() }))))
}

pub(super) async fn remove(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
    Path(node): Path<String>,
) -> ApiResult<StatusCode> {
    // Write the audit event first, because a node that has removed itself can no longer write.
    app.topics
        .audit()
        .record(
            caller,
            "node.remove",
            json!({ "node": node }),
            &format!("asked to remove the node {node:?}"),
        )
        .await?;
    app.membership.remove(&node).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAuthority {
    /// The new `cluster_secret`, for a cluster whose nodes join by `peers`. Without it, the new key is random.
    cluster_secret: Option<Secret>,
}

/// `POST /cluster/rotate-authority`. Returns the certificate that clients must trust once the nodes have restarted.
pub(super) async fn rotate_authority(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
    body: JsonBody,
) -> ApiResult {
    let NewAuthority { cluster_secret } = body.parse()?;
    let failed =
        |error: &dyn Display| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let authority = match cluster_secret {
        Some(Secret(secret)) => {
            Invalid::unless(!secret.trim().is_empty(), "cluster_secret", "must not be empty")?;
            let derived =
                tokio::task::spawn_blocking(move || Authority::from_secret(secret.trim()));
            derived.await.map_err(|it| failed(&it))?
        }
        None => Authority(rand::random()),
    };
    let (_, ca) = ServerTls::issued(authority, Vec::new()).map_err(|it| failed(&it))?;
    app.topics.reader.require_current_level("rotating the authority").await?;
    app.topics
        .audit()
        .record(
            caller,
            "cluster.rotate-authority",
            json!({}),
            "asked to rotate the cluster's authority",
        )
        .await?;
    app.membership.rotate_authority(authority).await?;
    Ok(Json(json!({ "ca": ca })))
}

fn log_time(app: &AppState) -> String {
    app.node.catalog.read().time().to_string()
}

/// `POST /cluster/reset-clock`. Sets the log time to the leader's clock, and returns the old and
/// the new time.
pub(super) async fn reset_clock(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
) -> ApiResult {
    app.topics.reader.catch_up_for(Consistency::Strong).await?;
    app.topics.reader.require_current_level("resetting the clock").await?;
    let from = log_time(&app);
    app.cluster_clock.reset().await.map_err(Rejection::from)?;
    app.topics
        .audit()
        .record(caller, "cluster.reset-clock", json!({ "from": from }), "reset the log's clock")
        .await?;
    app.topics.reader.catch_up_for(Consistency::Strong).await?;
    Ok(Json(json!({ "from": from, "to": log_time(&app) })))
}

/// `POST /compactions`. Answers when every node that answers has finished, and with 500 if one has failed.
pub(super) async fn compact(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
) -> ApiResult {
    app.topics.reader.require_current_level("a compaction").await?;
    app.topics
        .audit()
        .record(caller, "cluster.compact", json!({}), "asked for a compaction")
        .await?;
    let nodes = app.compactor.compact_all().await.map_err(Rejection::from)?;
    let failures = Vec::from_iter(
        nodes.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.error.as_ref()?))),
    );
    if !failures.is_empty() {
        let detail =
            format!("the compaction has not finished on every node. {}", failures.join("; "));
        return Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail));
    }
    Ok(Json(json!({ "nodes": nodes })))
}
