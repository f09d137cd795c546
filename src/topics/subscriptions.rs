//! Making subscriptions, and what an operator can ask of one.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CatalogReader, ChangeWriter, Consistency, Rejection};
use crate::catalog::{Change, Changed, Precondition, Subscription, SubscriptionAction, Topic};
use crate::model::{
    AllowedNetworks, Caller, Entropy, EventId, Invalid, Name, Offset, Period, Secret, Sign, Start,
    SubscriptionSpec, TopicSpec, limits,
};
use crate::signatures::WebhookKey;
use crate::storage::EventStore;

/// A range, a list, or the dead letters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    from: Option<Offset>,
    /// Included. The newest unless given.
    to: Option<Offset>,
    events: Option<Vec<EventId>>,
    #[serde(default)]
    dead_letters: bool,
}

/// Makes, changes and controls subscriptions.
pub(crate) struct SubscriptionAdmin {
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
    pub(super) events: EventStore,
    pub(super) entropy: Entropy,
    /// What a member user's subscription may reach, besides the public internet.
    pub(super) member_networks: AllowedNetworks,
}

impl SubscriptionAdmin {
    /// Checks it, and fills in what follows from its topic.
    pub(super) fn settle_subscription(
        &self,
        by: Caller,
        topic: &TopicSpec,
        spec: &mut SubscriptionSpec,
    ) -> Result<(), Rejection> {
        spec.check()?;
        spec.ca.iter().try_for_each(|pem| {
            crate::network::authorities_in(pem).map(drop).map_err(|why| Invalid::new("ca", why))
        })?;
        let catalog = self.reader.catalog();
        let who = (by != Caller::HOST).then(|| self.reader.who(by, &catalog)).transpose()?;
        // A topic that `apply` has yet to make will be the caller's.
        let present = catalog.topic_named(topic.name.as_str());
        let gets_credentials =
            who.is_none_or(|who| present.is_none_or(|it| who.gets_credentials(&it.spec)));
        Invalid::unless(
            gets_credentials || !spec.reads_credentials(),
            if spec.filter.as_ref().is_some_and(|it| it.reads_credentials()) {
                "filter.headers"
            } else {
                "order.name"
            },
            "only a subscription that is sent Authorization and Cookie may filter or order by them",
        )?;
        if topic.accept.signs_url() && !gets_credentials {
            let sign = spec.sign.get_or_insert(Sign::StandardWebhooks {});
            let problem = "this provider's signature would let its receiver forge events, so it needs the topic's share_credentials";
            Invalid::unless(*sign != Sign::Provider {}, "sign", problem)?;
        }
        // Only an early word: what counts is the address that is connected to.
        let is_member = who.is_some_and(|who| !who.is_admin() || !who.has_full_scope(topic));
        let old = present.and_then(|topic| {
            topic
                .subscriptions
                .get(&spec.name)
                .filter(|it| who.is_none_or(|who| it.shows_secrets_to(&who, topic)))
        });
        let guarded = old.map_or(is_member, |it| it.guarded && it.spec.url != spec.url);
        let address = spec
            .url
            .host_ip()
            .or((spec.url.uri().host() == Some("localhost")).then(|| [127, 0, 0, 1].into()));
        let problem = "a member's subscription, or one by a token without `manage`, may not reach a loopback, private or other special address, unless member_networks allows it";
        Invalid::unless(
            !guarded || address.is_none_or(|it| self.member_networks.is_public_or_allowed(it)),
            "url",
            problem,
        )?;
        Ok(spec.resolve_for_topic(topic)?)
    }

