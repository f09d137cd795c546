//! The read, merge and write loop that the PATCH handlers of topics, subscriptions and users share.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::if_match::IfMatch;
use super::input::JsonBody;
use crate::catalog::Precondition;
use crate::model::{LogIndex, limits};
use crate::topics::Rejection;

/// Merges `body` into a resource's settings, and stores the result.
///
/// `read` returns the settings and their revision. `write` stores new settings if the revision is
/// still the same. If another change comes between the two, both are repeated, up to `PATCH_TRIES`
/// times in all.
pub(super) async fn patch_resource<T, R, Read, Write>(
    name: &str,
    body: &JsonBody,
    if_match: &IfMatch,
    read: impl Fn() -> Read,
    write: impl Fn(T, Precondition) -> Write,
) -> Result<R, Rejection>
where
    T: Serialize + DeserializeOwned,
    Read: Future<Output = Result<(Arc<T>, LogIndex), Rejection>>,
    Write: Future<Output = Result<R, Rejection>>,
{
    for _ in 0..limits::PATCH_TRIES {
        let (old, revision) = read().await?;
        if_match.check(revision)?;
        let new = body.merge_into(name, &*old)?;
        match write(new, Precondition::Revision(revision)).await {
            Err(Rejection::Raced) => {}
            other => return other,
        }
    }
    Err(Rejection::Raced)
}
