//! What the API and a host program do with topics: change them, and read them.

use std::sync::Arc;

use nightdesk_actors::{Address, Reply};
use nightdesk_states::Clock;
use serde::Deserialize;
use tokio::sync::watch;

use super::door::Door;
use super::{Rejection, Request, Topics};
use crate::catalog::{Catalog, Change, Changed, Expect, Refusal, Topic};
use crate::consensus::Group;
use crate::model::{
    Entropy, Event, Invalid, Name, Offset, Page, Start, SubscriptionSpec, TopicId, TopicSpec,
    limits,
};
use crate::storage::{Store, Wanted};

/// The way to the topics subsystem, and to what it has stored.
#[derive(Clone)]
pub(crate) struct Desk {
    pub(super) address: Address<Topics>,
    pub(crate) store: Store,
    pub(crate) group: Group,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) entropy: Entropy,
    pub(super) door: Arc<Door>,
    /// True once a new cluster has its admin, and the topic that `forward_to` asks for.
    pub(crate) founded: watch::Receiver<bool>,
}

/// How new a read must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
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
    pub(super) fn new(
        address: Address<Topics>,
        store: Store,
        group: Group,
        clock: Arc<dyn Clock>,
        entropy: Entropy,
    ) -> Self {
        Desk {
            address,
            store,
            group,
            clock,
            entropy,
            door: Arc::default(),
            founded: watch::channel(true).1,
        }
    }

    /// Looks something up. This node may lag, so it catches up before it says that a topic or a
    /// token is unknown.
    pub(crate) async fn look<T>(
        &self,
        find: impl Fn(&Catalog) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let found = find(&self.store.catalog());
        if !matches!(found, Err(Rejection::NoTopic(_) | Rejection::Unauthorized)) {
            return found;
        }
        drop(found);
        let mut founded = self.founded.clone();
        let ready = async {
            founded.wait_for(|founded| *founded).await.is_ok()
                && self.group.catch_up().await.is_ok()
        };
        if !tokio::time::timeout(limits::HOLD, ready).await.unwrap_or(false) {
            return Err(Rejection::Unavailable);
        }
        find(&self.store.catalog())
    }

    /// Waits until the catalog is as new as `consistency` asks.
    pub(crate) async fn reach(&self, consistency: Consistency) -> Result<(), Rejection> {
        if consistency == Consistency::Local { Ok(()) } else { Ok(self.group.catch_up().await?) }
    }

    pub(crate) async fn topic<T>(
        &self,
        name: &str,
        consistency: Consistency,
        view: impl Fn(&Topic) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        self.reach(consistency).await?;
        self.look(|catalog| {
            view(catalog.topic_named(name).ok_or_else(|| Rejection::NoTopic(name.into()))?)
        })
        .await
    }

    pub(crate) async fn topic_id(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<TopicId, Rejection> {
        self.topic(name, consistency, |topic| Ok(topic.id)).await
    }

    /// If the page would be empty, it waits for an event or for `patience` to end.
    pub(crate) async fn page(
        &self,
        name: &str,
        consistency: Consistency,
        wanted: Wanted,
        patience: impl Future<Output = ()>,
    ) -> Result<Page, Rejection> {
        let topic = self.topic_id(name, consistency).await?;
        tokio::select! {
            biased;
            () = self.store.reaches(topic, wanted.from) => {}
            () = patience => {}
        }
        self.store.page(topic, wanted).await?.ok_or_else(|| Rejection::NoTopic(name.into()))
    }

    /// `which` is an offset or an id.
    pub(crate) async fn event(&self, name: &str, which: &str) -> Result<Event, Rejection> {
        let topic = self.topic_id(name, Consistency::Strong).await?;
        let offset = match which.parse() {
            Ok(id) => self.store.offset_of(topic, id).await?,
            Err(_) => which.parse().ok().map(Offset),
        };
        let missing = || Rejection::NoEvent(which.into());
        let page = self.store.page(topic, Wanted::only(offset.ok_or_else(missing)?)).await?;
        page.and_then(|mut page| page.events.pop())
            .filter(|event| Some(event.offset()) == offset)
            .ok_or_else(missing)
    }

    pub(crate) async fn put_topic(
        &self,
        spec: TopicSpec,
        expect: Expect,
    ) -> Result<Changed, Rejection> {
        spec.check()?;
        self.change(Change::PutTopic { spec, expect }).await
    }

    pub(crate) async fn put_subscription(
        &self,
        topic: Name,
        spec: SubscriptionSpec,
        expect: Expect,
    ) -> Result<Changed, Rejection> {
        spec.check()?;
        let start = match spec.start {
            Start::Time(time) => {
                self.store
                    .offset_at(self.topic_id(topic.as_str(), Consistency::Strong).await?, time)
                    .await?
            }
            _ => None,
        };
        self.change(Change::PutSubscription { topic, spec, start, expect }).await
    }

    pub(crate) async fn change(&self, change: Change) -> Result<Changed, Rejection> {
        let (topic, name) = change.names();
        let (reply, answer) = Reply::channel();
        self.address
            .send(Request::Change(change.into(), reply))
            .await
            .map_err(|_| Rejection::Unavailable)?;
        answer.await.ok_or(Rejection::Unknown)??.map_err(|refusal| match refusal {
            Refusal::Exists => Rejection::Exists(name),
            Refusal::NoTopic => Rejection::NoTopic(topic),
            Refusal::NoSubscription => Rejection::NoSubscription(name),
            Refusal::Raced => Rejection::Raced,
            Refusal::StartIsFixed => {
                Invalid::new("start", "cannot change once the subscription is made").into()
            }
            Refusal::StartIsAhead => Invalid::new("start", "is past the end of the topic").into(),
        })
    }
}
