//! Sessions and tokens.

use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::StatusCode;
use http::header::SET_COOKIE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::{JsonBody, ListOptions, Path, Query};
use crate::catalog::{Catalog, Change, Token};
use crate::http::connection_info::RequestOrigin;
use crate::http::problem::ApiResult;
use crate::model::{Caller, Name, SESSION_COOKIE, Scope, Secret, UserRole, limits};
use crate::topics::{CatalogReader, ChangeWriter, Rejection};
use crate::users::UserAdmin;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Claimant")]
pub(super) struct ChallengeRequest {
    user: String,
}

/// One that cannot be is of no token.
pub(super) fn id_of(text: &str) -> Caller {
    text.parse().map_or(Caller::ANONYMOUS, Caller)
}

/// A token or a session.
#[derive(Serialize, JsonSchema)]
pub(super) struct CredentialView<'a> {
    id: String,
    /// Null for a session.
    name: Option<&'a str>,
    user: &'a Name,
    role: Option<UserRole>,
    scope: Option<&'a Scope>,
    /// An RFC 3339 time.
    created_at: String,
    /// Null if it does not expire.
    expires_at: Option<String>,
    /// The secret text. Only the response that makes the credential has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<Secret>,
}

fn view(catalog: &Catalog, id: Caller, token: &Token, text: Option<Secret>) -> Value {
    json!(CredentialView {
        id: id.0.to_string(),
        name: token.name.as_deref(),
        user: &token.user,
        role: catalog.users().get(&token.user).map(|it| it.spec.role),
        scope: token.scope.as_ref(),
        created_at: token.created.to_string(),
        expires_at: token.expires.map(|it| it.to_string()),
        token: text,
    })
}

fn shown(reader: &CatalogReader, id: Caller, text: Option<Secret>) -> ApiResult {
    let catalog = reader.catalog();
    Ok(Json(view(&catalog, id, catalog.token(id).ok_or(Rejection::NoToken)?, text)))
}

fn cookie(token: &str, seconds: u64, client: RequestOrigin) -> [(http::HeaderName, String); 1] {
    let secure = if client.is_tls { "; Secure" } else { "" };
    [(
        SET_COOKIE,
        format!(
            "{SESSION_COOKIE}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"
        ),
    )]
}

pub(super) async fn challenge(users: UserAdmin, body: JsonBody) -> ApiResult<impl IntoResponse> {
    let (challenge, expires) = users.challenge(&body.parse::<ChallengeRequest>()?.user)?;
    Ok((
        StatusCode::CREATED,
        Json(json!({ "challenge": challenge, "expires_at": expires.to_string() })),
    ))
}

pub(super) async fn log_in(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(client): Extension<RequestOrigin>,
    body: JsonBody,
) -> ApiResult<impl IntoResponse> {
    let (text, id) = users.log_in(body.parse()?, client.ip).await?;
    Ok((
        StatusCode::CREATED,
        cookie(&text.0, limits::SESSION_LIFETIME.as_secs(), client),
        shown(&reader, id, Some(text))?,
    ))
}

pub(super) async fn current(reader: CatalogReader, Extension(by): Extension<Caller>) -> ApiResult {
    shown(&reader, by, None)
}

pub(super) async fn log_out(
    reader: CatalogReader,
    changes: ChangeWriter,
    Extension(by): Extension<Caller>,
    Extension(client): Extension<RequestOrigin>,
) -> ApiResult<impl IntoResponse> {
    // Or else a logout could take the only way in.
    if reader.catalog().token(by).is_some_and(|it| it.name.is_some()) {
        return Err(Rejection::Conflict(
            "this is a token and not a session; revoke it under /tokens",
        )
        .into());
    }
    changes.change(by, Change::RevokeToken { id: by }).await?;
    Ok((StatusCode::NO_CONTENT, cookie("", 0, client)))
}

pub(super) async fn create(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(by): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<impl IntoResponse> {
    let (text, id) = users.make_token(by, body.parse()?).await?;
    Ok((StatusCode::CREATED, shown(&reader, id, Some(text))?))
}

async fn list(reader: &CatalogReader, by: Caller, query: ListOptions, key: &str) -> ApiResult {
    reader.reach(query.consistency).await?;
    let (catalog, now) = (reader.catalog(), reader.now());
    let (who, from) = (reader.who(by, &catalog)?, Caller(query.from.parse().unwrap_or(0)));
    let listed = |(id, it): &(Caller, &Token)| {
        (who.is_admin() || it.user == *who.user)
            && it.name.is_some() == (key == "tokens")
            && catalog.principal(*id, now).is_some()
    };
    let mut all = catalog.tokens(from).filter(listed);
    let page = Vec::from_iter(
        all.by_ref().take(query.limit.0).map(|(id, it)| view(&catalog, id, it, None)),
    );
    Ok(Json(json!({ key: page, "next": all.next().map(|(id, _)| id.0.to_string()) })))
}

pub(super) async fn tokens(
    reader: CatalogReader,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    list(&reader, by, query, "tokens").await
}

pub(super) async fn sessions(
    reader: CatalogReader,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    list(&reader, by, query, "sessions").await
}

pub(super) async fn read(reader: CatalogReader, Path(id): Path<String>) -> ApiResult {
    shown(&reader, id_of(&id), None)
}

pub(super) async fn revoke(
    changes: ChangeWriter,
    Extension(by): Extension<Caller>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    changes.change(by, Change::RevokeToken { id: id_of(&id) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
