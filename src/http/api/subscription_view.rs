//! A subscription as the API shows it to one caller: its settings, its progress, and what is wrong with it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::if_match::entity_tag;
use super::output::resource;
use crate::catalog::{DeliveryState, Subscription, Topic};
use crate::consensus::Role;
use crate::http::AppState;
use crate::model::{Caller, Filter, Name, Offset, Principal, Secret, TopicId};
use crate::signatures::WebhookKey;
use crate::topics::{Consistency, Rejection, TopicHandles};

/// What a GET adds to a subscription's settings.
#[derive(Serialize, JsonSchema)]
pub(super) struct SubscriptionFacts<'a> {
    topic: &'a Name,
    /// A write may name another owner, which hands the subscription over.
    owner: Option<&'a Name>,
    /// An RFC 3339 time, as are the other times here.
    created_at: String,
    state: &'a str,
    state_since: Option<String>,
    /// How many events have yet to be delivered.
    backlog: u64,
    /// The offset of the oldest of them, and when it was stored.
    oldest_pending: Option<Offset>,
    oldest_pending_at: Option<String>,
    /// How many of them have failed, and how many order keys those block.
    retrying: u64,
    blocked_keys: u64,
    /// For a pull subscription, how many of them workers hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    leased: Option<u64>,
    /// When a worker last called, to within 30 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_worker_at: Option<String>,
    /// For a machine, how many instances it has, how many are parked, and how many have each label.
    #[serde(skip_serializing_if = "Option::is_none")]
    instances: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parked: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<BTreeMap<&'a str, u64>>,
    /// How often instances have gone from one label to another. The empty label stands for none, and for no instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    transitions: Option<&'a BTreeMap<String, BTreeMap<String, u64>>>,
    delivered: u64,
    /// How many dead letters there are.
    dead: u64,
    /// How many events retention removed before they were delivered.
    expired: u64,
    /// How many events the filter has skipped.
    filtered: u64,
    rejected: u64,
    cancelled: u64,
    last_error: Option<&'a str>,
    /// The key that verifies its signatures, if it signs with Ed25519.
    public_key: Option<String>,
    /// Whether `sign` was left to its default, and so follows the topic.
    sign_follows_topic: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<&'a str>,
    /// What the caller may do: any of `control`, `filter`, `hand-over` and `delete`.
    may: Vec<&'a str>,
    /// For `If-Match`.
    etag: String,
}

/// A view that still lacks `oldest_pending_at`, which may take a read from disk.
pub(super) struct Draft {
    pub(super) json: Value,
    oldest_pending: Option<(TopicId, Offset)>,
}

pub(super) struct SubscriptionViewer {
    pub(super) topics: TopicHandles,
    /// This node leads, and was started with `--pause-delivery`.
    is_delivery_paused: bool,
}

impl SubscriptionViewer {
    pub(super) fn new(app: &AppState) -> Self {
        let is_delivery_paused =
            app.config.pauses_delivery && matches!(app.node.cluster.role(), Role::Leading { .. });
        SubscriptionViewer { topics: app.topics.clone(), is_delivery_paused }
    }

