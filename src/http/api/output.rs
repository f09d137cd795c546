//! The shapes that several routes' responses share.

use axum::Json;
use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};

use crate::catalog::Changed;
use crate::model::{LogIndex, Name};

pub(super) type AtTip = ([(&'static str, String); 1], Json<Value>);

/// An answer, with the position of the log that was read for it.
pub(super) fn at_tip(tip: LogIndex, body: Value) -> AtTip {
    ([("nightdesk-tip", tip.to_string())], Json(body))
}

pub(super) fn status_of(changed: Changed) -> StatusCode {
    if changed == Changed::Created { StatusCode::CREATED } else { StatusCode::OK }
}

/// A page of a list by name. `next` is the `from` of the page after it.
pub(super) fn listing<'a, T>(
    key: &str,
    limit: usize,
    mut all: impl Iterator<Item = (&'a Name, T)>,
    view: impl Fn(T) -> Value,
) -> Value {
    let page: Vec<Value> = all.by_ref().take(limit).map(|(_, item)| view(item)).collect();
    json!({ key: page, "next": all.next().map(|(name, _)| name) })
}

/// A resource as a GET shows it: its settings, with `facts` merged in. A fact that is null is left out.
pub(super) fn resource(settings: &impl Serialize, facts: &impl Serialize) -> Value {
    let mut value = json!(settings);
    json_patch::merge(&mut value, &json!(facts));
    value
}