    /// With no `secret` it keeps the one that it has, if that suits. It gives the one that it
    /// takes otherwise.
    pub(crate) async fn put_subscription(
        &self,
        by: Caller,
        topic: Name,
        mut spec: SubscriptionSpec,
        secret: Option<Secret>,
        expect: Precondition,
    ) -> Result<(Changed, Secret), Rejection> {
        let (id, of_topic) = self
            .reader
            .topic(topic.as_str(), Consistency::Strong, |it| Ok((it.id, it.spec.clone())))
            .await?;
        self.settle_subscription(by, &of_topic, &mut spec)?;

        let spare = secret.is_none();
        let secret = WebhookKey::secret_for(spec.sign.as_ref(), secret, &self.entropy)?;
        let start = match spec.start {
            Start::Time(time) => self.events.offset_at(id, time).await?,
            _ => None,
        };
        Ok((
            self.changes
                .change(
                    by,
                    Change::PutSubscription {
                        topic,
                        spec,
                        start,
                        secret: secret.clone(),
                        spare,
                        expect,
                    },
                )
                .await?,
            secret,
        ))
    }

    async fn names(&self, topic: &str, name: &str) -> Result<(Name, Name), Rejection> {
        self.reader
            .subscription(topic, name, Consistency::Strong, |topic, it| {
                (topic.spec.name.clone(), it.spec.name.clone())
            })
            .await
    }

    pub(crate) async fn steer(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        errand: SubscriptionAction,
    ) -> Result<(), Rejection> {
        let (topic, name) = self.names(topic, name).await?;
        self.changes.change(by, Change::Steer { topic, name, errand }).await.map(drop)
    }

    /// Gives the new one.
    pub(crate) async fn rotate_secret(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        secret: Option<Secret>,
        overlap: Option<Period>,
    ) -> Result<Secret, Rejection> {
        let current = |topic: &Topic, it: &Subscription| {
            (topic.spec.name.clone(), it.spec.clone(), Precondition::Revision(it.revision))
        };
        let (topic, spec, expect) =
            self.reader.subscription(topic, name, Consistency::Strong, current).await?;
        let (secret, overlap) = (
            WebhookKey::secret_for(spec.sign.as_ref(), secret, &self.entropy)?,
            overlap.unwrap_or(limits::DEFAULT_SECRET_OVERLAP.into()),
        );
        self.changes
            .change(
                by,
                Change::RotateSecret {
                    topic,
                    name: spec.name.clone(),
                    secret: secret.clone(),
                    overlap,
                    expect,
                },
            )
            .await
            .map(|_| secret)
    }

    pub(crate) async fn replay(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        replay: Replay,
    ) -> Result<(), Rejection> {
        let (id, kept) = self
            .reader
            .subscription(topic, name, Consistency::Strong, |it, _| (it.id, it.first..it.next))
            .await?;
        let errand = match replay {
            Replay { from: Some(from), to, events: None, dead_letters: false } => {
                Invalid::unless(to.is_none_or(|to| from <= to), "to", "must not be before `from`")?;
                let run = from.max(kept.start)
                    ..to.map_or(kept.end, |to| kept.end.min(Offset(to.0.saturating_add(1))));
                Invalid::unless(!run.is_empty(), "from", "the topic keeps no event in this range")?;
                SubscriptionAction::Replay(vec![run])
            }
            Replay { from: None, to: None, events: Some(events), dead_letters: false } => {
                let most = limits::REPLAY_EVENTS;
                Invalid::unless(
                    (1..=most).contains(&events.len()),
                    "events",
                    format!("must have 1 to {most} ids"),
                )?;
                let mut runs = Vec::new();
                for event in events {
                    let offset = self
                        .events
                        .offset_of(id, event)
                        .await?
                        .ok_or_else(|| Rejection::NoEvent(event.to_string()))?;
                    runs.push(offset..offset.plus(1));
                }
                SubscriptionAction::Replay(runs)
            }
            Replay { from: None, to: None, events: None, dead_letters: true } => {
                SubscriptionAction::ReplayDead
            }
            _ => {
                return Err(Invalid::new(
                    "from",
                    "give either `from` and perhaps `to`, or `events`, or `dead_letters`",
                )
                .into());
            }
        };
        self.steer(by, topic, name, errand).await
    }
}
