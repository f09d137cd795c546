//! Looks up topics, subscriptions and callers in the *catalog*, the state that results from
//! applying the Raft log. This node's catalog may lag, so each read names the [`Consistency`] that
//! it needs. The other handles of the topics subsystem all read through a [`CatalogReader`].

use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::Clock;
use parking_lot::MappedRwLockReadGuard;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;

use super::Rejection;
use crate::catalog::{Catalog, Subscription, Topic, TopicSummary};
use crate::consensus::ReadBarrier;
use crate::fleet::{LogTip, TipError};
use crate::model::{Caller, LogIndex, Principal, Timestamp, TopicId, limits};
use crate::storage::CatalogView;

/// How up to date a read must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consistency {
    /// Reads at the fleet tip, a log position that all live nodes have, so that they answer alike.
    #[default]
    Fleet,
    /// Sees everything that was acknowledged before the read began.
    Strong,
    /// Sees whatever this node has applied.
    Local,
}

/// Reads the catalog. It changes nothing.
#[derive(Clone)]
pub(crate) struct CatalogReader {
    pub(super) sources: Arc<CatalogSources>,
    /// The only topic that this reader finds, once a permission has been checked on that topic.
    /// Otherwise a new topic that took the same name could be read with the old permission.
    pub(super) confined_to: Option<TopicId>,
    /// Whether a failed lookup waits for the cluster to be founded before it is retried. It is
    /// false only for the task that founds the cluster, which would wait for itself.
    pub(super) waits_for_founding: bool,
}

pub(super) struct CatalogSources {
    pub(super) catalog: CatalogView,
    pub(super) barrier: ReadBarrier,
    pub(super) tip: LogTip,
    pub(super) clock: Arc<dyn Clock>,
    /// True once a new cluster has its admin, and the topic that `forward_to` asks for.
    pub(super) founded: watch::Receiver<bool>,
}

impl CatalogReader {
    /// The catalog as this node has applied it. No entry is applied while the guard is held.
    pub(crate) fn catalog(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        self.sources.catalog.read()
    }

    /// The node's time of day, against which credentials expire.
    pub(crate) fn now(&self) -> Timestamp {
        self.sources.clock.wall().into()
    }

    /// Whether the cluster has its admin, and the topic that `forward_to` asks for.
    pub(crate) fn is_founded(&self) -> bool {
        *self.sources.founded.borrow()
    }

    /// Runs `find` on the catalog. If something is not found or not permitted, this node may just
    /// be lagging, so it catches up with the leader and runs `find` once more.
    pub(crate) async fn lookup<T>(
        &self,
        find: impl Fn(&Catalog) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let found = find(&self.catalog());
        if !found.as_ref().is_err_and(Rejection::may_be_outdated) {
            return found;
        }
        drop(found);
        let mut founded = self.sources.founded.clone();
        let ready = async {
            (!self.waits_for_founding || founded.wait_for(|founded| *founded).await.is_ok())
                && self.sources.barrier.wait_until_current().await.is_ok()
        };
        // Boxed, because this is rare and would enlarge the future of every request.
        let ready = Box::pin(tokio::time::timeout(limits::AVAILABILITY_TIMEOUT, ready));
        if !ready.await.unwrap_or(false) {
            return Err(Rejection::Unavailable);
        }
        find(&self.catalog())
    }

