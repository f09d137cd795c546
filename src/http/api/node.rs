use axum::Json;
use axum::extract::State;
use nightdesk_actors::Status;
use serde_json::{Value, json};

use super::{Answer, Site};
use crate::consensus::Role;
use crate::topics::Rejection;

pub(super) async fn status(State(site): State<Site>) -> Json<Value> {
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
        "sync": sync,
        "damage": damage,
        "abstaining": store.is_abstaining(),
        "set_aside": set_aside,
    }))
}

pub(super) async fn ready(State(site): State<Site>) -> Answer<&'static str> {
    let ready = site.desk.group.role() != Role::Leaderless
        && *site.desk.founded.borrow()
        && !site.system.is_stopping();
    if ready { Ok("ready\n") } else { Err(Rejection::Unavailable.into()) }
}
