//! The changes that a start makes once there is a leader: a new cluster's admin, and what
//! `forward_to` asks for. It is a subsystem, since that leader may come much later.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nightdesk_actors::{Scope, StartError, System};
use nightdesk_states::prelude::*;
use tokio::sync::watch;

use super::Config;
use crate::catalog::{Change, Precondition};
use crate::consensus::Role;
use crate::model::{Accept, Caller, Name, SubscriberUrl, SubscriptionSpec, TokenHash, TopicSpec};
use crate::topics::{Consistency, Desk, Rejection};

const AGAIN: Duration = Duration::from_millis(50);

struct Bootstrap {
    scope: Scope<Bootstrap>,
    errand: BootstrapTask,
    done: watch::Sender<bool>,
}

#[derive(Clone)]
struct BootstrapTask {
    desk: Desk,
    config: Config,
    forward_to: Option<SubscriberUrl>,
    has_reset: Arc<AtomicBool>,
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
        let errand = cx.subsystem.errand.clone();
        cx.subsystem.scope.spawn_for("founding", async move { Tried(errand.run().await) });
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
            Message(Tried(Err(_))) => cx.timeout(AGAIN),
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

/// Gives a desk that waits for it.
pub(super) async fn start(
    system: &System,
    mut desk: Desk,
    config: Config,
    forward_to: Option<SubscriberUrl>,
) -> Result<Desk, StartError> {
    let errand =
        BootstrapTask { desk: desk.clone(), config, forward_to, has_reset: Arc::default() };
    let done = watch::Sender::new(false);
    desk.founded = done.subscribe();
    system
        .actor()
        .start(move |scope| Bootstrap {
            scope: scope.clone(),
            errand: errand.clone(),
            done: done.clone(),
        })
        .await?;
    Ok(desk)
}

impl BootstrapTask {
    async fn run(self) -> Result<(), Rejection> {
        self.desk.reach(Consistency::Strong).await?;
        if self.desk.group.is_only_member() {
            // A lone node raises the level at once, so no request to it meets the old one.
            self.desk.require_current_level("a start").await?;
        }
        if !self.desk.store.catalog().is_founded() {
            self.found().await?;
        } else if self.config.reset_admin_token && !self.has_reset.load(SeqCst) {
            self.desk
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
            .is_some_and(|token| self.desk.store.catalog().caller(token.as_bytes()).is_none())
        {
            tracing::warn!("admin_token is ignored: it counts only at a cluster's first start");
        }
        if let Some(url) = self.forward_to { forward(&self.desk, url).await } else { Ok(()) }
    }

    /// Only the leader, so that only one node makes a token.
    async fn found(&self) -> Result<(), Rejection> {
        let desk = &self.desk;
        let (Role::Leading { .. }, Some(identity)) = (desk.group.role(), desk.store.identity())
        else {
            return Err(Rejection::Unavailable);
        };
        desk.change(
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
        let (token, hash) = TokenHash::mint("ndt", &self.config.entropy);
        // First, so that no crash leaves a cluster whose token nobody has.
        let file = self.desk.store.save_admin_token(token).await?;
        tracing::info!("the admin's token is in {file}");
        Ok(hash)
    }
}

async fn forward(desk: &Desk, url: SubscriberUrl) -> Result<(), Rejection> {
    let default = Name::own("default");
    let existing = desk.topic(default.as_str(), Consistency::Strong, |topic| {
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
            desk.put_topic(Caller::HOST, topic, Precondition::Nothing).await?;
            (SubscriptionSpec::new(default.clone(), url), Precondition::Nothing)
        }
        Err(other) => return Err(other),
    };
    desk.put_subscription(Caller::HOST, default, spec, None, expect).await.map(drop)
}
