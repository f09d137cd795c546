use std::ops::Bound::{Included, Unbounded};

use axum::{Extension, Json};
use futures_util::TryFutureExt;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::input::{JsonBody, ListOptions, Path, Query};
use super::output::{listing, resource, status_of};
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
}

type StoredUser = (StatusCode, Json<Value>);

fn view(user: &User) -> Value {
    resource(
        &user.spec,
        &UserFacts { created_at: user.created.to_string(), has_password: user.password.is_some() },
    )
}

async fn find(reader: &CatalogReader, name: &str) -> Result<User, Rejection> {
    reader.reach(Consistency::Strong).await?;
    reader.catalog().users().get(name).cloned().ok_or(Rejection::NoUser)
}

/// `None` if the body says nothing of it. The error does not repeat it.
fn password(body: &mut JsonBody) -> Result<Option<Option<Secret>>, Invalid> {
    body.0
        .contains_key("password")
        .then(|| body.take("password"))
        .transpose()
        .map_err(|_| Invalid::new("password", "must be text"))
}

pub(super) async fn list(
    reader: CatalogReader,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    reader.reach(query.consistency).await?;
    let catalog = reader.catalog();
    let (who, all) = (
        reader.who(by, &catalog)?,
        catalog.users().range::<str, _>((Included(&*query.from), Unbounded)),
    );
    Ok(Json(listing(
        "users",
        query.limit.0,
        all.filter(|(name, _)| who.is_admin() || *name == who.user),
        view,
    )))
}

pub(super) async fn read(reader: CatalogReader, Path(name): Path<String>) -> ApiResult {
    Ok(Json(view(&find(&reader, &name).await?)))
}

async fn store(
    reader: &CatalogReader,
    users: &UserAdmin,
    by: Caller,
    spec: UserSpec,
    password: Option<Option<Secret>>,
    expect: Precondition,
) -> Result<StoredUser, Rejection> {
    let name = spec.name.clone();
    let changed = users.put_user(by, spec, password, expect).await?;
    Ok((status_of(changed), Json(view(&find(reader, name.as_str()).await?))))
}

pub(super) async fn create(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(by): Extension<Caller>,
    mut body: JsonBody,
) -> ApiResult<StoredUser> {
    let password = password(&mut body)?;
    Ok(store(&reader, &users, by, body.parse()?, password, Precondition::Nothing).await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredUser> {
    let password = password(&mut body)?;
    Ok(store(
        &reader,
        &users,
        by,
        body.replacing::<_, UserFacts>(&name)?,
        password,
        Precondition::Anything,
    )
    .await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    users: UserAdmin,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredUser> {
    let password = password(&mut body)?;
    let read = || find(&reader, &name).map_ok(|user| (user.spec.into(), user.revision));
    let write = |spec, expect| store(&reader, &users, by, spec, password.clone(), expect);
    Ok(patch_resource(&name, &body, read, write).await?)
}

pub(super) async fn delete(
    changes: ChangeWriter,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    changes
        .change(by, Change::DeleteUser { name: name.parse().map_err(|_| Rejection::NoUser)? })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
