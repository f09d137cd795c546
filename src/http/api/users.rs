//! The handlers under `/users`, which list, read, create, change and delete users. `authorize.rs`
//! has already checked the caller's permission.

use std::ops::Bound::{Included, Unbounded};

use axum::{Extension, Json};
use futures_util::TryFutureExt;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::if_match::{IfMatch, entity_tag};
use super::input::{JsonBody, ListOptions, Path, Query};
use super::output::{Tagged, listing, resource, status_of};
use super::patch::patch_resource;
use crate::catalog::{Change, Precondition, User};
use crate::http::problem::ApiResult;
use crate::model::{Caller, Invalid, Secret, UserSpec};
use crate::topics::{CatalogReader, ChangeWriter, Consistency, Rejection};
use crate::users::UserAdmin;

/// What a GET adds to a user's settings.
#[derive(Serialize, JsonSchema)]
pub(super) struct UserFacts {
    /// An RFC 3339 time.
    created_at: String,
    has_password: bool,
    /// For `If-Match`.
    etag: String,
}

fn view(user: &User) -> Value {
    resource(
        &user.spec,
        &UserFacts {
            created_at: user.created.to_string(),
            has_password: user.password.is_some(),
            etag: entity_tag(user.revision),
        },
    )
}

/// Reads a user, after this node has applied every committed change.
async fn find(reader: &CatalogReader, name: &str) -> Result<User, Rejection> {
    reader.catch_up_for(Consistency::Strong).await?;
    reader.catalog().users().get(name).cloned().ok_or(Rejection::NoUser)
}

/// Takes the password out of the body. Returns `None` if the field is absent, and `Some(None)` if
/// it is null, which removes the password. The error never quotes the value.
fn take_password(body: &mut JsonBody) -> Result<Option<Option<Secret>>, Invalid> {
    body.0
        .contains_key("password")
        .then(|| body.take("password"))
        .transpose()
        .map_err(|_| Invalid::new("password", "must be text"))
}

/// Lists all users for an admin, and only the caller's own user for anyone else.
pub(super) async fn list(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    reader.catch_up_for(query.consistency).await?;
    let catalog = reader.catalog();
    let principal = reader.principal(caller, &catalog)?;
    let users = catalog.users().range::<str, _>((Included(&*query.from), Unbounded));
    Ok(Json(listing(
        "users",
        query.limit.0,
        users.filter(|(name, _)| principal.is_admin() || *name == principal.user),
        view,
    )))
}

pub(super) async fn read(reader: CatalogReader, Path(name): Path<String>) -> ApiResult<Tagged> {
    Ok(Tagged::ok(view(&find(&reader, &name).await?)))
}

/// Creates or replaces a user if `precondition` holds, and returns the response.
async fn store(
    reader: &CatalogReader,
    users: &UserAdmin,
    caller: Caller,
    spec: UserSpec,
    password: Option<Option<Secret>>,
    precondition: Precondition,
) -> Result<Tagged, Rejection> {
    let name = spec.name.clone();
    let changed = users.put_user(caller, spec, password, precondition).await?;
    Ok(Tagged(status_of(changed), view(&find(reader, name.as_str()).await?)))
}

pub(super) async fn create(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(caller): Extension<Caller>,
    mut body: JsonBody,
) -> ApiResult<Tagged> {
    let password = take_password(&mut body)?;
    Ok(store(&reader, &users, caller, body.parse()?, password, Precondition::Nothing).await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    if_match: IfMatch,
    mut body: JsonBody,
) -> ApiResult<Tagged> {
    let password = take_password(&mut body)?;
    // A PUT without a quota keeps it, because clients that do not know the field would otherwise remove it.
    let keeps_quota = !body.0.contains_key("quota");
    let mut spec: UserSpec = body.parse_replacement::<_, UserFacts>(&name)?;
    if keeps_quota {
        reader.catch_up_for(Consistency::Strong).await?;
        spec.quota = reader.catalog().users().get(&*name).and_then(|it| it.spec.quota);
    }
    let write = |precondition| store(&reader, &users, caller, spec, password, precondition);
    Ok(if_match.write(find(&reader, &name).map_ok(|it| it.revision), write).await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    if_match: IfMatch,
    mut body: JsonBody,
) -> ApiResult<Tagged> {
    let password = take_password(&mut body)?;
    let read = || find(&reader, &name).map_ok(|user| (user.spec.into(), user.revision));
    let write =
        |spec, precondition| store(&reader, &users, caller, spec, password.clone(), precondition);
    Ok(patch_resource(&name, &body, &if_match, read, write).await?)
}

pub(super) async fn delete(
    reader: CatalogReader,
    changes: ChangeWriter,
    Extension(caller): Extension<Caller>,
    Path(text): Path<String>,
    if_match: IfMatch,
) -> ApiResult<StatusCode> {
    let name = text.parse().map_err(|_| Rejection::NoUser)?;
    let write = |expect| changes.commit(caller, Change::DeleteUser { name, expect });
    if_match.write(find(&reader, &text).map_ok(|it| it.revision), write).await?;
    Ok(StatusCode::NO_CONTENT)
}
