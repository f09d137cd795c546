//! Sessions and tokens.

use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::StatusCode;
use http::header::SET_COOKIE;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{JsonBody, ListOptions, Path, Query};
use super::{ApiResult, AppState};
use crate::catalog::{Catalog, Change, Token};
use crate::http::connection_info::RequestOrigin;
use crate::model::{COOKIE, Caller, Secret, limits};
use crate::topics::Rejection;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ChallengeRequest {
    user: String,
}

/// One that cannot be is of no token.
pub(super) fn id_of(text: &str) -> Caller {
    text.parse().map_or(Caller::ANONYMOUS, Caller)
}

fn view(catalog: &Catalog, id: Caller, token: &Token) -> Value {
    json!({
        "id": id.0.to_string(), "name": token.name, "user": token.user,
        "role": catalog.users().get(&token.user).map(|it| it.spec.role), "scope": token.scope,
        "created_at": token.created.to_string(), "expires_at": token.expires.map(|it| it.to_string()),
    })
}

fn shown(site: &AppState, id: Caller, text: Option<Secret>) -> ApiResult {
    let catalog = site.desk.store.catalog();
    let mut view = view(&catalog, id, catalog.token(id).ok_or(Rejection::NoToken)?);
    text.into_iter().for_each(|text| view["token"] = json!(text));
    Ok(Json(view))
}

fn cookie(token: &str, seconds: u64, client: RequestOrigin) -> [(http::HeaderName, String); 1] {
    let secure = if client.is_tls { "; Secure" } else { "" };
    [(
        SET_COOKIE,
        format!("{COOKIE}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"),
    )]
}

pub(super) async fn challenge(
    Extension(site): Extension<AppState>,
    body: JsonBody,
) -> ApiResult<impl IntoResponse> {
    let (challenge, expires) =
        site.registry.challenge(&site.desk, &body.parse::<ChallengeRequest>()?.user)?;
    Ok((
        StatusCode::CREATED,
        Json(json!({ "challenge": challenge, "expires_at": expires.to_string() })),
    ))
}

pub(super) async fn log_in(
    Extension(site): Extension<AppState>,
    Extension(client): Extension<RequestOrigin>,
    body: JsonBody,
) -> ApiResult<impl IntoResponse> {
    let (text, id) = site.registry.log_in(&site.desk, body.parse()?, client.ip).await?;
    Ok((
        StatusCode::CREATED,
        cookie(&text.0, limits::SESSION.as_secs(), client),
        shown(&site, id, Some(text))?,
    ))
}

pub(super) async fn current(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult {
    shown(&site, by, None)
}

pub(super) async fn log_out(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Extension(client): Extension<RequestOrigin>,
) -> ApiResult<impl IntoResponse> {
    // Or else a logout could take the only way in.
    if site.desk.store.catalog().token(by).is_some_and(|it| it.name.is_some()) {
        return Err(Rejection::Conflict(
            "this is a token and not a session; revoke it under /tokens",
        )
        .into());
    }
    site.desk.change(by, Change::RevokeToken { id: by }).await?;
    Ok((StatusCode::NO_CONTENT, cookie("", 0, client)))
}

pub(super) async fn create(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<impl IntoResponse> {
    let (text, id) = site.registry.make_token(&site.desk, by, body.parse()?).await?;
    Ok((StatusCode::CREATED, shown(&site, id, Some(text))?))
}

async fn list(site: AppState, by: Caller, query: ListOptions, key: &str) -> ApiResult {
    site.desk.reach(query.consistency).await?;
    let (catalog, now) = (site.desk.store.catalog(), site.desk.clock.wall().into());
    let (who, from) = (site.desk.who(by, &catalog)?, Caller(query.from.parse().unwrap_or(0)));
    let listed = |(id, it): &(Caller, &Token)| {
        (who.is_admin() || it.user == *who.user)
            && it.name.is_some() == (key == "tokens")
            && catalog.principal(*id, now).is_some()
    };
    let mut all = catalog.tokens(from).filter(listed);
    let page =
        Vec::from_iter(all.by_ref().take(query.limit.0).map(|(id, it)| view(&catalog, id, it)));
    Ok(Json(json!({ key: page, "next": all.next().map(|(id, _)| id.0.to_string()) })))
}

pub(super) async fn tokens(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    list(site, by, query, "tokens").await
}

pub(super) async fn sessions(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    list(site, by, query, "sessions").await
}

pub(super) async fn read(
    Extension(site): Extension<AppState>,
    Path(id): Path<String>,
) -> ApiResult {
    shown(&site, id_of(&id), None)
}

pub(super) async fn revoke(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    site.desk.change(by, Change::RevokeToken { id: id_of(&id) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
