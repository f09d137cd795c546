//! Validates and commits changes to subscriptions (each delivers one topic's events to one URL):
//! creating or replacing one, rotating its secret, and an operator's actions such as pause and
//! replay. The HTTP API, `nightdesk apply` and the public `Topics` handle use it.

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

/// The events to deliver again. Give exactly one of `from`, `events` and `dead_letters`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    /// The first offset of a range.
    from: Option<Offset>,
    /// The last offset of the range, inclusive. The default is the newest event.
    to: Option<Offset>,
    /// The ids of individual events.
    events: Option<Vec<EventId>>,
    /// All events that the subscription has stopped retrying.
    #[serde(default)]
    dead_letters: bool,
}

/// Creates, changes and controls subscriptions.
pub(crate) struct SubscriptionAdmin {
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
    pub(super) events: EventStore,
    pub(super) entropy: Entropy,
    /// The networks that a non-admin user's subscription may reach, besides the public internet.
    pub(super) member_networks: AllowedNetworks,
}

impl SubscriptionAdmin {
    /// Validates `spec`, checks that `by` may use those settings, and fills in the defaults that
    /// depend on the topic.
    pub(super) fn prepare_subscription(
        &self,
        by: Caller,
        topic: &TopicSpec,
        spec: &mut SubscriptionSpec,
    ) -> Result<(), Rejection> {
        spec.check()?;
        spec.ca.iter().try_for_each(|pem| {
            crate::network::parse_root_certificates(pem)
                .map(drop)
                .map_err(|why| Invalid::new("ca", why))
        })?;
        let catalog = self.reader.catalog();
        let principal =
            (by != Caller::HOST).then(|| self.reader.principal(by, &catalog)).transpose()?;
        // `nightdesk apply` may not have created the topic yet. The caller will then own it.
        let existing = catalog.topic_named(topic.name.as_str());
        let gets_credentials = principal
            .is_none_or(|principal| existing.is_none_or(|it| principal.gets_credentials(&it.spec)));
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
        // Refuse an obviously private address early, for a clear error. The check that enforces the
        // rule is made each time that a delivery connects.
        let is_unprivileged = principal
            .is_some_and(|principal| !principal.is_admin() || !principal.has_full_scope(topic));
        let old = existing.and_then(|topic| {
            topic.subscriptions.get(&spec.name).filter(|it| {
                principal.is_none_or(|principal| it.shows_secrets_to(&principal, topic))
            })
        });
        let public_only = old.map_or(is_unprivileged, |it| it.guarded && it.spec.url != spec.url);
        let address = spec
            .url
            .host_ip()
            .or((spec.url.uri().host() == Some("localhost")).then(|| [127, 0, 0, 1].into()));
        let problem = "a member's subscription, or one by a token without `manage`, may not reach a loopback, private or other special address, unless member_networks allows it";
        Invalid::unless(
            !public_only || address.is_none_or(|it| self.member_networks.is_public_or_allowed(it)),
            "url",
            problem,
        )?;
        Ok(spec.resolve_for_topic(topic)?)
    }

    /// Creates or replaces a subscription. Returns `secret`, or a generated secret if that is
    /// `None`. In the latter case an existing subscription ignores the generated secret, as long as
    /// its own suits the signing scheme.
    pub(crate) async fn put_subscription(
        &self,
        by: Caller,
        topic: Name,
        mut spec: SubscriptionSpec,
        secret: Option<Secret>,
        expect: Precondition,
    ) -> Result<(Changed, Secret), Rejection> {
        let (id, topic_spec) = self
            .reader
            .topic(topic.as_str(), Consistency::Strong, |it| Ok((it.id, it.spec.clone())))
            .await?;
        self.prepare_subscription(by, &topic_spec, &mut spec)?;

        let is_generated = secret.is_none();
        let secret = WebhookKey::secret_for(spec.sign.as_ref(), secret, &self.entropy)?;
        let start = match spec.start {
            Start::Time(time) => self.events.offset_at(id, time).await?,
            _ => None,
        };
        Ok((
            self.changes
                .commit(
                    by,
                    Change::PutSubscription {
                        topic,
                        spec,
                        start,
                        secret: secret.clone(),
                        spare: is_generated,
                        expect,
                    },
                )
                .await?,
            secret,
        ))
    }

    /// Checks that the subscription exists, and returns the topic's name and its own.
    async fn names(&self, topic: &str, name: &str) -> Result<(Name, Name), Rejection> {
        self.reader
            .subscription(topic, name, Consistency::Strong, |topic, it| {
                (topic.spec.name.clone(), it.spec.name.clone())
            })
            .await
    }

    /// Commits an operator's action, which the subscription's actor then carries out.
    pub(crate) async fn control(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        action: SubscriptionAction,
    ) -> Result<(), Rejection> {
        let (topic, name) = self.names(topic, name).await?;
        self.changes.commit(by, Change::ControlSubscription { topic, name, action }).await.map(drop)
    }

    /// Replaces the signing secret with `secret` or a generated one, and returns the new secret.
    /// The old secret also signs deliveries for `overlap`.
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
        let secret = WebhookKey::secret_for(spec.sign.as_ref(), secret, &self.entropy)?;
        let overlap = overlap.unwrap_or(limits::DEFAULT_SECRET_OVERLAP.into());
        self.changes
            .commit(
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

    /// Has the subscription deliver stored events again.
    pub(crate) async fn replay(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        replay: Replay,
    ) -> Result<(), Rejection> {
        let (id, retained) = self
            .reader
            .subscription(topic, name, Consistency::Strong, |it, _| (it.id, it.first..it.next))
            .await?;
        let action = match replay {
            Replay { from: Some(from), to, events: None, dead_letters: false } => {
                Invalid::unless(to.is_none_or(|to| from <= to), "to", "must not be before `from`")?;
                let range = from.max(retained.start)
                    ..to.map_or(retained.end, |to| {
                        retained.end.min(Offset(to.0.saturating_add(1)))
                    });
                Invalid::unless(!range.is_empty(), "from", "the topic has no event in this range")?;
                SubscriptionAction::Replay(vec![range])
            }
            Replay { from: None, to: None, events: Some(events), dead_letters: false } => {
                let max_events = limits::REPLAY_EVENTS;
                Invalid::unless(
                    (1..=max_events).contains(&events.len()),
                    "events",
                    format!("must have 1 to {max_events} ids"),
                )?;
                let mut ranges = Vec::new();
                for event in events {
                    let offset = self
                        .events
                        .offset_of(id, event)
                        .await?
                        .ok_or_else(|| Rejection::NoEvent(event.to_string()))?;
                    ranges.push(offset..offset.plus(1));
                }
                SubscriptionAction::Replay(ranges)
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
        self.control(by, topic, name, action).await
    }
}
