//! A topic's settings, with their defaults and validation. A topic is a named, ordered list of
//! stored HTTP requests. Its offsets and subscriptions are in `catalog/topic.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::accept::AcceptRules;
use super::{Accept, Cors, Handshake, HostName, Invalid, Name, Period, Respond, Right, limits};

/// A topic's settings, in the same form in the API and in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopicSpec {
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) accept: AcceptRules,
    #[serde(default)]
    pub(crate) ack: Ack,
    /// How long events are retained.
    #[serde(default = "default_retention")]
    pub(crate) retention: Period,
    /// How long the delivery history is retained.
    #[serde(default = "default_retention")]
    pub(crate) delivery_retention: Period,
    /// The largest body that is accepted, in bytes.
    #[serde(default = "default_max_body")]
    pub(crate) max_body: u64,
    /// For how long requests with the same dedupe key count as one event. If absent, it is 24 hours
    /// or the retention, whichever is shorter. For GitHub it is then zero.
    #[serde(default)]
    pub(crate) dedupe_window: Option<Period>,
    #[serde(default)]
    pub(crate) reply: ReplySpec,
    /// The unauthenticated handshakes that the topic answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) handshakes: Vec<Handshake>,
    /// The user who created the topic, unless an admin has set another.
    #[serde(default)]
    pub(crate) owner: Option<Name>,
    /// Maps a user's name to rights on this topic: any of `publish`, `subscribe` and `manage`.
    #[serde(default)]
    pub(crate) grants: BTreeMap<Name, BTreeSet<Right>>,
    /// The most events a second that each node accepts. If absent, there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<serde_json::Number>,
    /// Public keys, in age or OpenSSH format, to encrypt bodies to. Only the matching private keys
    /// can decrypt them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) encrypt_to: Vec<String>,
    /// Whether senders' `Authorization` and `Cookie` headers go to every subscription, and not only
    /// to those of an admin or of the owner.
    // Omitted when false, so that the topic can still be stored at format level 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) share_credentials: bool,
    /// If present, callers get a subscription's answer in place of `reply`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) respond: Option<Respond>,
    /// Every request to one of these hosts is for this topic. Only an admin may set them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) hosts: BTreeSet<HostName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cors: Option<Cors>,
    /// The longest that a sender may delay an event. If absent, it is 365 days if senders need a credential, the
    /// retention if the topic is open, and zero for a provider, whose signature does not cover the delay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_delay: Option<Period>,
}

/// When a sender gets its 2xx: once the event is in one node's memory (`received`), in the logs of
/// a majority of the nodes (`quorum`), or also readable on every live node (`fleet`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ack {
    Received,
    #[default]
    Quorum,
    Fleet,
}

/// The response that a sender gets when its event is accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReplySpec {
    /// If absent, it is 200 for a provider and 202 for other senders.
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) content_type: Option<String>,
    /// If absent, the body is a receipt with the event's id and offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<String>,
}

fn default_retention() -> Period {
    (limits::DAY * 7).into()
}

fn default_max_body() -> u64 {
    limits::DEFAULT_MAX_BODY_BYTES
}

impl TopicSpec {
    pub(crate) fn new(name: Name) -> Self {
        TopicSpec {
            name,
            accept: AcceptRules::default(),
            ack: Ack::default(),
            retention: default_retention(),
            delivery_retention: default_retention(),
            handshakes: Vec::new(),
            owner: None,
            grants: BTreeMap::new(),
            rate: None,
            encrypt_to: Vec::new(),
            share_credentials: false,
            respond: None,
            hosts: BTreeSet::new(),
            cors: None,
            max_delay: None,
            max_body: default_max_body(),
            dedupe_window: None,
            reply: ReplySpec::default(),
        }
    }

    /// Whether `respond` names this subscription.
    pub(crate) fn responds_with(&self, subscription: &Name) -> bool {
        self.respond.as_ref().is_some_and(|it| it.subscription == *subscription)
    }

