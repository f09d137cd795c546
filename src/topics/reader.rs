//! Looks up topics, subscriptions and callers in the catalog, at the consistency that a caller asks for.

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consistency {
    /// The same from every node.
    #[default]
    Fleet,
    /// Everything that was acknowledged before the read began.
    Strong,
    /// Whatever this node has.
    Local,
}

/// Reads the catalog. It changes nothing.
#[derive(Clone)]
pub(crate) struct CatalogReader {
    pub(super) sources: Arc<CatalogSources>,
    /// The only topic that this reader finds, once a permission has been checked on that topic.
    /// Otherwise a new topic that took the same name could be read with the old permission.
    pub(super) bound: Option<TopicId>,
    /// False only for the task that founds the cluster, which would wait for itself.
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

    /// Looks something up. This node may lag, so it catches up before it says that a topic or a
    /// token is unknown.
    pub(crate) async fn look<T>(
        &self,
        find: impl Fn(&Catalog) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let found = find(&self.catalog());
        use Rejection::{Forbidden, NoSubscription, NoToken, NoTopic, NoUser, Unauthorized};
        if !matches!(
            found,
            Err(NoTopic(_) | NoSubscription(_) | NoUser | NoToken | Unauthorized | Forbidden)
        ) {
            return found;
        }
        drop(found);
        let mut founded = self.sources.founded.clone();
        let ready = async {
            (!self.waits_for_founding || founded.wait_for(|founded| *founded).await.is_ok())
                && self.sources.barrier.catch_up().await.is_ok()
        };
        if !tokio::time::timeout(limits::AVAILABILITY_TIMEOUT, ready).await.unwrap_or(false) {
            return Err(Rejection::Unavailable);
        }
        find(&self.catalog())
    }

    /// The user and the scope of a token that is still good.
    pub(crate) fn who<'a>(
        &self,
        by: Caller,
        catalog: &'a Catalog,
    ) -> Result<Principal<'a>, Rejection> {
        catalog.principal(by, self.now()).ok_or(Rejection::Unauthorized)
    }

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

    /// As [`subscription`](Self::subscription), for a view that depends on who looks.
    pub(crate) async fn subscription_seen_by<T>(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        consistency: Consistency,
        view: impl Fn(&Principal, &Topic, &Subscription) -> T,
    ) -> Result<T, Rejection> {
        self.reach(consistency).await?;
        self.look(|catalog| {
            let (who, topic) = (self.who(by, catalog)?, self.find_topic(catalog, topic)?);
            let found = topic.subscriptions.get(name).filter(|it| it.is_visible_to(&who, topic));
            Ok(view(&who, topic, found.ok_or_else(|| Rejection::NoSubscription(name.into()))?))
        })
        .await
    }

    /// For what has no past to be read at: `Fleet` is served as `Strong`.
    pub(crate) async fn reach(&self, consistency: Consistency) -> Result<(), Rejection> {
        if consistency == Consistency::Local {
            Ok(())
        } else {
            Ok(self.sources.barrier.catch_up().await?)
        }
    }

    /// As [`reach`](Self::reach) has it.
    pub(crate) async fn topic<T>(
        &self,
        name: &str,
        consistency: Consistency,
        view: impl Fn(&Topic) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        self.reach(consistency).await?;
        self.look(|catalog| view(self.find_topic(catalog, name)?)).await
    }

    pub(super) fn find_topic<'a>(
        &self,
        catalog: &'a Catalog,
        name: &str,
    ) -> Result<&'a Topic, Rejection> {
        let found = catalog.topic_named(name).filter(|it| self.bound.is_none_or(|id| id == it.id));
        found.ok_or_else(|| Rejection::NoTopic(name.into()))
    }

    pub(crate) async fn topic_id(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<TopicId, Rejection> {
        self.topic(name, consistency, |topic| Ok(topic.id)).await
    }

    /// Has `look` read at the position that `consistency` calls for, and gives that too.
    pub(crate) async fn at<T>(
        &self,
        consistency: Consistency,
        look: impl Fn(&Catalog, LogIndex) -> T,
    ) -> Result<(LogIndex, T), Rejection> {
        if consistency == Consistency::Fleet {
            return Ok(self.sources.tip.look(look).await?);
        }
        self.reach(consistency).await?;
        let catalog = self.catalog();
        Ok((catalog.applied_index(), look(&catalog, catalog.applied_index())))
    }

    pub(crate) async fn summary(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<(LogIndex, TopicSummary), Rejection> {
        if consistency == Consistency::Local {
            self.topic_id(name, consistency).await?;
        }
        let (tip, summary) = self.at(consistency, |catalog, at| catalog.topic_at(name, at)).await?;
        Ok((
            tip,
            summary
                .filter(|it| self.bound.is_none_or(|id| id == it.id))
                .ok_or_else(|| Rejection::NoTopic(name.into()))?,
        ))
    }

    /// Waits until the tip covers all that was committed before the call, for as long as a sender
    /// that has waited `since` then may.
    pub(super) async fn until_readable(&self, since: Duration) -> Result<(), TipError> {
        let covered = async {
            // A follower hears of its own entry before it applies it.
            let committed =
                self.sources.barrier.committed().await.map_err(|_| TipError::NoLeader)?;
            self.sources.tip.covers(committed).await.map(drop)
        };
        let left = (since + limits::RESPONSE_DEADLINE).saturating_sub(self.sources.clock.now());
        tokio::time::timeout(left, covered).await.unwrap_or(Err(TipError::Held))
    }
}
