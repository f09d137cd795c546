//! Reading topics, as new as the reader asks.

use std::pin::pin;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Desk, Rejection};
use crate::catalog::{Catalog, Topic, TopicSummary};
use crate::fleet::TipError;
use crate::model::{Event, LogIndex, Offset, Page, TopicId, limits};
use crate::storage::PageRequest;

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

impl Desk {
    /// For what has no past to be read at: `Fleet` is served as `Strong`.
    pub(crate) async fn reach(&self, consistency: Consistency) -> Result<(), Rejection> {
        if consistency == Consistency::Local { Ok(()) } else { Ok(self.group.catch_up().await?) }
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
            return Ok(self.tip.look(look).await?);
        }
        self.reach(consistency).await?;
        let catalog = self.store.catalog();
        Ok((catalog.tip(), look(&catalog, catalog.tip())))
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

    /// Once it has an event at `from` or later, or `patience` has ended.
    pub(super) async fn summary_reaching(
        &self,
        name: &str,
        consistency: Consistency,
        from: Offset,
        patience: impl Future<Output = ()>,
    ) -> Result<(LogIndex, TopicSummary), Rejection> {
        let (mut patience, mut asked) = (pin!(patience), consistency);
        loop {
            let (tip, topic) = self.summary(name, asked).await?;
            if topic.next > from.max(topic.first) {
                return Ok((tip, topic));
            }
            let grown = async {
                self.store.reaches(topic.id, from).await;
                if consistency == Consistency::Fleet {
                    self.tip.covers_own().await.map(drop)
                } else {
                    Ok(())
                }
            };
            tokio::select! {
                biased;
                () = &mut patience => return Ok((tip, topic)),
                grown = grown => grown?,
            }
            // This node has not gone back since it was as new as `Strong` asks.
            asked =
                if consistency == Consistency::Fleet { consistency } else { Consistency::Local };
        }
    }

    /// If the page would be empty, it waits for an event or for `patience` to end.
    pub(crate) async fn page(
        &self,
        name: &str,
        consistency: Consistency,
        wanted: PageRequest,
        patience: impl Future<Output = ()>,
    ) -> Result<Page, Rejection> {
        let (mut tip, mut topic) =
            self.summary_reaching(name, consistency, wanted.from, patience).await?;
        loop {
            if let Some(page) = self.store.page_at(&topic, tip, wanted).await? {
                return Ok(page);
            }
            // Retention has gone on, since the tip has.
            tokio::time::sleep(limits::REPORT_GAP).await;
            (tip, topic) = self.summary(name, consistency).await?;
        }
    }

    /// `which` is an offset or an id.
    pub(crate) async fn event(&self, name: &str, which: &str) -> Result<Event, Rejection> {
        let topic = self.topic_id(name, Consistency::Strong).await?;
        let offset = match which.parse() {
            Ok(id) => self.store.offset_of(topic, id).await?,
            Err(_) => which.parse().ok().map(Offset),
        };
        let missing = || Rejection::NoEvent(which.into());
        let page = self.store.page(topic, PageRequest::only(offset.ok_or_else(missing)?)).await?;
        page.and_then(|mut page| page.events.pop())
            .filter(|event| Some(event.offset()) == offset)
            .ok_or_else(missing)
    }

    /// Waits until the tip covers all that was committed before the call, for as long as a sender
    /// that has waited `since` then may.
    pub(super) async fn until_readable(&self, since: Duration) -> Result<(), TipError> {
        let covered = async {
            // A follower hears of its own entry before it applies it.
            let committed = self.group.committed().await.map_err(|_| TipError::NoLeader)?;
            self.tip.covers(committed).await.map(drop)
        };
        let left = (since + limits::ANSWER).saturating_sub(self.clock.now());
        tokio::time::timeout(left, covered).await.unwrap_or(Err(TipError::Held))
    }
}
