//! Validates and commits changes to subscriptions (each delivers one topic's events to one URL):
//! creating or replacing one, rotating its secret, and an operator's actions such as pause. The
//! HTTP API, `nightdesk apply` and the public `Topics` handle use it.

use super::{CatalogReader, ChangeWriter, Consistency, Rejection};
use crate::catalog::{Change, Changed, Precondition, Subscription, SubscriptionAction, Topic};
use crate::model::{
    AllowedNetworks, Caller, Entropy, Invalid, Name, Period, Secret, Sign, Start, SubscriptionSpec,
    TopicSpec, limits,
};
use crate::signatures::WebhookKey;
use crate::storage::{EventStore, TableStore};

/// A subscription to create or replace.
#[derive(Clone)]
pub(crate) struct SubscriptionWrite {
    pub(crate) spec: SubscriptionSpec,
    /// `None` keeps the signing secret, or generates one.
    pub(crate) secret: Option<Secret>,
    /// The user to hand it to. `None` keeps its owner.
    pub(crate) owner: Option<Name>,
}

impl From<SubscriptionSpec> for SubscriptionWrite {
    fn from(spec: SubscriptionSpec) -> Self {
        SubscriptionWrite { spec, secret: None, owner: None }
    }
}

/// Creates, changes and controls subscriptions.
pub(crate) struct SubscriptionAdmin {
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
    pub(super) events: EventStore,
    pub(super) tables: TableStore,
    pub(super) entropy: Entropy,
    /// The networks that a non-admin user's subscription may reach, besides the public internet.
    pub(super) member_networks: AllowedNetworks,
}

impl SubscriptionAdmin {
    /// Validates `spec`, and checks that `by` may use those settings. At format level 1, it also
    /// fills in `sign`.
    pub(super) fn prepare_subscription(
        &self,
        by: Caller,
        topic: &TopicSpec,
        spec: &mut SubscriptionSpec,
        new_owner: Option<&Name>,
    ) -> Result<(), Rejection> {
        let catalog = self.reader.catalog();
        let principal =
            (by != Caller::HOST).then(|| self.reader.principal(by, &catalog)).transpose()?;
        // `nightdesk apply` may not have created the topic yet. The caller will then own it.
        let existing = catalog.topic_named(topic.name.as_str());
        let old = existing.and_then(|topic| {
            topic.subscriptions.get(&spec.name).filter(|it| {
                principal.is_none_or(|principal| it.shows_secrets_to(&principal, topic))
            })
        });
        if spec.client_key.as_ref().is_some_and(|it| it.0 == Secret::MASK) {
            // The client writes back what it has read. A new owner must not get the former owner's key.
            let kept = old.filter(|it| new_owner.is_none() || new_owner == it.owner.as_ref());
            spec.client_key = kept.and_then(|it| it.spec.client_key.clone());
            spec.client_cert.take_if(|_| old.is_some() && kept.is_none());
        }
        spec.check()?;
        crate::network::check_subscriber_tls(spec)?;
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
        Invalid::unless(
            gets_credentials
                || !topic.accept.kind.signs_url()
                || spec.sign != Some(Sign::Provider {}),
            "sign",
            "this provider's signature would let its receiver forge events, so it needs the topic's share_credentials",
        )?;
        if !catalog.has_tables() && !spec.url.is_absent() {
            spec.sign = Some(spec.effective_sign(topic, gets_credentials));
        }
        // Refuse an obviously private address early, for a clear error. The check that enforces the
        // rule is made each time that a delivery connects.
        let is_unprivileged = principal
            .is_some_and(|principal| !principal.is_admin() || !principal.has_full_scope(topic));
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
        Ok(spec.check_against(topic)?)
    }

    /// Drops an `owner` that changes nothing at format level 1, which cannot store the field.
    pub(super) fn owner_to_store(
        &self,
        by: Caller,
        topic: &Name,
        name: &Name,
        owner: Option<Name>,
    ) -> Option<Name> {
        let catalog = self.reader.catalog();
        let old = catalog.topic_named(topic.as_str()).and_then(|it| it.subscriptions.get(name));
        let current = old.map_or(catalog.token(by).map(|it| &it.user), |it| it.owner.as_ref());
        owner.filter(|it| catalog.has_tables() || Some(it) != current)
    }

    /// Creates or replaces a subscription. Returns `secret`, or a generated secret if that is
    /// `None`. In the latter case an existing subscription ignores the generated secret, as long as
    /// its own suits the signing scheme.
    pub(crate) async fn put_subscription(
        &self,
        by: Caller,
        topic: Name,
        SubscriptionWrite { mut spec, secret, owner }: SubscriptionWrite,
        expect: Precondition,
    ) -> Result<(Changed, Secret), Rejection> {
        let (id, topic_spec) = self
            .reader
            .topic(topic.as_str(), Consistency::Strong, |it| Ok((it.id, it.spec.clone())))
            .await?;
        self.prepare_subscription(by, &topic_spec, &mut spec, owner.as_ref())?;

        let owner = self.owner_to_store(by, &topic, &spec.name, owner);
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
                        owner,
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
}
