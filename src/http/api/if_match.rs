//! `ETag` and `If-Match`. A resource's tag is the index of the log entry that last changed its settings.

use axum::extract::FromRequestParts;
use http::header::IF_MATCH;
use http::request::Parts;

use crate::catalog::Precondition;
use crate::model::LogIndex;
use crate::topics::Rejection;

pub(super) fn entity_tag(revision: LogIndex) -> String {
    format!("\"{revision}\"")
}

/// The tags in the request's `If-Match`, without their quotes. `None` if it has no such header.
pub(super) struct IfMatch(Option<Vec<String>>);

impl<S: Send + Sync> FromRequestParts<S> for IfMatch {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let lists =
            parts.headers.get_all(IF_MATCH).iter().map(|it| it.to_str().unwrap_or_default());
        // A proxy that compresses a response marks its tag as weak.
        let tags = lists
            .flat_map(|it| it.split(','))
            .map(|it| it.trim().trim_start_matches("W/").trim_matches('"').into());
        Ok(IfMatch(parts.headers.contains_key(IF_MATCH).then(|| tags.collect())))
    }
}

impl IfMatch {
    pub(super) fn check(&self, revision: LogIndex) -> Result<(), Rejection> {
        let holds = self
            .0
            .iter()
            .all(|tags| tags.iter().any(|it| it == "*" || *it == revision.to_string()));
        holds.then_some(()).ok_or(Rejection::Outdated)
    }

    /// Runs `write` with the precondition that the header amounts to. `revision` is awaited only if there is one.
    pub(super) async fn write<T, Write: Future<Output = Result<T, Rejection>>>(
        &self,
        revision: impl Future<Output = Result<LogIndex, Rejection>>,
        write: impl FnOnce(Precondition) -> Write,
    ) -> Result<T, Rejection> {
        use Rejection::{NoSchedule, NoSubscription, NoTopic, NoUser, Outdated, Raced};
        if self.0.is_none() {
            return write(Precondition::Anything).await;
        }
        let revision = revision.await.map_err(|it| {
            if let NoTopic(_) | NoSchedule(_) | NoSubscription(_) | NoUser = it {
                Outdated
            } else {
                it
            }
        })?;
        self.check(revision)?;
        write(Precondition::Revision(revision))
            .await
            .map_err(|it| if let Raced = it { Outdated } else { it })
    }
}
