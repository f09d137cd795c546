//! The handlers under `/sessions` and `/tokens`. A session is a user's login, and a token is a
//! long-lived credential for a program. The catalog stores both as a `Token`, whose id is a
//! `Caller`. Only tokens have a name.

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
use crate::model::{Caller, Name, Quota, SESSION_COOKIE, Scope, Secret, UserRole, limits};
use crate::topics::{CatalogReader, ChangeWriter, Rejection};
use crate::users::UserAdmin;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
// The OpenAPI document was released with this schema name.
#[schemars(rename = "Claimant")]
pub(super) struct ChallengeRequest {
    user: String,
}

/// Parses a credential's id from a path. Invalid text gives an id that no credential has.
pub(super) fn parse_credential_id(text: &str) -> Caller {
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
    /// The quota of its user.
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<Quota>,
    scope: Option<&'a Scope>,
    /// An RFC 3339 time.
    created_at: String,
    /// Null if it does not expire.
    expires_at: Option<String>,
    /// The secret text. Only the response that creates the credential has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<Secret>,
}

fn view(catalog: &Catalog, id: Caller, token: &Token, secret: Option<Secret>) -> Value {
    json!(CredentialView {
        id: id.0.to_string(),
        name: token.name.as_deref(),
        user: &token.user,
        role: catalog.users().get(&token.user).map(|it| it.spec.role),
        quota: catalog.users().get(&token.user).and_then(|it| it.spec.quota),
        scope: token.scope.as_ref(),
        created_at: token.created.to_string(),
        expires_at: token.expires.map(|it| it.to_string()),
        token: secret,
    })
}

/// The response that describes one credential. Pass `secret` only if the credential is new.
fn credential_response(reader: &CatalogReader, id: Caller, secret: Option<Secret>) -> ApiResult {
    let catalog = reader.catalog();
    Ok(Json(view(&catalog, id, catalog.token(id).ok_or(Rejection::NoToken)?, secret)))
}

/// The header that stores a session in a browser for `seconds`. Zero deletes the cookie.
fn session_cookie(
    token: &str,
    seconds: u64,
    client: RequestOrigin,
) -> [(http::HeaderName, String); 1] {
    let secure = if client.is_tls { "; Secure" } else { "" };
    [(
        SET_COOKIE,
        format!(
            "{SESSION_COOKIE}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"
        ),
    )]
}

/// `POST /sessions/challenges`. Returns a text that the user signs, to log in by public key.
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
    let (secret, id) = users.log_in(body.parse()?, client.ip).await?;
    Ok((
        StatusCode::CREATED,
        session_cookie(&secret.0, limits::SESSION_LIFETIME.as_secs(), client),
        credential_response(&reader, id, Some(secret))?,
    ))
}

/// `GET /sessions/current`. Describes the credential that made this request.
pub(super) async fn current(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
) -> ApiResult {
    credential_response(&reader, caller, None)
}

pub(super) async fn log_out(
    reader: CatalogReader,
    changes: ChangeWriter,
    Extension(caller): Extension<Caller>,
    Extension(client): Extension<RequestOrigin>,
) -> ApiResult<impl IntoResponse> {
    // Logging out must not revoke a token, which may be the user's only credential.
    if reader.catalog().token(caller).is_some_and(|it| it.name.is_some()) {
        return Err(Rejection::Conflict(
            "this is a token and not a session; revoke it under /tokens",
        )
        .into());
    }
    changes.commit(caller, Change::RevokeToken { id: caller }).await?;
    Ok((StatusCode::NO_CONTENT, session_cookie("", 0, client)))
}

/// `POST /tokens`.
pub(super) async fn create(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(caller): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<impl IntoResponse> {
    let (secret, id) = users.make_token(caller, body.parse()?).await?;
    Ok((StatusCode::CREATED, credential_response(&reader, id, Some(secret))?))
}

/// A page of the valid credentials that the caller may see: its user's, or everyone's for an admin.
/// `key` is "tokens" or "sessions". It selects the kind, and names the list in the response.
async fn list(reader: &CatalogReader, caller: Caller, query: ListOptions, key: &str) -> ApiResult {
    reader.catch_up_for(query.consistency).await?;
    let catalog = reader.catalog();
    let now = reader.now();
    let principal = reader.principal(caller, &catalog)?;
    let from = Caller(query.from.parse().unwrap_or(0));
    let is_listed = |(id, it): &(Caller, &Token)| {
        (principal.is_admin() || it.user == *principal.user)
            && it.name.is_some() == (key == "tokens")
            && catalog.principal(*id, now).is_some()
    };
    let mut all = catalog.tokens(from).filter(is_listed);
    let page = Vec::from_iter(
        all.by_ref().take(query.limit.0).map(|(id, it)| view(&catalog, id, it, None)),
    );
    Ok(Json(json!({ key: page, "next": all.next().map(|(id, _)| id.0.to_string()) })))
}

pub(super) async fn tokens(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    list(&reader, caller, query, "tokens").await
}

pub(super) async fn sessions(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    list(&reader, caller, query, "sessions").await
}

pub(super) async fn read(reader: CatalogReader, Path(id): Path<String>) -> ApiResult {
    credential_response(&reader, parse_credential_id(&id), None)
}

/// Revokes a token, or ends a session.
pub(super) async fn revoke(
    changes: ChangeWriter,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    changes.commit(caller, Change::RevokeToken { id: parse_credential_id(&id) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
