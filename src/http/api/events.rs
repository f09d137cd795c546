//! The handlers under `/topics/{topic}/events`: they list and search a topic's events, and read one
//! event, its body or its delivery history.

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

// The query of `list`. docs/reference.md and docs/delivery.md describe the parameters.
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

/// Parses the time in the query parameter `field`.
fn parse_time(field: &str, text: Option<String>) -> Result<Option<Timestamp>, Invalid> {
    // Query decoding turns an unescaped plus sign, as in `+02:00`, into a space.
    let parse = |text: String| text.parse().or_else(|_| text.replace(' ', "+").parse());
    text.map(parse)
        .transpose()
        .map_err(|_| Invalid::new(field, "must be an RFC 3339 time, such as 2026-01-02T03:04:05Z"))
}

/// Returns a page of events. It is a search if the query has a filter or asks for the newest first.
/// With `wait`, an empty page waits for an event (a long poll).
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
    // A long poll ends after `wait`, or as soon as the node begins to stop.
    let wait_ended = async {
        if !wait.is_zero() {
            let _ = tokio::time::timeout(wait, app.until_draining()).await;
        }
    };
    let since = parse_time("since", since)?;
    let until = parse_time("until", until)?;
    let newest_first = order == Direction::Desc;
    let (tip, events, mut body) = if newest_first
        || since.or(until).is_some()
        || contains.is_some()
        || key.is_some()
    {
        let search = Search { from, limit: limit.0, since, until, contains, key, newest_first };
        let found = app.topics.events().search(&topic, consistency, search, wait_ended).await?;
        (
            found.read_at,
            found.events,
            json!({ "events": [], "first": found.first, "next": found.next, "more": found.more }),
        )
    } else {
        let request = PageRequest {
            from: from.unwrap_or_default(),
            events: limit.0,
            bytes: limits::PAGE_BYTES,
        };
        let page = app.topics.events().page(&topic, consistency, request, wait_ended).await?;
        let skipped = page.first.since(request.from);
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

/// Returns the event's delivery history: its state and attempts for each subscription.
pub(super) async fn deliveries(
    history: DeliveryHistory,
    Extension(caller): Extension<Caller>,
    Path((topic, event)): Path<(String, String)>,
) -> ApiResult {
    let attempt = |it: AttemptRecord| {
        json!({
            "at": it.at.to_string(), "status": it.status, "error": it.error,
            "duration_ms": it.duration_ms, "response": it.response,
        })
    };
    let delivery = |DeliveryOutcome { subscription, state, attempts }| {
        json!({
            "subscription": subscription, "state": state,
            "attempts": Vec::from_iter(attempts.into_iter().map(attempt)),
        })
    };
    let outcomes = history.deliveries(caller, &topic, &event).await?;
    Ok(Json(json!({ "deliveries": Vec::from_iter(outcomes.into_iter().map(delivery)) })))
}

pub(super) async fn read(
    events: EventReader,
    Path((topic, event)): Path<(String, String)>,
    _: Query<ReadOptions>,
) -> ApiResult {
    let event = events.event(&topic, &event).await?;
    Ok(Json(json!(EventView::new(&event, CredentialMasking::Masked))))
}

/// Returns the event's body as a download. The sender's `Content-Type` is never used, so that a
/// browser cannot run a stored body as a page of the console's origin.
pub(super) async fn body(
    events: EventReader,
    Path((topic, event)): Path<(String, String)>,
) -> ApiResult<impl IntoResponse> {
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, events.event(&topic, &event).await?.body()))
}