    /// The user and the scope of the token `by`. It fails if the token has expired or been revoked.
    pub(crate) fn principal<'a>(
        &self,
        by: Caller,
        catalog: &'a Catalog,
    ) -> Result<Principal<'a>, Rejection> {
        catalog.principal(by, self.now()).ok_or(Rejection::Unauthorized)
    }

    /// Finds a subscription, and returns what `view` computes from it.
    pub(crate) async fn subscription<T>(
        &self,
        topic: &str,
        name: &str,
        consistency: Consistency,
        view: impl Fn(&Topic, &Subscription) -> T,
    ) -> Result<T, Rejection> {
        let find = |topic: &Topic| {
            topic
                .subscriptions
                .get(name)
                .map(|it| view(topic, it))
                .ok_or_else(|| Rejection::NoSubscription(name.into()))
        };
        self.topic(topic, consistency, find).await
    }

    /// Like [`subscription`](Self::subscription), but finds the subscription only if `by` may see
    /// it, and passes the caller to `view`.
    pub(crate) async fn subscription_seen_by<T>(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        consistency: Consistency,
        view: impl Fn(&Principal, &Topic, &Subscription) -> T,
    ) -> Result<T, Rejection> {
        self.catch_up_for(consistency).await?;
        self.lookup(|catalog| {
            let who = self.principal(by, catalog)?;
            let topic = self.find_topic(catalog, topic)?;
            let found = topic.subscriptions.get(name).filter(|it| it.is_visible_to(&who, topic));
            Ok(view(&who, topic, found.ok_or_else(|| Rejection::NoSubscription(name.into()))?))
        })
        .await
    }

    /// Catches up with the leader, unless `consistency` is `Local`. It is for data whose earlier
    /// versions the catalog does not retain, so `Fleet` is treated as `Strong`.
    pub(crate) async fn catch_up_for(&self, consistency: Consistency) -> Result<(), Rejection> {
        if consistency == Consistency::Local {
            Ok(())
        } else {
            Ok(self.sources.barrier.wait_until_current().await?)
        }
    }

    /// Finds a topic, and returns what `view` computes from it. `Fleet` is treated as `Strong`.
    pub(crate) async fn topic<T>(
        &self,
        name: &str,
        consistency: Consistency,
        view: impl Fn(&Topic) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        self.catch_up_for(consistency).await?;
        self.lookup(|catalog| view(self.find_topic(catalog, name)?)).await
    }

    pub(super) fn find_topic<'a>(
        &self,
        catalog: &'a Catalog,
        name: &str,
    ) -> Result<&'a Topic, Rejection> {
        let found =
            catalog.topic_named(name).filter(|it| self.confined_to.is_none_or(|id| id == it.id));
        found.ok_or_else(|| Rejection::NoTopic(name.into()))
    }

    pub(crate) async fn topic_id(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<TopicId, Rejection> {
        self.topic(name, consistency, |topic| Ok(topic.id)).await
    }

    /// Calls `read` with the catalog and the log position to read at: the fleet tip for `Fleet`,
    /// and otherwise this node's applied index. Returns that position and the result.
    pub(crate) async fn read_at<T>(
        &self,
        consistency: Consistency,
        read: impl Fn(&Catalog, LogIndex) -> T,
    ) -> Result<(LogIndex, T), Rejection> {
        if consistency == Consistency::Fleet {
            return Ok(self.sources.tip.read_at_tip(read).await?);
        }
        self.catch_up_for(consistency).await?;
        let catalog = self.catalog();
        Ok((catalog.applied_index(), read(&catalog, catalog.applied_index())))
    }

    /// Returns the log position that was read, and the topic's summary as of that position.
    pub(crate) async fn summary(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<(LogIndex, TopicSummary), Rejection> {
        if consistency == Consistency::Local {
            // This catches up if the topic is unknown here.
            self.topic_id(name, consistency).await?;
        }
        let (position, summary) =
            self.read_at(consistency, |catalog, at| catalog.topic_at(name, at)).await?;
        Ok((
            position,
            summary
                .filter(|it| self.confined_to.is_none_or(|id| id == it.id))
                .ok_or_else(|| Rejection::NoTopic(name.into()))?,
        ))
    }

    /// Waits briefly for the cluster to reach this release's format level. If it does not, the
    /// error names `feature` as what needs that level.
    pub(crate) async fn require_current_level(
        &self,
        feature: &'static str,
    ) -> Result<(), Rejection> {
        let is_raised =
            self.wait_for_catalog(limits::FORMAT_LEVEL_WAIT, Catalog::is_at_current_level).await;
        is_raised.then_some(()).ok_or(Rejection::OldFormat(feature))
    }

    /// Waits up to `limit` for `condition` to hold, and returns whether it does.
    pub(super) async fn wait_for_catalog(
        &self,
        limit: Duration,
        condition: impl Fn(&Catalog) -> bool,
    ) -> bool {
        let mut applied = self.sources.catalog.watch_applied_index();
        let holds = async {
            while !condition(&self.catalog()) {
                applied.changed().await.ok()?;
            }
            Some(())
        };
        tokio::time::timeout(limit, holds).await.ok().flatten().is_some()
    }

    /// Waits until the fleet tip includes everything that was committed before the call. It fails
    /// `limits::RESPONSE_DEADLINE` after `received_at`, which is on the monotonic clock.
    pub(super) async fn wait_until_readable(&self, received_at: Duration) -> Result<(), TipError> {
        let covered = async {
            // Use the commit index and not the applied index, because a follower gets the result of
            // its own entry before it has applied that entry.
            let committed =
                self.sources.barrier.read_index().await.map_err(|_| TipError::NoLeader)?;
            self.sources.tip.wait_for_position(committed).await.map(drop)
        };
        let time_left =
            (received_at + limits::RESPONSE_DEADLINE).saturating_sub(self.sources.clock.now());
        tokio::time::timeout(time_left, covered).await.unwrap_or(Err(TipError::HeldBack))
    }
}
