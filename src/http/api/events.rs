//! The handlers under `/topics/{topic}/events`: they list and search a topic's events, read one
//! event, its body or its delivery history, erase one, and import some.

use std::time::Duration;

use axum::extract::Request;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{JsonBody, LimitOption, Path, Query};
use crate::catalog::Permission;
use crate::http::AppState;
use crate::http::event_view::{CredentialMasking, EventView};
use crate::http::problem::ApiResult;
use crate::model::{AttemptRecord, Caller, Event, Invalid, Offset, Period, Right, limits};
use crate::storage::PageRequest;
use crate::topics::{
    CatalogReader, Consistency, DeliveryHistory, DeliveryOutcome, EventReader, FoundEvent,
    ImportedEvent, Rejection, Search, parse_time,
};

/// The topic's name, and the event's offset or id.
type EventPath = Path<(String, String)>;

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
    #[serde(default)]
    ignore_case: bool,
    key: Option<String>,
    #[serde(default)]
    order: Direction,
    /// Return at most this many bytes of each body.
    preview: Option<usize>,
    /// Show senders' `Authorization` and `Cookie`, for a caller who may read them.
    #[serde(default)]
    credentials: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventQuery {
    /// One event is always read with strong consistency, which satisfies the other levels too.
    #[serde(rename = "consistency", default)]
    _consistency: Consistency,
    /// Return at most this many bytes of the body.
    preview: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Import {
    events: Vec<ImportedEvent>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    #[default]
    Asc,
    Desc,
}

fn view(found: &FoundEvent, credentials: CredentialMasking, is_preview: bool) -> Value {
    let mut view = EventView::new(&found.event, credentials);
    (view.body_bytes, view.excerpt) =
        (is_preview.then_some(found.body_bytes), found.excerpt.clone());
    json!(view)
}

/// Returns a page of events. It is a search if the query has a filter or asks for the newest first.
/// With `wait`, an empty page waits for an event (a long poll).
pub(super) async fn list(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    Query(query): Query<Paging>,
) -> ApiResult<impl IntoResponse> {
    let Paging {
        from,
        limit,
        wait,
        consistency,
        since,
        until,
        contains,
        ignore_case,
        key,
        order,
        preview,
        credentials,
    } = query;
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
    let since = parse_time("since", since.as_deref())?;
    let until = parse_time("until", until.as_deref())?;
    let newest_first = order == Direction::Desc;
    let visible = app.topics.reader.visible_events(caller, &topic)?;
    let is_customer = visible.is_some();
    let (tip, events, mut body) = if newest_first
        || since.or(until).is_some()
        || contains.is_some()
        || key.is_some()
        || is_customer
    {
        let search = Search {
            from,
            limit: limit.0,
            since,
            until,
            contains,
            ignores_case: ignore_case,
            key,
            newest_first,
            body_bytes: preview,
            visible,
        };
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
            page.events.into_iter().map(|it| FoundEvent::new(it, preview)).collect(),
            json!({ "events": [], "first": page.first, "next": page.next, "skipped": skipped }),
        )
    };
    // Check rights after the wait, during which the caller may have lost them.
    if !is_customer {
        app.topics.access().require(caller, Permission::Topic(&topic, Right::Subscribe)).await?;
    }
    if credentials {
        let catalog = app.topics.reader.catalog();
        let principal = app.topics.reader.principal(caller, &catalog)?;
        if is_customer
            || !catalog.topic_named(&topic).is_some_and(|it| principal.gets_credentials(&it.spec))
        {
            return Err(Rejection::Forbidden.into());
        }
    }
    let masking = if credentials { CredentialMasking::Shown } else { CredentialMasking::Masked };
    body["events"] = events.iter().map(|it| view(it, masking, preview.is_some())).collect();
    Ok(super::output::at_tip(tip, body))
}

