use std::time::Duration;

use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::input::{LimitOption, Path, Query, ReadOptions};
use crate::http::AppState;
use crate::http::event_view::{CredentialMasking, EventView};
use crate::http::problem::ApiResult;
use crate::model::{AttemptRecord, Caller, Invalid, Offset, Period, Timestamp, limits};
use crate::storage::PageRequest;
use crate::topics::{Consistency, DeliveryHistory, DeliveryOutcome, EventReader, Search};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    from: Option<Offset>,
    #[serde(default)]
    limit: LimitOption,
    wait: Option<Period>,
    #[serde(default)]
    consistency: Consistency,
    since: Option<String>,
    until: Option<String>,
    contains: Option<String>,
    key: Option<String>,
    #[serde(default)]
    order: Direction,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    #[default]
    Asc,
    Desc,
}

fn time(field: &str, text: Option<String>) -> Result<Option<Timestamp>, Invalid> {
    // A plus sign that was not escaped has become a space.
    let parse = |text: String| text.parse().or_else(|_| text.replace(' ', "+").parse());
    text.map(parse)
        .transpose()
        .map_err(|_| Invalid::new(field, "must be an RFC 3339 time, such as 2026-01-02T03:04:05Z"))
}

pub(super) async fn list(
    Extension(app): Extension<AppState>,
    Path(topic): Path<String>,
    Query(query): Query<Paging>,
) -> ApiResult<impl IntoResponse> {
    let Paging { from, limit, wait, consistency, since, until, contains, key, order } = query;
    let wait = wait.map_or(Duration::ZERO, |wait| wait.length());
    if wait > limits::LONG_POLL_MAX_WAIT {
        return Err(Invalid::new(
            "wait",
            format!("must be at most {}", Period::from(limits::LONG_POLL_MAX_WAIT)),
        )
        .into());
    }
    let patience = async {
        if !wait.is_zero() {
            let _ = tokio::time::timeout(wait, app.until_draining()).await;
        }
    };
    let (since, until, newest_first) =
        (time("since", since)?, time("until", until)?, order == Direction::Desc);
    let (tip, events, mut body) = if newest_first
        || since.or(until).is_some()
        || contains.is_some()
        || key.is_some()
    {
        let search = Search { from, limit: limit.0, since, until, contains, key, newest_first };
        let found = app.topics.events().search(&topic, consistency, search, patience).await?;
        (
            found.tip,
            found.events,
            json!({ "events": [], "first": found.first, "next": found.next, "more": found.more }),
        )
    } else {
        let wanted = PageRequest {
            from: from.unwrap_or_default(),
            events: limit.0,
            bytes: limits::PAGE_BYTES,
        };
        let page = app.topics.events().page(&topic, consistency, wanted, patience).await?;
        let skipped = page.first.since(wanted.from);
        (
            page.read_at,
            page.events,
            json!({ "events": [], "first": page.first, "next": page.next, "skipped": skipped }),
        )
    };
    body["events"] = events
        .iter()
        .map(|event| json!(EventView::new(event, CredentialMasking::Masked)))
        .collect();
    Ok(super::output::at_tip(tip, body))
}

pub(super) async fn deliveries(
    history: DeliveryHistory,
    Extension(by): Extension<Caller>,
    Path((topic, event)): Path<(String, String)>,
) -> ApiResult {
    let attempt = |it: AttemptRecord| json!({ "at": it.at.to_string(), "status": it.status, "error": it.error, "duration_ms": it.duration_ms, "response": it.response });
    let delivery = |DeliveryOutcome { subscription, state, attempts }| json!({ "subscription": subscription, "state": state, "attempts": Vec::from_iter(attempts.into_iter().map(attempt)) });
    let all = history.deliveries(by, &topic, &event).await?;
    Ok(Json(json!({ "deliveries": Vec::from_iter(all.into_iter().map(delivery)) })))
}

pub(super) async fn read(
    events: EventReader,
    Path((topic, event)): Path<(String, String)>,
    _: Query<ReadOptions>,
) -> ApiResult {
    let event = events.event(&topic, &event).await?;
    Ok(Json(json!(EventView::new(&event, CredentialMasking::Masked))))
}

/// Never with the sender's own type, so that a stored body cannot become a page.
pub(super) async fn body(
    events: EventReader,
    Path((topic, event)): Path<(String, String)>,
) -> ApiResult<impl IntoResponse> {
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, events.event(&topic, &event).await?.body()))
}