    /// Describes a setting that format level 1 cannot store, if there is one.
    pub(crate) fn setting_that_needs_format_2(&self) -> Option<&'static str> {
        let settings = [
            ("share_credentials", self.share_credentials),
            ("respond", self.respond.is_some()),
            ("hosts", !self.hosts.is_empty()),
            ("cors", self.cors.is_some()),
            ("max_delay", self.max_delay.is_some()),
            ("the handshake `probe`", self.handshakes.contains(&Handshake::Probe)),
            ("this kind of `accept`", self.accept.kind.secret_header().is_some()),
            ("accept.from", self.accept.from.is_some()),
        ];
        settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    pub(crate) fn effective_max_delay(&self) -> Period {
        self.max_delay.clone().unwrap_or_else(|| match &self.accept.kind {
            Accept::Open {} => self.retention.clone(),
            kind if kind.is_provider() => Duration::ZERO.into(),
            _ => limits::DEFAULT_MAX_DELAY.into(),
        })
    }

    /// The dedupe window in effect. Zero turns deduplication off.
    pub(crate) fn effective_dedupe_window(&self) -> Duration {
        // GitHub resends an event only when someone asks it to, so a repeat is intended.
        let default_window =
            if let Accept::Github { .. } = self.accept.kind { Duration::ZERO } else { limits::DAY };
        self.dedupe_window
            .as_ref()
            .map_or(self.retention.length().min(default_window), Period::length)
    }

    /// The time between two events at the topic's `rate`, or `None` if it has none.
    pub(crate) fn interval(&self) -> Option<Duration> {
        super::time::interval_of(self.rate.as_ref()?)
    }

    /// The status of an acknowledgement. The default for providers is 200, because some treat any
    /// other status as a failure.
    pub(crate) fn reply_status(&self) -> u16 {
        self.reply.status.unwrap_or(if self.accept.kind.is_provider() { 200 } else { 202 })
    }

    /// Validates the settings. Ranges are checked here and not while deserializing, because stored
    /// settings must always parse.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let TopicSpec { retention, max_body, reply, .. } = self;
        Invalid::unless(retention.length().as_secs() >= 1, "retention", "must be at least 1s")?;
        Invalid::unless(
            self.delivery_retention.length().as_secs() >= 1,
            "delivery_retention",
            "must be at least 1s",
        )?;
        self.accept.check()?;
        self.respond.iter().try_for_each(Respond::check)?;
        self.cors.iter().try_for_each(Cors::check)?;
        for (field, is_set) in
            [("respond", self.respond.is_some()), ("hosts", !self.hosts.is_empty())]
        {
            Invalid::unless(
                !is_set || !self.name.is_built_in(),
                field,
                "a built-in topic has no callers",
            )?;
        }
        super::time::check_rate(self.rate.as_ref())?;
        let grantable = self.grants.values().flatten().all(|it| *it != Right::Monitor);
        Invalid::unless(
            grantable,
            "grants",
            "a granted right must be publish, subscribe or manage",
        )?;
        Invalid::unless(
            self.encrypt_to.is_empty() || !self.name.is_built_in(),
            "encrypt_to",
            "a built-in topic cannot be encrypted",
        )?;
        let max = limits::MAX_BODY_BYTES;
        Invalid::unless(*max_body <= max, "max_body", format!("must be at most {max}"))?;
        let problem = format!("must be at most the retention, {retention}");
        Invalid::unless(
            self.effective_dedupe_window() <= retention.length(),
            "dedupe_window",
            problem,
        )?;
        Invalid::unless(
            (200..300).contains(&self.reply_status()),
            "reply.status",
            "must be 200 to 299",
        )?;
        let is_printable = |text: &String| text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let problem = "must be printable ASCII";
        Invalid::unless(
            reply.content_type.iter().all(is_printable),
            "reply.content_type",
            problem,
        )?;
        let max = limits::REPLY_BODY_BYTES;
        let fits = reply.body.iter().all(|body| body.len() <= max);
        Invalid::unless(fits, "reply.body", format!("must be at most {max} bytes"))
    }
}
