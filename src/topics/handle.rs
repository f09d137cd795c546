//! The way to topics, and changing them.

use std::sync::Arc;

use nightdesk_actors::{Address, Reply};
use nightdesk_states::Clock;

use tokio::sync::watch;

use super::door::Door;
use super::{Consistency, Rejection, Request, Topics};
use crate::catalog::{Catalog, Change, Changed, Expect, Refusal};
use crate::consensus::Group;
use crate::fleet::Tip;
use crate::model::{Entropy, Invalid, Name, TopicSpec, limits};
use crate::storage::Store;

/// The way to the topics subsystem, and to what it has stored.
#[derive(Clone)]
pub(crate) struct Desk {
    pub(super) address: Address<Topics>,
    pub(crate) store: Store,
    pub(crate) group: Group,
    pub(crate) tip: Tip,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) entropy: Entropy,
    pub(super) door: Arc<Door>,
    /// True once a new cluster has its admin, and the topic that `forward_to` asks for.
    pub(crate) founded: watch::Receiver<bool>,
}

impl Desk {
    pub(super) fn new(
        address: Address<Topics>,
        store: Store,
        group: Group,
        tip: Tip,
        clock: Arc<dyn Clock>,
        entropy: Entropy,
    ) -> Self {
        Desk {
            address,
            store,
            group,
            tip,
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

    pub(crate) async fn put_topic(
        &self,
        mut spec: TopicSpec,
        expect: Expect,
    ) -> Result<Changed, Rejection> {
        if spec.name.is_built_in() || spec.accept.is_provider() {
            self.reach(Consistency::Strong).await?;
        }
        match self
            .store
            .catalog()
            .topic_named(spec.name.as_str())
            .filter(|_| expect != Expect::Nothing)
        {
            Some(old) => spec.accept.unmask(old.spec.accept.clone()),
            None => spec.name.check()?,
        }
        spec.check()?;
        crate::signatures::check_secrets(&spec.accept)?;
        self.change(Change::PutTopic { spec, expect }).await
    }

    pub(crate) async fn delete_topic(&self, name: Name) -> Result<(), Rejection> {
        if name.is_built_in() {
            self.topic_id(name.as_str(), Consistency::Strong).await?;
            return Err(Rejection::BuiltIn);
        }
        self.change(Change::DeleteTopic { name }).await.map(drop)
    }

    pub(crate) async fn change(&self, change: Change) -> Result<Changed, Rejection> {
        let (topic, name) = change.names();
        let (reply, answer) = Reply::channel();
        self.address
            .send(Request::Change(change.into(), reply))
            .await
            .map_err(|_| Rejection::Unavailable)?;
        let changed = answer.await.ok_or(Rejection::Unknown)??;
        if changed.is_ok() {
            // So that the next read shows it, on any node. It has been made whatever comes of this.
            let _ = Box::pin(self.until_readable(self.clock.now())).await;
        }
        changed.map_err(|refusal| match refusal {
            Refusal::Exists => Rejection::Exists(name),
            Refusal::NoTopic => Rejection::NoTopic(topic),
            Refusal::NoSubscription => Rejection::NoSubscription(name),
            Refusal::Raced => Rejection::Raced,
            Refusal::Busy => Rejection::Busy,
            Refusal::StartIsFixed => {
                Invalid::new("start", "cannot change once the subscription is made").into()
            }
            Refusal::StartIsAhead => Invalid::new("start", "is past the end of the topic").into(),
        })
    }
}
