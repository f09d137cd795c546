//! The handlers under `/topics/{topic}/delayed`, which list and cancel a topic's delayed events.

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::input::{LimitOption, Path, Query};
use crate::catalog::ListedEvent;
use crate::http::problem::ApiResult;
use crate::model::{Caller, EventId};
use crate::topics::{Consistency, DelayedEvents};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DelayedQuery {
    /// The `next` of the previous page.
    from: Option<EventId>,
    #[serde(default)]
    limit: LimitOption,
    #[serde(default)]
    consistency: Consistency,
}

/// An event that has not joined its topic yet.
#[derive(Serialize, JsonSchema)]
pub(super) struct DelayedView {
    id: EventId,
    /// From `Nightdesk-Timer`.
    name: Option<String>,
    /// An RFC 3339 time.
    due_at: String,
    method: &'static str,
    path: String,
    /// Its size with its path and headers.
    bytes: usize,
}

fn view(ListedEvent { waiting, method, path }: ListedEvent) -> DelayedView {
    let due_at = waiting.id.created_at().to_string();
    DelayedView {
        id: waiting.id,
        name: waiting.name,
        due_at,
        method: method.as_str(),
        path,
        bytes: waiting.size,
    }
}

pub(super) async fn list(
    delayed: DelayedEvents,
    Path(topic): Path<String>,
    Query(query): Query<DelayedQuery>,
) -> ApiResult {
    let (events, next) = delayed.list(&topic, query.from, query.limit.0, query.consistency).await?;
    Ok(Json(json!({ "delayed": Vec::from_iter(events.into_iter().map(view)), "next": next })))
}

pub(super) async fn cancel(
    delayed: DelayedEvents,
    Extension(caller): Extension<Caller>,
    Path((topic, event)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    delayed.cancel(caller, &topic, &event).await?;
    Ok(StatusCode::NO_CONTENT)
}
