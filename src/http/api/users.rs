use std::ops::Bound::{Included, Unbounded};

use axum::{Extension, Json};
use http::StatusCode;
use serde_json::{Value, json};

use super::input::{JsonBody, ListOptions, Path, Query, ReadOnlyFields};
use super::{ApiResult, AppState, PATCH_TRIES, listing, resource, status_of};
use crate::catalog::{Change, Precondition, User};
use crate::model::{Caller, Invalid, Secret, UserSpec};
use crate::topics::{Consistency, Rejection};

pub(super) const FACTS: ReadOnlyFields = &[("created_at", "string"), ("has_password", "boolean")];

type StoredUser = (StatusCode, Json<Value>);

fn view(user: &User) -> Value {
    resource(
        &user.spec,
        json!({ "created_at": user.created.to_string(), "has_password": user.password.is_some() }),
    )
}

async fn find(site: &AppState, name: &str) -> Result<User, Rejection> {
    site.desk.reach(Consistency::Strong).await?;
    site.desk.store.catalog().users().get(name).cloned().ok_or(Rejection::NoUser)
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
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    site.desk.reach(query.consistency).await?;
    let catalog = site.desk.store.catalog();
    let (who, all) = (
        site.desk.who(by, &catalog)?,
        catalog.users().range::<str, _>((Included(&*query.from), Unbounded)),
    );
    Ok(Json(listing(
        "users",
        query.limit.0,
        all.filter(|(name, _)| who.is_admin() || *name == who.user),
        view,
    )))
}

pub(super) async fn read(
    Extension(site): Extension<AppState>,
    Path(name): Path<String>,
) -> ApiResult {
    Ok(Json(view(&find(&site, &name).await?)))
}

async fn store(
    site: &AppState,
    by: Caller,
    spec: UserSpec,
    password: Option<Option<Secret>>,
    expect: Precondition,
) -> Result<StoredUser, Rejection> {
    let name = spec.name.clone();
    let changed = site.registry.put_user(&site.desk, by, spec, password, expect).await?;
    Ok((status_of(changed), Json(view(&find(site, name.as_str()).await?))))
}

pub(super) async fn create(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    mut body: JsonBody,
) -> ApiResult<StoredUser> {
    let password = password(&mut body)?;
    Ok(store(&site, by, body.parse()?, password, Precondition::Nothing).await?)
}

pub(super) async fn put(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredUser> {
    let password = password(&mut body)?;
    Ok(store(&site, by, body.replacing(&name, FACTS)?, password, Precondition::Anything).await?)
}

pub(super) async fn patch(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredUser> {
    let password = password(&mut body)?;
    for _ in 0..PATCH_TRIES {
        let old = find(&site, &name).await?;
        match store(
            &site,
            by,
            body.patching(&name, &old.spec)?,
            password.clone(),
            Precondition::Revision(old.revision),
        )
        .await
        {
            Err(Rejection::Raced) => {}
            other => return Ok(other?),
        }
    }
    Err(Rejection::Raced.into())
}

pub(super) async fn delete(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    site.desk
        .change(by, Change::DeleteUser { name: name.parse().map_err(|_| Rejection::NoUser)? })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