/// Returns the event's delivery history: its state and attempts for each subscription.
pub(super) async fn deliveries(
    history: DeliveryHistory,
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Path((topic, event)): EventPath,
) -> ApiResult {
    let outcomes = history.deliveries(caller, &topic, &event).await?;
    let catalog = reader.catalog();
    let principal = reader.principal(caller, &catalog)?;
    let topic = catalog.topic_named(&topic).ok_or(Rejection::NoTopic(topic))?;
    let attempt = |it: AttemptRecord| {
        json!({
            "at": it.at.to_string(), "status": it.status, "error": it.error,
            "duration_ms": it.duration_ms, "response": it.response,
        })
    };
    let delivery = |DeliveryOutcome { subscription, state, waiting_for, attempts }| {
        let may = topic
            .subscriptions
            .get(subscription.as_str())
            .map(|it| it.allowed_actions(&principal, topic));
        let mut delivery = json!({
            "subscription": subscription, "state": state, "may": may.unwrap_or_default(),
            "attempts": Vec::from_iter(attempts.into_iter().map(attempt)),
        });
        waiting_for.into_iter().for_each(|it| delivery["waiting_for"] = json!(it));
        delivery
    };
    Ok(Json(json!({ "deliveries": Vec::from_iter(outcomes.into_iter().map(delivery)) })))
}

/// One event that the caller may see, and that has not been erased.
async fn find(
    events: &EventReader,
    caller: Caller,
    Path((topic, event)): EventPath,
) -> Result<Event, Rejection> {
    let event = events.event_seen_by(caller, &topic, &event).await?;
    if event.is_erased() { Err(Rejection::Erased(event.offset())) } else { Ok(event) }
}

pub(super) async fn read(
    events: EventReader,
    Extension(caller): Extension<Caller>,
    path: EventPath,
    Query(query): Query<EventQuery>,
) -> ApiResult {
    let found = FoundEvent::new(find(&events, caller, path).await?, query.preview);
    Ok(Json(view(&found, CredentialMasking::Masked, query.preview.is_some())))
}

/// Returns the event's body as a download. The sender's `Content-Type` is never used, so that a
/// browser cannot run a stored body as a page of the console's origin.
pub(super) async fn body(
    events: EventReader,
    Extension(caller): Extension<Caller>,
    path: EventPath,
) -> ApiResult<impl IntoResponse> {
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, find(&events, caller, path).await?.body()))
}

pub(super) async fn erase(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
    Path((topic, event)): EventPath,
) -> ApiResult<StatusCode> {
    // A delayed event is looked for first, so that one which joins the topic meanwhile is found there.
    if event.parse::<crate::model::EventId>().is_ok() {
        match app.topics.delayed().cancel(caller, &topic, &event).await {
            Err(Rejection::NotWaiting(_)) => {}
            cancelled => {
                cancelled?;
                let predicate = format!("erased the delayed event {event} of the topic {topic}");
                app.topics
                    .audit()
                    .record(
                        caller,
                        "event.erase",
                        json!({ "topic": topic, "id": event }),
                        &predicate,
                    )
                    .await?;
                return Ok(StatusCode::NO_CONTENT);
            }
        }
    }
    app.topics
        .topic_admin()
        .erase_event(caller, super::topics::parse_topic_name(&topic)?, &event)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn import(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    request: Request,
) -> ApiResult {
    let Import { events } = JsonBody::read(request, limits::IMPORT_BYTES).await?.parse()?;
    Invalid::unless(
        events.len() <= limits::PAGE_EVENTS,
        "events",
        format!("must have at most {}", limits::PAGE_EVENTS),
    )?;
    let id = app.topics.reader.topic_id(&topic, Consistency::Strong).await?;
    // The upload may have taken long.
    app.topics.access().require(caller, Permission::Import(&topic)).await?;
    let predicate = format!("sent {} events for import into the topic {topic}", events.len());
    app.topics
        .audit()
        .record(
            caller,
            "event.import",
            json!({ "topic": topic, "events": events.len() }),
            &predicate,
        )
        .await?;
    let receipts = app.topics.publisher.import(&topic, id, &events).await?;
    let duplicates = receipts.iter().filter(|it| it.duplicate).count();
    Ok(Json(json!({ "imported": receipts.len() - duplicates, "duplicates": duplicates })))
}
