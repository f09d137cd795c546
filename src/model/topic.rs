use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Invalid, Name, Period, limits};

const DAY: Duration = Duration::from_secs(86_400);

/// A topic's settings, the same in the API and in the log.
///
/// Stored settings must parse for ever, so ranges are checked by [`check`](Self::check) instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopicSpec {
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) accept: Accept,
    #[serde(default)]
    pub(crate) ack: Ack,
    #[serde(default = "default_retention")]
    pub(crate) retention: Period,
    #[serde(default = "default_max_body")]
    pub(crate) max_body: u64,
    /// `None` follows the retention.
    #[serde(default)]
    pub(crate) dedupe_window: Option<Period>,
    #[serde(default)]
    pub(crate) reply: ReplySpec,
}

// Variants with braces, since serde lets a unit variant have unknown fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Accept {
    Token {},
    Open {},
}

impl Default for Accept {
    fn default() -> Self {
        Accept::Token {}
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ack {
    Received,
    #[default]
    Quorum,
    Fleet,
}

/// What a sender is told when its event has been taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReplySpec {
    pub(crate) status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) content_type: Option<String>,
    /// `None` is the receipt, with the event's id and offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<String>,
}

impl Default for ReplySpec {
    fn default() -> Self {
        ReplySpec { status: 202, content_type: None, body: None }
    }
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
            max_body: default_max_body(),
            dedupe_window: None,
            reply: ReplySpec::default(),
        }
    }

    pub(crate) fn dedupe_length(&self) -> Duration {
        self.dedupe_window.as_ref().map_or(self.retention.length().min(DAY), Period::length)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let TopicSpec { retention, max_body, reply, .. } = self;
        Invalid::unless(retention.length().as_secs() >= 1, "retention", "must be at least 1s")?;
        let most = limits::MAX_BODY_BYTES;
        Invalid::unless(*max_body <= most, "max_body", format!("must be at most {most}"))?;
        let problem = format!("must be at most the retention, {retention}");
        Invalid::unless(self.dedupe_length() <= retention.length(), "dedupe_window", problem)?;
        Invalid::unless((200..300).contains(&reply.status), "reply.status", "must be 200 to 299")?;
        let plain = |text: &String| text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let problem = "must be printable ASCII";
        Invalid::unless(reply.content_type.iter().all(plain), "reply.content_type", problem)?;
        let most = limits::REPLY_BODY_BYTES;
        let fits = reply.body.iter().all(|body| body.len() <= most);
        Invalid::unless(fits, "reply.body", format!("must be at most {most} bytes"))
    }
}
