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
    Json(json!({
        "id": site.desk.store.node(),
        "role": super::cluster::role_of(&site, site.desk.store.node()),
        "version": env!("CARGO_PKG_VERSION"),
        "subsystems": Vec::from_iter(site.system.status().into_iter().map(subsystem)),
        "log": { "applied": applied, "chunks": chunks, "bytes": bytes },
    }))
}

pub(super) async fn ready(State(site): State<Site>) -> Answer<&'static str> {
    let ready = site.desk.group.role() != Role::Leaderless
        && *site.desk.founded.borrow()
        && !site.system.is_stopping();
    if ready { Ok("ready\n") } else { Err(Rejection::Unavailable.into()) }
}
