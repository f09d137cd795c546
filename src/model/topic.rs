use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Accept, Handshake, Invalid, Name, Period, Right, limits};

const DAY: Duration = Duration::from_secs(86_400);

/// A topic's settings, the same in the API and in the log.
///
/// Stored settings must parse for ever, so ranges are checked by [`check`](Self::check) instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopicSpec {
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) accept: Accept,
    #[serde(default)]
    pub(crate) ack: Ack,
    #[serde(default = "default_retention")]
    pub(crate) retention: Period,
    #[serde(default = "default_retention")]
    pub(crate) delivery_retention: Period,
    #[serde(default = "default_max_body")]
    pub(crate) max_body: u64,
    /// `None` follows the retention.
    #[serde(default)]
    pub(crate) dedupe_window: Option<Period>,
    #[serde(default)]
    pub(crate) reply: ReplySpec,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) handshakes: Vec<Handshake>,
    /// Whoever made it, unless an admin says otherwise.
    #[serde(default)]
    pub(crate) owner: Option<Name>,
    /// Users, each with any of `publish`, `subscribe` and `manage`.
    #[serde(default)]
    pub(crate) grants: BTreeMap<Name, BTreeSet<Right>>,
    /// Events a second that each node takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<serde_json::Number>,
    /// Public keys of age's or OpenSSH's, which alone can open the bodies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) encrypt_to: Vec<String>,
    /// Senders' `Authorization` and `Cookie` go to every subscription, and not only to those of an
    /// admin or of the owner.
    // Left out when false, so that format 1 can still hold the topic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) share_credentials: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ack {
    Received,
    #[default]
    Quorum,
    Fleet,
}

/// What a sender is told when its event has been taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReplySpec {
    /// `None` follows who sends.
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) content_type: Option<String>,
    /// `None` is the receipt, with the event's id and offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<String>,
}

fn default_retention() -> Period {
    (DAY * 7).into()
}

fn default_max_body() -> u64 {
    limits::DEFAULT_MAX_BODY_BYTES
}

impl TopicSpec {
    pub(crate) fn new(name: Name) -> Self {
        TopicSpec {
            name,
            accept: Accept::default(),
            ack: Ack::default(),
            retention: default_retention(),
            delivery_retention: default_retention(),
            handshakes: Vec::new(),
            owner: None,
            grants: BTreeMap::new(),
            rate: None,
            encrypt_to: Vec::new(),
            share_credentials: false,
            max_body: default_max_body(),
            dedupe_window: None,
            reply: ReplySpec::default(),
        }
    }

    pub(crate) fn dedupe_length(&self) -> Duration {
        // GitHub repeats an event only when someone asks it to.
        let usual = if let Accept::Github { .. } = self.accept { Duration::ZERO } else { DAY };
        self.dedupe_window.as_ref().map_or(self.retention.length().min(usual), Period::length)
    }

    /// The time between two events at its rate.
    pub(crate) fn interval(&self) -> Option<Duration> {
        super::time::interval_of(self.rate.as_ref()?)
    }

    /// Some providers take nothing but 200 for a success.
    pub(crate) fn reply_status(&self) -> u16 {
        self.reply.status.unwrap_or(if self.accept.is_provider() { 200 } else { 202 })
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let TopicSpec { retention, max_body, reply, .. } = self;
        Invalid::unless(retention.length().as_secs() >= 1, "retention", "must be at least 1s")?;
        Invalid::unless(
            self.delivery_retention.length().as_secs() >= 1,
            "delivery_retention",
            "must be at least 1s",
        )?;
        self.accept.check()?;
        super::time::check_rate(self.rate.as_ref())?;
        let grantable = self.grants.values().flatten().all(|it| *it != Right::Monitor);
        Invalid::unless(grantable, "grants", "a right here is publish, subscribe or manage")?;
        Invalid::unless(
            self.encrypt_to.is_empty() || !self.name.is_built_in(),
            "encrypt_to",
            "a built-in topic cannot be encrypted",
        )?;
        let most = limits::MAX_BODY_BYTES;
        Invalid::unless(*max_body <= most, "max_body", format!("must be at most {most}"))?;
        let problem = format!("must be at most the retention, {retention}");
        Invalid::unless(self.dedupe_length() <= retention.length(), "dedupe_window", problem)?;
        Invalid::unless(
            (200..300).contains(&self.reply_status()),
            "reply.status",
            "must be 200 to 299",
        )?;
        let plain = |text: &String| text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let problem = "must be printable ASCII";
        Invalid::unless(reply.content_type.iter().all(plain), "reply.content_type", problem)?;
        let most = limits::REPLY_BODY_BYTES;
        let fits = reply.body.iter().all(|body| body.len() <= most);
        Invalid::unless(fits, "reply.body", format!("must be at most {most} bytes"))
    }
}
