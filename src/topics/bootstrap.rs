//! The changes that a start makes once there is a leader: a new cluster's admin, and what
//! `forward_to` asks for. It is a subsystem, since that leader may come much later.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nightdesk_actors::{Scope, StartError, System};
use nightdesk_states::prelude::*;
use tokio::sync::watch;

use super::{Consistency, Rejection, TopicHandles, TopicsConfig};
use crate::catalog::{Change, Precondition};
use crate::consensus::{ClusterStatus, Role};
use crate::model::{
    Accept, Caller, Name, SubscriberUrl, SubscriptionSpec, TokenHash, TopicSpec, limits,
};
use crate::storage::{NodeMetadata, OperatorFiles};

struct Bootstrap {
    scope: Scope<Bootstrap>,
    task: BootstrapTask,
    done: watch::Sender<bool>,
}

/// One attempt at those changes. It is safe to run again after a failure.
#[derive(Clone)]
pub(super) struct BootstrapTask {
    pub(super) topics: TopicHandles,
    pub(super) cluster: ClusterStatus,
    pub(super) metadata: NodeMetadata,
    pub(super) operator_files: OperatorFiles,
    pub(super) config: TopicsConfig,
    pub(super) forward_to: Option<SubscriberUrl>,
    /// The admin's token has been reset at this start, so a retry must not reset it again.
    pub(super) has_reset: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Tried(Result<(), Rejection>);

impl Subsystem for Bootstrap {
    const NAME: &'static str = "founding";
    type Message = Tried;

    fn initial(&mut self) -> Target<Self> {
        Trying.into()
    }
}

#[derive(Debug)]
struct Trying;

impl State<Bootstrap> for Trying {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Bootstrap>) {
        let task = cx.subsystem.task.clone();
        cx.subsystem.scope.spawn_for("founding", async move { Tried(task.run().await) });
    }

    fn handle(&mut self, event: Event<Tried>, cx: &mut Context<Bootstrap>) -> Outcome<Bootstrap> {
        match event {
            Message(Tried(Ok(()))) => return goto(Done),
            Message(Tried(Err(Rejection::Invalid(error)))) => {
                tracing::error!("forward_to is ignored: {error}");
                return goto(Done);
            }
            Message(Tried(Err(Rejection::Storage(error)))) => return Panic(error.to_string()),
            // No leader yet, or another node came first.
            Message(Tried(Err(_))) => cx.timeout(limits::FOUNDING_RETRY_DELAY),
            Timeout => return goto(Trying),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
struct Done;

impl State<Bootstrap> for Done {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Bootstrap>) {
        cx.subsystem.done.send_replace(true);
    }
}

/// Starts the subsystem, which sets `done` once `task` has succeeded.
pub(super) async fn start(
    system: &System,
    task: BootstrapTask,
    done: watch::Sender<bool>,
) -> Result<(), StartError> {
    let build = move |scope: &Scope<Bootstrap>| Bootstrap {
        scope: scope.clone(),
        task: task.clone(),
        done: done.clone(),
    };
    system.actor().start(build).await.map(drop)
}

impl BootstrapTask {
    async fn run(self) -> Result<(), Rejection> {
        self.topics.reader.reach(Consistency::Strong).await?;
        if self.cluster.is_only_member() {
            // A lone node raises the level at once, so no request to it meets the old one.
            self.topics.changes.require_current_level("a start").await?;
        }
        if !self.topics.reader.catalog().is_founded() {
            self.found().await?;
        } else if self.config.reset_admin_token && !self.has_reset.load(SeqCst) {
            self.topics
                .changes
                .change(Caller::HOST, Change::Regain { token: self.admin_token().await? })
                .await?;
            self.has_reset.store(true, SeqCst);
            tracing::warn!(
                "the admin has a new token; start without --reset-admin-token from now on"
            );
        }
        if self
            .config
            .admin_token
            .as_ref()
            .is_some_and(|token| self.topics.reader.catalog().caller(token.as_bytes()).is_none())
        {
            tracing::warn!("admin_token is ignored: it counts only at a cluster's first start");
        }
        if let Some(url) = self.forward_to { forward(&self.topics, url).await } else { Ok(()) }
    }

    /// Only the leader, so that only one node makes a token.
    async fn found(&self) -> Result<(), Rejection> {
        let (Role::Leading { .. }, Some(identity)) =
            (self.cluster.role(), self.metadata.identity())
        else {
            return Err(Rejection::Unavailable);
        };
        self.topics
            .changes
            .change(
                Caller::HOST,
                Change::Found { cluster: identity.cluster, token: self.admin_token().await? },
            )
            .await
            .map(drop)
    }

    async fn admin_token(&self) -> Result<TokenHash, Rejection> {
        if let Some(token) = &self.config.admin_token {
            return Ok(TokenHash::of(token.as_bytes()));
        }
        let (token, hash) = TokenHash::generate("ndt", &self.topics.entropy);
        // First, so that no crash leaves a cluster whose token nobody has.
        let file = self.operator_files.save_admin_token(token).await?;
        tracing::info!("the admin's token is in {file}");
        Ok(hash)
    }
}

async fn forward(topics: &TopicHandles, url: SubscriberUrl) -> Result<(), Rejection> {
    let default = Name::new_unchecked("default");
    let existing = topics.reader.topic(default.as_str(), Consistency::Strong, |topic| {
        Ok(topic.subscriptions.get(&default).map(|it| (it.spec.clone(), it.revision)))
    });
    let (spec, expect) = match existing.await {
        Ok(Some((old, _))) if old.url == url => return Ok(()),
        Ok(Some((old, revision))) => {
            let mut spec = SubscriptionSpec::clone(&old);
            spec.url = url;
            (spec, Precondition::Revision(revision))
        }
        Ok(None) => (SubscriptionSpec::new(default.clone(), url), Precondition::Nothing),
        Err(Rejection::NoTopic(_)) => {
            let topic = TopicSpec { accept: Accept::Open {}, ..TopicSpec::new(default.clone()) };
            topics.topic_admin().put_topic(Caller::HOST, topic, Precondition::Nothing).await?;
            (SubscriptionSpec::new(default.clone(), url), Precondition::Nothing)
        }
        Err(other) => return Err(other),
    };
    topics
        .subscription_admin()
        .put_subscription(Caller::HOST, default, spec, None, expect)
        .await
        .map(drop)
}
