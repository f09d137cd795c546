use axum::Extension;
use axum::Json;
use axum::extract::State;
use nightdesk_actors::Status;
use serde_json::{Value, json};

use super::{ApiResult, AppState};
use crate::consensus::Role;
use crate::model::Caller;
use crate::topics::Rejection;

pub(super) async fn status(Extension(site): Extension<AppState>) -> Json<Value> {
    let subsystem = |Status { name, state, queued, unhandled, panics, .. }| json!({ "name": name, "state": state, "queued": queued, "unhandled": unhandled, "panics": panics });
    let (applied, chunks, bytes) = site.desk.store.size();
    let store = &site.desk.store;
    let sync = site.keeper.progress().map(|it| {
        json!({ "bytes": it.bytes, "total_bytes": it.total_bytes, "bytes_a_second": it.bytes_a_second, "seconds_left": it.seconds_left() })
    });
    let damage = Vec::from_iter(store.suspects().borrow().values().map(|it| it.problem.clone()));
    let set_aside = store.aside_folder().await;
    Json(json!({
        "id": site.desk.store.node(),
        "role": super::cluster::role_of(&site, site.desk.store.node()),
        "version": env!("CARGO_PKG_VERSION"),
        "subsystems": Vec::from_iter(site.system.status().into_iter().map(subsystem)),
        "log": { "applied": applied, "chunks": chunks, "bytes": bytes },
        "memory_bytes": resident_bytes(),
        "sync": sync,
        "damage": damage,
        "abstaining": store.is_abstaining(),
        "set_aside": set_aside,
    }))
}

pub(super) async fn ready(State(site): State<AppState>) -> ApiResult<&'static str> {
    if site.desk.group.refuses_events() {
        return Err(super::Problem::new(http::StatusCode::SERVICE_UNAVAILABLE, Rejection::Full));
    }
    let ready = site.desk.group.role() != Role::Leaderless
        && *site.desk.founded.borrow()
        && !site.system.is_stopping();
    if ready { Ok("ready\n") } else { Err(Rejection::Unavailable.into()) }
}

/// Sums over all that the caller may see, with the subscriptions that are furthest behind.
pub(super) async fn statistics(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult {
    let catalog = site.desk.store.catalog();
    let who = site.desk.who(by, &catalog)?;
    let topics = Vec::from_iter(
        catalog.topics("").filter(|it| !it.spec.name.is_built_in() && who.sees(&it.spec)),
    );
    let all =
        topics.iter().flat_map(|topic| topic.subscriptions.values().map(move |it| (*topic, it)));
    let mut all = Vec::from_iter(
        all.filter(|(topic, it)| it.is_seen_by(&who, topic))
            .map(|(topic, it)| (it.backlog(topic), topic, it)),
    );
    all.sort_by_key(|(backlog, _, it)| {
        std::cmp::Reverse((it.state() != "delivering", *backlog, it.progress.counts.dead))
    });
    Ok(Json(json!({
        "topics": topics.len(),
        "subscriptions": all.len(),
        "events": topics.iter().map(|it| it.next.0).sum::<u64>(),
        "backlog": all.iter().map(|(backlog, ..)| backlog).sum::<u64>(),
        "delivered": all.iter().map(|(.., it)| it.progress.counts.delivered).sum::<u64>(),
        "dead": all.iter().map(|(.., it)| it.progress.counts.dead).sum::<u64>(),
        "worst": Vec::from_iter(all.iter().take(10).map(|(_, topic, it)| super::subscriptions::view(&who, topic, it))),
    })))
}

/// `None` where there is no `/proc`.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? << 10)
}
