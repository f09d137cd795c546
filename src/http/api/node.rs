//! The handlers of `GET /node`, `GET /readyz` and `GET /statistics`.

use axum::extract::State;
use axum::{Extension, Json};
use nightdesk_actors::Status;
use serde_json::{Value, json};

use crate::consensus::Role;
use crate::http::AppState;
use crate::http::problem::ApiResult;
use crate::model::Caller;
use crate::topics::Rejection;

/// `GET /node`. Describes this node. The field `sync` is the progress of a catch-up, if one is
/// running.
pub(super) async fn status(Extension(app): Extension<AppState>) -> Json<Value> {
    let subsystem = |Status { name, state, queued, unhandled, panics, .. }| {
        json!({
            "name": name, "state": state, "queued": queued, "unhandled": unhandled,
            "panics": panics,
        })
    };
    let (applied, chunks, bytes) = app.node.catalog.size();
    let node = &app.node;
    let catch_up = app.chunk_server.progress().map(|it| {
        json!({
            "bytes": it.bytes, "total_bytes": it.total_bytes,
            "bytes_a_second": it.bytes_per_second, "seconds_left": it.seconds_left(),
        })
    });
    let damage =
        Vec::from_iter(node.damage.watch_suspects().borrow().values().map(|it| it.problem.clone()));
    let set_aside = node.chunks.aside_folder().await;
    Json(json!({
        "id": app.node.metadata.node(),
        "role": super::cluster::role_of(&app, app.node.metadata.node()),
        "version": env!("CARGO_PKG_VERSION"),
        "subsystems": Vec::from_iter(app.system.top_level_status().into_iter().map(subsystem)),
        "log": { "applied": applied, "chunks": chunks, "bytes": bytes },
        "memory_bytes": resident_bytes(),
        "sync": catch_up,
        "damage": damage,
        "abstaining": node.metadata.is_abstaining(),
        "set_aside": set_aside,
    }))
}

/// `GET /readyz`. Succeeds only if this node would accept an event now.
pub(super) async fn ready(State(app): State<AppState>) -> ApiResult<&'static str> {
    if app.node.writer.refuses_events() {
        return Err(crate::http::problem::Problem::new(
            http::StatusCode::SERVICE_UNAVAILABLE,
            Rejection::Full,
        ));
    }
    let ready = app.node.cluster.role() != Role::Leaderless
        && app.topics.reader.is_founded()
        && !app.system.is_stopping();
    if ready { Ok("ready\n") } else { Err(Rejection::Unavailable.into()) }
}

/// `GET /statistics`. Returns totals over the topics and subscriptions that the caller may see.
/// `worst` lists ten subscriptions: first those that are not delivering, then those with the
/// largest backlog, then those with the most dead letters.
pub(super) async fn statistics(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
) -> ApiResult {
    let catalog = app.node.catalog.read();
    let principal = app.topics.reader.principal(caller, &catalog)?;
    let topics = Vec::from_iter(
        catalog.topics("").filter(|it| !it.spec.name.is_built_in() && principal.may_see(&it.spec)),
    );
    let subscriptions =
        topics.iter().flat_map(|topic| topic.subscriptions.by_name("").map(move |it| (*topic, it)));
    let mut subscriptions = Vec::from_iter(
        subscriptions
            .filter(|(topic, it)| it.is_visible_to(&principal, topic))
            .map(|(topic, it)| (it.backlog(topic.retained()), topic, it)),
    );
    subscriptions.sort_by_key(|(backlog, _, it)| {
        std::cmp::Reverse((it.state() != "delivering", *backlog, it.progress.counts.dead))
    });
    Ok(Json(json!({
        "topics": topics.len(),
        "subscriptions": subscriptions.len(),
        "events": topics.iter().map(|it| it.next.0).sum::<u64>(),
        "backlog": subscriptions.iter().map(|(backlog, ..)| backlog).sum::<u64>(),
        "delivered": subscriptions.iter().map(|(.., it)| it.progress.counts.delivered).sum::<u64>(),
        "dead": subscriptions.iter().map(|(.., it)| it.progress.counts.dead).sum::<u64>(),
        "worst": Vec::from_iter(subscriptions.iter().take(10).map(|(_, topic, it)| {
            super::subscriptions::view(&principal, topic, it)
        })),
    })))
}

/// The resident memory of this process. `None` on a system that has no `/proc`.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? << 10)
}
