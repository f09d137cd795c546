//! Every route but `/in/`. docs/reference.md describes them.

mod backup;
mod cluster;
mod events;
mod input;
mod node;
mod subscriptions;
mod topics;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::header::{ALLOW, AUTHORIZATION};
use serde_json::{Value, json};

use super::Site;
use super::problem::Problem;
use crate::catalog::Changed;
use crate::model::{LogIndex, Name, TokenHash};
use crate::topics::{Rejection, bearer};

type Answer<T = Json<Value>> = Result<T, Problem>;

/// How often a PATCH is merged anew when another change comes between its read and its write.
const PATCH_TRIES: usize = 8;

pub(super) fn router(site: Site) -> Router {
    use {subscriptions as subs, topics as tops};
    let api = Router::new()
        .route("/node", get(node::status))
        .route("/backup", get(backup::download))
        .route("/cluster", get(cluster::status))
        .route("/cluster/join-tokens", post(cluster::invite))
        .route("/cluster/nodes/{node}", delete(cluster::remove))
        .route("/topics", get(tops::list).post(tops::create))
        .route(
            "/topics/{topic}",
            get(tops::read).put(tops::put).patch(tops::patch).delete(tops::delete),
        )
        .route("/topics/{topic}/events", get(events::list))
        .route("/topics/{topic}/events/{event}", get(events::read))
        .route("/topics/{topic}/events/{event}/body", get(events::body))
        .route("/topics/{topic}/subscriptions", get(subs::list).post(subs::create))
        .route(
            "/topics/{topic}/subscriptions/{name}",
            get(subs::read).put(subs::put).patch(subs::patch).delete(subs::delete),
        )
        .route("/topics/{topic}/events/{event}/deliveries", get(events::deliveries))
        .route("/topics/{topic}/subscriptions/{name}/pause", post(subs::pause))
        .route("/topics/{topic}/subscriptions/{name}/resume", post(subs::resume))
        .route("/topics/{topic}/subscriptions/{name}/retry-now", post(subs::retry_now))
        .route("/topics/{topic}/subscriptions/{name}/replay", post(subs::replay))
        .route("/topics/{topic}/subscriptions/{name}/rotate-secret", post(subs::rotate_secret))
        .route("/topics/{topic}/subscriptions/{name}/dead-letters", get(subs::dead_letters))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::from_fn_with_state(site.clone(), authenticate));
    Router::new()
        .nest("/api/v1", api)
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(node::ready))
        .fallback(no_route)
        .with_state(site)
}

async fn no_route() -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "there is no such route; events go to /in/{topic}, and the API is under /api/v1",
    )
}

async fn no_method() -> Response {
    let mut response =
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
            .into_response();
    // The router knows which it takes.
    response.headers_mut().remove(ALLOW);
    response
}

async fn authenticate(State(site): State<Site>, request: Request, next: Next) -> Answer<Response> {
    let refusal = || {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "the API needs a valid token, in `Authorization: Bearer`",
        )
    };
    let token = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(bearer)
        .map(TokenHash::of)
        .ok_or_else(refusal)?;
    match site
        .desk
        .look(|catalog| catalog.token(&token).map(drop).ok_or(Rejection::Unauthorized))
        .await
    {
        Ok(()) => Ok(next.run(request).await),
        Err(Rejection::Unauthorized) => Err(refusal()),
        Err(other) => Err(other.into()),
    }
}

type AtTip = ([(&'static str, String); 1], Json<Value>);

/// An answer, with the position of the log that was read for it.
fn at_tip(tip: LogIndex, body: Value) -> AtTip {
    ([("nightdesk-tip", tip.to_string())], Json(body))
}

fn status_of(changed: Changed) -> StatusCode {
    if changed == Changed::Created { StatusCode::CREATED } else { StatusCode::OK }
}

/// A page of a list by name. `next` is the `from` of the page after it.
fn listing<'a, T>(
    key: &str,
    limit: usize,
    mut all: impl Iterator<Item = (&'a Name, T)>,
    view: impl Fn(T) -> Value,
) -> Value {
    let page: Vec<Value> = all.by_ref().take(limit).map(|(_, item)| view(item)).collect();
    json!({ key: page, "next": all.next().map(|(name, _)| name) })
}

/// A resource: its settings, and then what is known of it.
fn resource(settings: &impl serde::Serialize, facts: Value) -> Value {
    let mut value = json!(settings);
    json_patch::merge(&mut value, &facts);
    value
}