    /// The URL, header values and filter may hold secrets, so they are masked unless `principal` may control the
    /// subscription. The filter is also masked if `principal` may not read senders' credentials.
    pub(super) fn draft(
        &self,
        principal: &Principal,
        topic: &Topic,
        subscription: &Subscription,
    ) -> Draft {
        let (Subscription { progress, spec, .. }, machine) =
            (subscription, subscription.machine.as_deref());
        let state =
            if self.is_delivery_paused { DeliveryState::Paused } else { subscription.state() };
        let (retrying, blocked_keys) = progress.retrying_and_blocked_keys();
        let backlog = subscription.backlog(topic.retained());
        let oldest_pending = subscription.oldest_pending(topic.retained()).filter(|_| backlog > 0);
        let warnings = [
            (
                self.is_delivery_paused,
                "the leader was started with --pause-delivery, so it calls no subscriber",
            ),
            (
                spec.is_pull() && topic.spec.responds_with(&spec.name),
                "the topic's `respond` names this subscription, but workers give no answers",
            ),
            (
                machine.is_some() && subscription.restricted,
                "it may not publish, because a scoped token chose its url or a member handed it over",
            ),
            (
                spec.lacks_provider(&topic.spec),
                "`sign` is `provider`, but the topic has no provider, so deliveries are unsigned",
            ),
        ];
        let facts = SubscriptionFacts {
            topic: &topic.spec.name,
            owner: subscription.owner.as_ref(),
            created_at: subscription.created.to_string(),
            state: state.as_str(),
            state_since: subscription
                .state_since
                .filter(|it| it.0 == state)
                .map(|it| it.1.to_string()),
            backlog,
            oldest_pending,
            oldest_pending_at: None,
            retrying,
            blocked_keys,
            leased: spec.is_pull().then(|| progress.leased()),
            last_worker_at: progress.standing.last_worker_at.map(|it| it.to_string()),
            instances: machine.map(|it| it.instances()),
            parked: machine.map(|_| subscription.parked_instances()),
            labels: machine.map(|it| {
                it.labels
                    .iter()
                    .filter(|(label, _)| !label.is_empty())
                    .map(|(label, count)| (&**label, *count))
                    .collect()
            }),
            transitions: machine.map(|it| &it.transitions),
            delivered: progress.counts.delivered,
            dead: progress.counts.dead,
            expired: progress.counts.expired,
            filtered: subscription.filtered(topic.next),
            rejected: progress.counts.rejected,
            cancelled: progress.counts.cancelled,
            last_error: progress.standing.error.as_deref(),
            public_key: WebhookKey::public_of(&subscription.secret),
            sign_follows_topic: spec.sign.is_none(),
            warnings: warnings
                .into_iter()
                .filter_map(|(holds, text)| holds.then_some(text))
                .collect(),
            may: subscription.allowed_actions(principal, topic),
            etag: entity_tag(subscription.revision),
        };
        let mut json = resource(spec, &facts);
        json["sign"] =
            json!(spec.effective_sign(&topic.spec, subscription.gets_credentials(topic)));
        json["retry"] =
            json!(spec.retry.resolved(topic.spec.responds_with(&spec.name) && !spec.is_machine()));
        if spec.client_key.is_some() {
            json["client_key"] = Secret::MASK.into();
        }
        let shows_secrets = subscription.shows_secrets_to(principal, topic);
        if !shows_secrets || !principal.gets_credentials(&topic.spec) {
            json["filter"] = json!(spec.filter.clone().map(Filter::masked));
        }
        if !shows_secrets {
            json["url"] = spec.url.masked().into();
            json["headers"] = spec.headers.keys().map(|name| (name, Secret::MASK)).collect();
        }
        if let Some(fields) = json.as_object_mut() {
            spec.inapplicable_settings().for_each(|(name, _)| _ = fields.shift_remove(name));
        }
        Draft { json, oldest_pending: oldest_pending.map(|it| (topic.id, it)) }
    }

    pub(super) async fn finish(&self, Draft { mut json, oldest_pending }: Draft) -> Value {
        let time = match oldest_pending {
            Some((topic, offset)) => self.topics.events().time_of(topic, offset).await,
            None => None,
        };
        json["oldest_pending_at"] = json!(time.map(|it| it.to_string()));
        json
    }

    pub(super) async fn finish_all(&self, drafts: Vec<Draft>) -> Vec<Value> {
        futures_util::future::join_all(drafts.into_iter().map(|it| self.finish(it))).await
    }

    /// One subscription. If its secret is `secret`, which a write has just set, the view includes the key that
    /// the subscriber verifies with: the public key for Ed25519, and otherwise the secret itself.
    pub(super) async fn read(
        &self,
        by: Caller,
        (topic, name): (&str, &str),
        consistency: Consistency,
        secret: Option<&Secret>,
    ) -> Result<Value, Rejection> {
        let draft = self.topics.reader.subscription_seen_by(
            by,
            topic,
            name,
            consistency,
            |principal, topic, it| {
                let mut draft = self.draft(principal, topic, it);
                if let Some(secret) =
                    secret.filter(|secret| it.secret == **secret && !it.spec.url.is_absent())
                {
                    draft.json["secret"] =
                        json!(WebhookKey::public_of(secret).unwrap_or(secret.0.clone()));
                }
                draft
            },
        );
        Ok(self.finish(draft.await?).await)
    }
}
