//! The handlers of `GET /node`, `GET /readyz` and `GET /statistics`.

use axum::extract::State;
use axum::{Extension, Json};
use nightdesk_actors::Status;
use serde_json::{Value, json};

use super::subscription_view::SubscriptionViewer;
use super::subscriptions::{keep_worst, visible};
use crate::catalog::{DeliveryState, Subscription, Topic};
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
        "pauses_delivery": app.config.pauses_delivery,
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
/// `worst` lists the ten subscriptions that are in most trouble.
pub(super) async fn statistics(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
) -> ApiResult {
    let (mut totals, worst) = {
        let catalog = viewer.topics.reader.catalog();
        let principal = viewer.topics.reader.principal(caller, &catalog)?;
        let topics = Vec::from_iter(
            catalog
                .all_topics()
                .filter(|it| !it.spec.name.is_built_in() && principal.may_see(&it.spec)),
        );
        let mut all = visible(&catalog, &principal, None);
        let sum = |of: &dyn Fn(&Topic, &Subscription) -> u64| {
            all.iter().map(|(topic, it)| of(topic, it)).sum::<u64>()
        };
        let states = DeliveryState::ALL
            .map(|state| (state.as_str(), sum(&|_, it| (it.state() == state).into())));
        let totals = json!({
            "topics": topics.len(),
            "subscriptions": all.len(),
            "states": Value::from_iter(states),
            "events": topics.iter().map(|it| it.next.0).sum::<u64>(),
            "backlog": sum(&|topic, it| it.backlog(topic.retained())),
            "delivered": sum(&|_, it| it.progress.counts.delivered),
            "dead": sum(&|_, it| it.progress.counts.dead),
        });
        keep_worst(&mut all, 10);
        (totals, all.into_iter().map(|(topic, it)| viewer.draft(&principal, topic, it)).collect())
    };
    totals["worst"] = viewer.finish_all(worst).await.into();
    Ok(Json(totals))
}

/// The resident memory of this process. `None` on a system that has no `/proc`.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? << 10)
}
