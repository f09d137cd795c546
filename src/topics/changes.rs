//! Commits changes of settings, users and tokens to the log, each with its record for the audit topic.

use std::sync::Arc;

use nightdesk_actors::{Address, Reply};

use super::audit::audit_record;
use super::event_ids::EventIds;
use super::{CatalogReader, Rejection, TopicsMessage, TopicsSubsystem};
use crate::catalog::{Catalog, Change, Changed};
use crate::model::{Caller, limits};

/// The one path by which a [`Change`] reaches the log.
#[derive(Clone)]
pub(crate) struct ChangeWriter {
    pub(super) address: Address<TopicsSubsystem>,
    pub(super) reader: CatalogReader,
    pub(super) ids: Arc<EventIds>,
}

impl ChangeWriter {
    /// `by` is the token that asks, or `Caller::HOST` for the program that the node runs in.
    pub(crate) async fn change(&self, by: Caller, change: Change) -> Result<Changed, Rejection> {
        if !self.reader.catalog().is_at_current_level() {
            Box::pin(self.check_at_old_level(by, &change)).await?;
        }
        let ((topic, name), audit) =
            (change.names(), audit_record(&self.reader, self.ids.next(), by, &change));
        // An entry that `apply` cannot read would stop every node, at every start.
        if !Change::decode(&change.encode(&audit.0)).is_ok_and(|(read, _)| read == change) {
            return Err(Rejection::Malformed("these settings cannot be stored as they are"));
        }
        let (reply, answer) = Reply::channel();
        self.address
            .send(TopicsMessage::Change(change.into(), audit, reply))
            .await
            .map_err(|_| Rejection::Unavailable)?;
        let changed = answer
            .await
            .ok_or(Rejection::Unknown)??
            .map_err(|refusal| Rejection::of(refusal, &topic, &name))?;
        let revoked = async {
            if changed == Changed::Narrowed {
                self.reader.sources.barrier.everywhere().await
            }
        };
        // So that the next read shows it, on any node. It has been made whatever comes of that.
        let _ = Box::pin(futures_util::future::join(
            self.reader.until_readable(self.reader.sources.clock.now()),
            revoked,
        ))
        .await;
        Ok(changed)
    }

    /// Judges a change before it is proposed. `apply` has the last word.
    pub(super) fn may(
        &self,
        by: Caller,
        catalog: &Catalog,
        change: &Change,
    ) -> Result<(), Rejection> {
        catalog.authorize_change(by, change, self.reader.now()).map_err(|refusal| {
            let (topic, name) = change.names();
            Rejection::of(refusal, &topic, &name)
        })
    }

    /// While a member runs the older release, `apply` follows that release's rules. So the proposer
    /// enforces the newer ones, and refuses what only the newer format can do.
    async fn check_at_old_level(&self, by: Caller, change: &Change) -> Result<(), Rejection> {
        self.reader.sources.barrier.catch_up().await?;
        let needed = {
            let catalog = self.reader.catalog();
            self.may(by, &catalog, change)?;
            catalog.needs_format_2(by, change, self.reader.now())
        };
        match needed {
            Some(feature) => self.require_current_level(feature).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn require_current_level(
        &self,
        feature: &'static str,
    ) -> Result<(), Rejection> {
        let mut tip = self.reader.sources.catalog.tip();
        let raised = async {
            while !self.reader.catalog().is_at_current_level() {
                tip.changed().await.ok()?;
            }
            Some(())
        };
        let raised = tokio::time::timeout(limits::FORMAT_LEVEL_WAIT, raised).await;
        raised.ok().flatten().ok_or(Rejection::OldFormat(feature))
    }
}
