use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Limit, Path, Query, Read};
use super::{Answer, Site};
use crate::model::{Event, Invalid, Offset, Period, limits};
use crate::storage::Wanted;
use crate::topics::Consistency;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    #[serde(default)]
    from: Offset,
    #[serde(default)]
    limit: Limit,
    wait: Option<Period>,
    #[serde(default)]
    consistency: Consistency,
}

fn view(event: &Event) -> Value {
    let header = |(name, value): (&str, &[u8])| match name {
        "authorization" | "cookie" => json!([name, "********"]),
        _ => json!([name, value.iter().copied().map(char::from).collect::<String>()]),
    };
    json!({
        "id": event.id(),
        "offset": event.offset(),
        "received_at": event.time.to_string(),
        "method": event.method(),
        "path": event.path(),
        "query": event.query(),
        "headers": Vec::from_iter(event.headers().map(header)),
        "body_base64": BASE64_STANDARD.encode(event.body()),
    })
}

pub(super) async fn list(
    State(site): State<Site>,
    Path(topic): Path<String>,
    Query(query): Query<Paging>,
) -> Answer<impl IntoResponse> {
    let Paging { from, limit, wait, consistency } = query;
    let wait = wait.map_or(Duration::ZERO, |wait| wait.length());
    if wait > limits::LONG_POLL {
        return Err(Invalid::new(
            "wait",
            format!("must be at most {}", Period::from(limits::LONG_POLL)),
        )
        .into());
    }
    let patience = async {
        if !wait.is_zero() {
            let _ = tokio::time::timeout(wait, site.until_draining()).await;
        }
    };
    let wanted = Wanted { from, events: limit.0, bytes: limits::PAGE_BYTES };
    let page = site.desk.page(&topic, consistency, wanted, patience).await?;
    let mut body = json!({ "events": [], "first": page.first, "next": page.next, "skipped": page.first.since(from) });
    body["events"] = page.events.iter().map(view).collect();
    Ok(super::at_tip(page.tip, body))
}

pub(super) async fn read(
    State(site): State<Site>,
    Path((topic, event)): Path<(String, String)>,
    _: Query<Read>,
) -> Answer {
    Ok(Json(view(&site.desk.event(&topic, &event).await?)))
}

/// Never with the sender's own type, so that a stored body cannot become a page.
pub(super) async fn body(
    State(site): State<Site>,
    Path((topic, event)): Path<(String, String)>,
) -> Answer<impl IntoResponse> {
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, site.desk.event(&topic, &event).await?.body()))
}
