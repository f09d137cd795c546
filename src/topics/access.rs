//! Who a caller is, and whether it may do what it asks.

use super::{CatalogReader, Rejection};
use crate::catalog::Permission;
use crate::model::Caller;

/// Checks tokens and permissions before a request is served. A change is checked again by `apply`.
#[derive(Clone)]
pub(crate) struct AccessControl {
    pub(super) reader: CatalogReader,
}

impl AccessControl {
    /// Whether this node is sure to know of every revocation that has been acknowledged.
    pub(crate) fn is_current(&self) -> bool {
        self.reader.sources.barrier.is_current()
    }

    /// Catches up with the leader, unless [`is_current`](Self::is_current) holds already.
    pub(crate) async fn make_current(&self) -> Result<(), Rejection> {
        if !self.is_current() {
            self.reader.sources.barrier.catch_up().await?;
        }
        Ok(())
    }

    /// Whose `token` is. Unless `stale` will do, the node must be sure that it has every revocation.
    pub(crate) async fn authenticate(
        &self,
        token: &[u8],
        stale: bool,
    ) -> Result<Caller, Rejection> {
        if !stale {
            self.make_current().await?;
        }
        self.reader.look(|catalog| catalog.caller(token).ok_or(Rejection::Unauthorized)).await
    }

    /// Checks a permission. It returns a reader that finds only the topic that was checked.
    pub(crate) async fn require(
        &self,
        by: Caller,
        need: Permission<'_>,
    ) -> Result<CatalogReader, Rejection> {
        let (topic, name) = match need {
            Permission::SeeTopic(topic)
            | Permission::RawEvents(topic)
            | Permission::Topic(topic, _)
            | Permission::PutTopic(topic) => (topic, topic),
            Permission::SeeSubscription(topic, name)
            | Permission::RemoveSubscription(topic, name)
            | Permission::ControlSubscription(topic, name)
            | Permission::PutSubscription(topic, name) => (topic, name),
            _ => ("", ""),
        };
        let judged = self.reader.look(|catalog| {
            catalog
                .authorize(&self.reader.who(by, catalog)?, need)
                .map_err(|refusal| Rejection::of(refusal, topic, name))?;
            Ok(catalog.topic_named(topic).map(|it| it.id))
        });
        Ok(CatalogReader { bound: judged.await?, ..self.reader.clone() })
    }
}
