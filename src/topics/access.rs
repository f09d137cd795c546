//! Authenticates tokens and checks permissions against this node's catalog (the state that results
//! from applying the Raft log). The HTTP API and the WebSocket call it before they serve a request.

use super::{CatalogReader, Rejection};
use crate::catalog::Permission;
use crate::model::Caller;

/// Checks tokens and permissions. For a change of settings this is only a first check: the catalog
/// checks again when it applies the change.
#[derive(Clone)]
pub(crate) struct AccessControl {
    pub(super) reader: CatalogReader,
}

impl AccessControl {
    /// Whether this node is certain to have applied every revocation that has been acknowledged.
    pub(crate) fn is_current(&self) -> bool {
        self.reader.sources.barrier.is_current()
    }

    /// Catches up with the leader, unless [`is_current`](Self::is_current) holds already.
    pub(crate) async fn make_current(&self) -> Result<(), Rejection> {
        if !self.is_current() {
            self.reader.sources.barrier.wait_until_current().await?;
        }
        Ok(())
    }

    /// Returns the id of the credential `token`. Unless `allow_stale` is set, the node first makes
    /// sure that it has applied every revocation.
    pub(crate) async fn authenticate(
        &self,
        token: &[u8],
        allow_stale: bool,
    ) -> Result<Caller, Rejection> {
        if !allow_stale {
            self.make_current().await?;
        }
        self.reader.lookup(|catalog| catalog.caller(token).ok_or(Rejection::Unauthorized)).await
    }

    /// Checks that `by` has `permission`. If the permission names an existing topic, the reader
    /// that is returned finds only that topic.
    pub(crate) async fn require(
        &self,
        by: Caller,
        permission: Permission<'_>,
    ) -> Result<CatalogReader, Rejection> {
        let (topic, name) = match permission {
            Permission::SeeTopic(topic)
            | Permission::ListSubscriptions(topic)
            | Permission::ReadEvents(topic)
            | Permission::Import(topic)
            | Permission::CancelDelayed(topic)
            | Permission::RawEvents(topic)
            | Permission::Topic(topic, _)
            | Permission::PutTopic(topic) => (topic, topic),
            Permission::SeeSubscription(topic, name)
            | Permission::RemoveSubscription(topic, name)
            | Permission::ControlSubscription(topic, name)
            | Permission::Work(topic, name)
            | Permission::PutSubscription(topic, name) => (topic, name),
            _ => ("", ""),
        };
        let topic_id = self.reader.lookup(|catalog| {
            catalog
                .authorize(&self.reader.principal(by, catalog)?, permission)
                .map_err(|refusal| Rejection::from_refusal(refusal, topic, name))?;
            Ok(catalog.topic_named(topic).map(|it| it.id))
        });
        Ok(CatalogReader { confined_to: topic_id.await?, ..self.reader.clone() })
    }
}
