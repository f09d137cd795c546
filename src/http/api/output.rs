//! Builds the kinds of response that several API handlers share.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};

use crate::catalog::Changed;
use crate::model::{LogIndex, Name};

/// A JSON response with the header `nightdesk-tip`.
pub(super) type AtTip = ([(&'static str, String); 1], Tagged);

/// Adds the header that tells the client at which log index `body` was read.
pub(super) fn at_tip(tip: LogIndex, body: Value) -> AtTip {
    ([("nightdesk-tip", tip.to_string())], Tagged::ok(body))
}

/// A resource as a response. Its field `etag` is also the `ETag` header.
pub(super) struct Tagged(pub(super) StatusCode, pub(super) Value);

impl Tagged {
    pub(super) fn ok(resource: Value) -> Self {
        Tagged(StatusCode::OK, resource)
    }
}

impl IntoResponse for Tagged {
    fn into_response(self) -> Response {
        let tag = self.1["etag"].as_str().map(|it| [(http::header::ETAG, it.to_owned())]);
        (self.0, tag, Json(self.1)).into_response()
    }
}

pub(super) fn status_of(changed: Changed) -> StatusCode {
    if changed == Changed::Created { StatusCode::CREATED } else { StatusCode::OK }
}

/// A page of up to `limit` items, in the field `key`. The field `next` has the name at which the
/// following page starts, or null if there is none.
pub(super) fn listing<'a, T>(
    key: &str,
    limit: usize,
    mut items: impl Iterator<Item = (&'a Name, T)>,
    view: impl Fn(T) -> Value,
) -> Value {
    let page: Vec<Value> = items.by_ref().take(limit).map(|(_, item)| view(item)).collect();
    json!({ key: page, "next": items.next().map(|(name, _)| name) })
}

/// A resource as a GET shows it: its settings, with `facts` merged in. A fact that is null is left out.
pub(super) fn resource(settings: &impl Serialize, facts: &impl Serialize) -> Value {
    let mut value = json!(settings);
    json_patch::merge(&mut value, &json!(facts));
    value
}
