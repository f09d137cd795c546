//! A small subsystem that commits the changes which a starting node needs. It *founds* a new
//! cluster (creates the built-in topics and the user `admin`), resets the admin's token if asked
//! to, and sets up the `forward_to` subscription. It retries in the background, because the changes
//! need a leader, and one may be elected long after the start.

#[cfg(test)]
pub(crate) mod exploration;
mod states;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nightdesk_actors::{Scope, StartError, System};
use tokio::sync::watch;

use self::states::{Bootstrap, BootstrapIo, Tried};
use super::{Consistency, Rejection, TopicHandles, TopicsConfig};
use crate::catalog::{Change, Precondition, Topic};
use crate::consensus::{ClusterStatus, Role};
use crate::model::{
    Accept, Caller, Name, Respond, SubscriberUrl, SubscriptionSpec, TokenHash, TopicSpec,
};
use crate::storage::{NodeMetadata, OperatorFiles};

/// The I/O half.
struct BootstrapRunner {
    scope: Scope<Bootstrap>,
    task: BootstrapTask,
    done: watch::Sender<bool>,
}

impl BootstrapIo for BootstrapRunner {
    fn try_changes(&self) {
        let task = self.task.clone();
        self.scope.spawn_for("founding", async move { Tried(task.run().await) });
    }

    fn report_done(&self) {
        self.done.send_replace(true);
    }
}

/// One attempt to make the changes. It is safe to run again after a failure.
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

/// Starts the subsystem, which sets `done` once `task` has succeeded.
pub(super) async fn start(
    system: &System,
    task: BootstrapTask,
    done: watch::Sender<bool>,
) -> Result<(), StartError> {
    let build = move |scope: &Scope<Bootstrap>| Bootstrap {
        io: Box::new(BootstrapRunner {
            scope: scope.clone(),
            task: task.clone(),
            done: done.clone(),
        }),
    };
    system.actor().start(build).await.map(drop)
}

impl BootstrapTask {
    async fn run(self) -> Result<(), Rejection> {
        self.topics.reader.catch_up_for(Consistency::Strong).await?;
        if self.cluster.is_only_member() {
            // A single node raises its format level at once. Wait for that, so that no request is
            // refused because of the old level.
            self.topics.reader.require_current_level("a start").await?;
        }
        if !self.topics.reader.catalog().is_founded() {
            self.found_cluster().await?;
        } else if self.config.reset_admin_token && !self.has_reset.load(SeqCst) {
            self.topics
                .changes
                .commit(Caller::HOST, Change::Regain { token: self.admin_token().await? })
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
            tracing::warn!("admin_token is ignored: it is used only at a cluster's first start");
        }
        if let Some(url) = self.forward_to {
            set_up_forwarding(&self.topics, url).await?;
        }
        if self.config.responds {
            set_up_responding(&self.topics).await?;
        }
        Ok(())
    }

    /// Founds the cluster. Only the leader does, so that only one node generates an admin token.
    async fn found_cluster(&self) -> Result<(), Rejection> {
        let (Role::Leading { .. }, Some(identity)) =
            (self.cluster.role(), self.metadata.identity())
        else {
            return Err(Rejection::Unavailable);
        };
        self.topics
            .changes
            .commit(
                Caller::HOST,
                Change::Found { cluster: identity.cluster, token: self.admin_token().await? },
            )
            .await
            .map(drop)
    }

    /// Returns the hash of the configured admin token, or generates a token and saves it to a file.
    async fn admin_token(&self) -> Result<TokenHash, Rejection> {
        if let Some(token) = &self.config.admin_token {
            return Ok(TokenHash::of(token.as_bytes()));
        }
        let (token, hash) = TokenHash::generate("ndt", &self.topics.entropy);
        // Save the token before it is committed, so that a crash cannot leave a cluster whose token
        // nobody has.
        let file = self.operator_files.save_admin_token(token).await?;
        tracing::info!("the admin's token is in {file}");
        Ok(hash)
    }
}

/// Makes the subscription `default` of the topic `default` deliver to `url`, and creates either if
/// it is missing. A topic that is created here accepts events from anyone.
async fn set_up_forwarding(topics: &TopicHandles, url: SubscriberUrl) -> Result<(), Rejection> {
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
            let topic =
                TopicSpec { accept: Accept::Open {}.into(), ..TopicSpec::new(default.clone()) };
            topics.topic_admin().put_topic(Caller::HOST, topic, Precondition::Nothing).await?;
            (SubscriptionSpec::new(default.clone(), url), Precondition::Nothing)
        }
        Err(other) => return Err(other),
    };
    topics
        .subscription_admin()
        .put_subscription(Caller::HOST, default, spec.into(), expect)
        .await
        .map(drop)
}

/// Makes the subscription `default` answer the callers of the topic `default`, reads included. A `wait` that has
/// been set stays.
async fn set_up_responding(topics: &TopicHandles) -> Result<(), Rejection> {
    let default = Name::new_unchecked("default");
    let read = |it: &Topic| Ok((TopicSpec::clone(&it.spec), it.revision));
    let (mut spec, revision) =
        topics.reader.topic(default.as_str(), Consistency::Strong, read).await?;
    let mut respond = Respond::with_reads(default);
    respond.wait = spec.respond.as_ref().map_or(respond.wait, |it| it.wait.clone());
    if spec.respond.replace(respond) != spec.respond {
        topics
            .topic_admin()
            .put_topic(Caller::HOST, spec, Precondition::Revision(revision))
            .await?;
    }
    Ok(())
}
