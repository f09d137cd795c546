//! The way to topics, and changing them.

use std::sync::Arc;

use nightdesk_actors::{Address, Reply};
use nightdesk_states::Clock;

use tokio::sync::watch;

use super::ingest::IngestState;
use super::{Consistency, Rejection, TopicsMessage, TopicsSubsystem};
use crate::catalog::{Catalog, Change, Changed, Precondition};
use crate::consensus::Group;
use crate::fleet::LogTip;
use crate::model::{AllowedNetworks, Caller, Entropy, Name, TopicId, TopicSpec, limits};
use crate::storage::Store;

/// The way to the topics subsystem, and to what it has stored.
#[derive(Clone)]
pub(crate) struct Desk {
    pub(super) address: Address<TopicsSubsystem>,
    pub(crate) store: Store,
    pub(crate) group: Group,
    pub(crate) tip: LogTip,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) entropy: Entropy,

    /// The one topic that it may find, if a right has been judged on one.
    pub(super) bound: Option<TopicId>,
    /// What a member's subscription may reach, besides the public internet.
    pub(crate) member_networks: AllowedNetworks,
    pub(super) door: Arc<IngestState>,
    /// True once a new cluster has its admin, and the topic that `forward_to` asks for.
    pub(crate) founded: watch::Receiver<bool>,
}

impl Desk {
    pub(super) fn new(
        address: Address<TopicsSubsystem>,
        store: Store,
        group: Group,
        tip: LogTip,
        clock: Arc<dyn Clock>,
        entropy: Entropy,
        max_hops: u32,
    ) -> Self {
        Desk {
            address,
            store,
            group,
            tip,
            clock,
            entropy,
            door: Arc::new(IngestState::new(max_hops)),

            bound: None,
            member_networks: AllowedNetworks::default(),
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
        use Rejection::{Forbidden, NoSubscription, NoToken, NoTopic, NoUser, Unauthorized};
        if !matches!(
            found,
            Err(NoTopic(_) | NoSubscription(_) | NoUser | NoToken | Unauthorized | Forbidden)
        ) {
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

    /// Checks it, and fills in the secrets that are masked.
    pub(super) fn settle_topic(
        &self,
        spec: &mut TopicSpec,
        expect: Precondition,
    ) -> Result<(), Rejection> {
        match self
            .store
            .catalog()
            .topic_named(spec.name.as_str())
            .filter(|_| expect != Precondition::Nothing)
        {
            Some(old) => spec.accept.unmask(old.spec.accept.clone()),
            None => spec.name.check()?,
        }
        spec.check()?;
        if !spec.encrypt_to.is_empty() {
            super::encryption::encryptor(&spec.encrypt_to)?;
        }
        Ok(crate::signatures::check_secrets(&spec.accept)?)
    }

    pub(crate) async fn put_topic(
        &self,
        by: Caller,
        mut spec: TopicSpec,
        expect: Precondition,
    ) -> Result<Changed, Rejection> {
        if spec.name.is_built_in() || spec.accept.is_provider() {
            self.reach(Consistency::Strong).await?;
        }
        self.settle_topic(&mut spec, expect)?;
        self.change(by, Change::PutTopic { spec, expect }).await
    }

    pub(crate) async fn delete_topic(&self, by: Caller, name: Name) -> Result<(), Rejection> {
        if name.is_built_in() {
            self.topic_id(name.as_str(), Consistency::Strong).await?;
            return Err(Rejection::BuiltIn);
        }
        self.change(by, Change::DeleteTopic { name }).await.map(drop)
    }

    /// `by` is the token that asks, or `Caller::HOST` for the program that the node runs in.
    pub(crate) async fn change(&self, by: Caller, change: Change) -> Result<Changed, Rejection> {
        if !self.store.catalog().is_at_current_level() {
            Box::pin(self.check_at_old_level(by, &change)).await?;
        }
        let ((topic, name), audit) = (change.names(), self.audit_of(by, &change));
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
                self.group.everywhere().await
            }
        };
        // So that the next read shows it, on any node. It has been made whatever comes of that.
        let _ =
            Box::pin(futures_util::future::join(self.until_readable(self.clock.now()), revoked))
                .await;
        Ok(changed)
    }
}
