//! A subscription's settings, with their defaults and validation. A subscription delivers one
//! topic's events to one URL, or to workers that ask for them. Its progress is separate, in `catalog/progress.rs`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::header_names::is_reserved_header;
use super::retry::{Retry, Verdict};
use super::statuses::Statuses;
use super::{
    Event, Filter, Invalid, Name, Offset, Order, Period, Secret, SubscriberUrl, Timestamp,
    TopicSpec, check_header_name, limits,
};

/// The status with which a node reports a delivery loop. It never counts as a success.
const LOOP_DETECTED: u16 = 508;

/// A subscription's settings, in the same form in the API and in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SubscriptionSpec {
    pub(crate) name: Name,
    /// Where to deliver. A pull subscription has none, and neither has a machine that the host program runs.
    #[serde(default, skip_serializing_if = "SubscriberUrl::is_absent")]
    pub(crate) url: SubscriberUrl,
    #[serde(default)]
    pub(crate) kind: SubscriptionKind,
    #[serde(default)]
    pub(crate) start: Start,
    #[serde(default)]
    pub(crate) order: Order,
    /// The most deliveries in flight at once.
    #[serde(default = "default_concurrency")]
    pub(crate) concurrency: u32,
    /// The most requests a second. If absent, there is no limit.
    #[serde(default)]
    rate: Option<Number>,
    /// How long one attempt may take.
    #[serde(default = "default_timeout")]
    pub(crate) timeout: Period,
    #[serde(default)]
    pub(crate) retry: Retry,
    /// The statuses that count as a success. If absent, any 2xx does.
    #[serde(default)]
    success: Option<Statuses>,
    #[serde(default)]
    pub(crate) filter: Option<Filter>,
    /// Headers to set on each delivery.
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
    /// How deliveries are signed. If absent, it follows the topic: `provider` on a provider's topic, and otherwise
    /// `standard-webhooks`.
    #[serde(default)]
    pub(crate) sign: Option<Sign>,
    /// Certificate authorities in PEM, to trust in place of the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ca: Option<String>,
    /// A certificate chain in PEM, for a subscriber that demands mutual TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) client_cert: Option<String>,
    /// The private key of `client_cert`, in PEM. Reading shows a mask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) client_key: Option<Secret>,
}

/// How a subscription hands its events over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SubscriptionKind {
    /// The node sends each event to the URL.
    #[default]
    Push,
    /// Workers ask for events, and hold a lease on each.
    Pull,
    /// Each event is an input of the instance that its order key names. The handler is at the URL, or else in the host program.
    Machine,
}

/// How deliveries are signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Sign {
    /// The `v1` scheme of Standard Webhooks: an HMAC with the subscription's secret.
    StandardWebhooks {},
    /// The `v1a` scheme of Standard Webhooks, with the subscription's private key.
    Ed25519 {},
    /// The scheme of the topic's provider, with the topic's first secret.
    Provider {},
    None {},
}

fn default_concurrency() -> u32 {
    32
}

fn default_timeout() -> Period {
    Duration::from_secs(30).into()
}

impl SubscriptionSpec {
    /// Creates settings with the defaults, except that deliveries are not signed.
    pub(crate) fn new(name: Name, url: SubscriberUrl) -> Self {
        SubscriptionSpec {
            name,
            url,
            kind: SubscriptionKind::Push,
            start: Start::Latest,
            order: Order::default(),
            rate: None,
            success: None,
            filter: None,
            headers: BTreeMap::new(),
            ca: None,
            client_cert: None,
            client_key: None,
            concurrency: default_concurrency(),
            timeout: default_timeout(),
            retry: Retry::default(),
            sign: Some(Sign::None {}),
        }
    }

    pub(crate) fn is_pull(&self) -> bool {
        self.kind == SubscriptionKind::Pull
    }

    pub(crate) fn is_machine(&self) -> bool {
        self.kind == SubscriptionKind::Machine
    }

    /// The settings that do not apply because the subscription has no URL, each with whether it differs from its default.
    pub(crate) fn inapplicable_settings(&self) -> impl Iterator<Item = (&'static str, bool)> {
        let has_no_url = self.is_pull() || self.url.is_absent();
        let settings = [
            ("url", !self.url.is_absent()),
            ("concurrency", self.concurrency != default_concurrency()),
            ("timeout", self.timeout != default_timeout()),
            ("success", self.success.is_some()),
            ("headers", !self.headers.is_empty()),
            ("sign", self.sign.as_ref().is_some_and(|it| *it != Sign::None {})),
            ("ca", self.ca.is_some()),
            ("client_cert", self.client_cert.is_some()),
            ("client_key", self.client_key.is_some()),
        ];
        settings
            .into_iter()
            .filter(move |(name, _)| has_no_url && !(self.is_machine() && *name == "concurrency"))
    }

    fn check_kind(&self) -> Result<(), Invalid> {
        let has_url = self.kind != SubscriptionKind::Push || !self.url.is_absent();
        Invalid::unless(has_url, "url", "is required, unless kind is `pull` or `machine`")?;
        if self.is_machine() {
            let names_instance = matches!(
                self.order,
                Order::Path { .. } | Order::Header { .. } | Order::Json { .. }
            );
            Invalid::unless(
                names_instance,
                "order",
                "a machine needs an order of kind `path`, `header` or `json`, whose key names the instance",
            )?;
            let is_credential = matches!(&self.order, Order::Header { name } if Event::is_credential(&name.to_ascii_lowercase()));
            Invalid::unless(
                !is_credential,
                "order.name",
                "a credential cannot be the key of an instance",
            )?;
            Invalid::unless(
                self.sign != Some(Sign::Provider {}),
                "sign",
                "a step cannot have a provider's signature",
            )?;
        }
        let kind = if self.is_pull() { "a pull subscription" } else { "a machine that has no url" };
        self.inapplicable_settings().try_for_each(|(field, is_set)| {
            Invalid::unless(!is_set, field, format!("does not apply to {kind}"))
        })
    }

    pub(crate) fn is_success(&self, status: u16) -> bool {
        let is_listed =
            |statuses: &Statuses| statuses.contains_unless_only_by_class(status, &[LOOP_DETECTED]);
        self.success.as_ref().map_or((200..300).contains(&status), is_listed)
    }

    /// `responds` says whether the topic's `respond` names this subscription.
    pub(crate) fn verdict(&self, status: u16, responds: bool) -> Verdict {
        if self.is_success(status) {
            Verdict::Success
        } else {
            self.retry.verdict(status, responds)
        }
    }

    /// Describes a setting that format level 1 cannot store, if there is one.
    pub(crate) fn setting_that_needs_format_2(&self) -> Option<&'static str> {
        let mut lists = self.retry.lists().map(|(_, list)| list).chain(&self.success);
        let settings = [
            ("a pull subscription", self.is_pull()),
            ("a machine", self.is_machine()),
            ("reject_on", self.retry.reject_on.is_some()),
            ("a class of statuses", lists.any(Statuses::has_class)),
            ("the order `path`", matches!(self.order, Order::Path { .. })),
            ("client_cert", self.client_cert.is_some()),
        ];
        settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    /// Whether `event` passes the subscription's filter.
    pub(crate) fn passes_filter(&self, event: &Event) -> bool {
        self.passes(self.filter.as_ref(), event)
    }

    /// The same under `filter`. A timer's event passes for its own machine, and for no other subscription.
    pub(crate) fn passes(&self, filter: Option<&Filter>, event: &Event) -> bool {
        let record = event.record();
        match record.timer_of() {
            Some(machine) => self.is_machine() && machine == self.name.as_str().as_bytes(),
            None => filter.is_none_or(|it| it.matches(&record)),
        }
    }

    /// Whether the filter or the order key reads a header that holds a sender's credential.
    pub(crate) fn reads_credentials(&self) -> bool {
        self.filter.as_ref().is_some_and(Filter::reads_credentials)
            || matches!(&self.order, Order::Header { name } if Event::is_credential(&name.to_ascii_lowercase()))
    }

    /// The event to which the filter is applied. Its credentials are removed unless the subscription gets them, because
    /// the filter's result could otherwise confirm a guess at one.
    pub(crate) fn as_seen<'a>(&self, event: &'a Event, gets_credentials: bool) -> Cow<'a, Event> {
        match gets_credentials || !self.reads_credentials() {
            true => Cow::Borrowed(event),
            false => Cow::Owned(event.without_credentials()),
        }
    }

    /// Whether both subscriptions deliver to the same server. Besides the URL, a `Host` header or
    /// another certificate can change which server that is, or what it allows.
    pub(crate) fn has_same_destination(&self, other: &Self) -> bool {
        (&self.url, &self.headers, &self.ca, &self.client_key)
            == (&other.url, &other.headers, &other.ca, &other.client_key)
    }

    /// The least time between two requests, or `None` if there is no `rate`.
    pub(crate) fn interval(&self) -> Option<Duration> {
        super::time::interval_of(self.rate.as_ref()?)
    }

    /// The name of a setting that needs the unencrypted body, if there is one.
    pub(crate) fn setting_that_reads_body(&self) -> Option<&'static str> {
        let fields = [
            ("kind", self.is_machine()),
            ("order", matches!(self.order, Order::Json { .. })),
            ("filter.json", self.filter.as_ref().is_some_and(Filter::reads_body)),
            ("sign", self.sign == Some(Sign::Provider {})),
        ];
        fields.into_iter().find(|(_, needs_body)| *needs_body).map(|(field, _)| field)
    }

    /// How deliveries are signed now. A signature that covers the URL would let its receiver forge events, so
    /// it is the default only for a subscription that `gets_credentials`.
    pub(crate) fn effective_sign(&self, topic: &TopicSpec, gets_credentials: bool) -> Sign {
        let suits_provider = topic.accept.kind.is_provider()
            && !self.is_machine()
            && topic.encrypt_to.is_empty()
            && (gets_credentials || !topic.accept.kind.signs_url());
        self.sign.clone().unwrap_or(if suits_provider {
            Sign::Provider {}
        } else {
            Sign::StandardWebhooks {}
        })
    }

    /// Whether `sign` asks for the signature of a provider that the topic does not have.
    pub(crate) fn lacks_provider(&self, topic: &TopicSpec) -> bool {
        self.sign == Some(Sign::Provider {}) && !topic.accept.kind.is_provider()
    }

    /// Checks that the settings are compatible with the topic.
    pub(crate) fn check_against(&self, topic: &TopicSpec) -> Result<(), Invalid> {
        let is_plain = topic.encrypt_to.is_empty();
        Invalid::unless(
            !self.is_machine() || !topic.name.is_built_in(),
            "kind",
            "a built-in topic cannot have a machine",
        )?;
        Invalid::unless(
            !self.lacks_provider(topic),
            "sign",
            "the kind `provider` needs a topic that accepts a provider's events",
        )?;
        self.setting_that_reads_body().filter(|_| !is_plain).map_or(Ok(()), |field| {
            Err(Invalid::new(field, "needs the plain body, and the topic is encrypted"))
        })
    }

    fn check_headers(&self) -> Result<(), Invalid> {
        let mut seen = Vec::new();
        for (name, value) in &self.headers {
            check_header_name("headers", name)?;
            let lower = name.to_ascii_lowercase();
            // `nightdesk-token` is allowed, because the subscriber may be another Nightdesk node
            // that requires it.
            let is_reserved = is_reserved_header(&lower) && lower != "nightdesk-token";
            Invalid::unless(
                !is_reserved,
                "headers",
                format!("{name} is reserved and cannot be set"),
            )?;
            Invalid::unless(!seen.contains(&lower), "headers", format!("{name} is given twice"))?;
            Invalid::unless(
                value.parse::<http::HeaderValue>().is_ok(),
                "headers",
                format!("the value of {name} has a control character"),
            )?;
            seen.push(lower);
        }
        Ok(())
    }

    /// Validates the settings that do not depend on the topic.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.name.check()?;
        self.check_kind()?;
        let length = self.url.to_string().len();
        let max = limits::URL_BYTES;
        Invalid::unless(length <= max, "url", format!("must have at most {max} bytes"))?;
        self.order.check()?;
        self.filter.iter().try_for_each(Filter::check)?;
        Invalid::unless(
            self.headers.len() <= limits::MAX_HEADERS,
            "headers",
            format!("must have at most {}", limits::MAX_HEADERS),
        )?;
        self.check_headers()?;
        super::time::check_rate(self.rate.as_ref())?;
        Invalid::unless(
            self.client_cert.is_some() == self.client_key.is_some(),
            if self.client_cert.is_some() { "client_key" } else { "client_cert" },
            "client_cert and client_key go together",
        )?;
        let are_valid_statuses = |it: &Statuses| {
            !it.is_empty()
                && it.are_codes_within(200..600)
                && it.codes().all(|code| code != LOOP_DETECTED)
        };
        Invalid::unless(
            self.success.iter().all(are_valid_statuses),
            "success",
            "must list statuses from 200 to 599, and not 508, which reports a delivery loop",
        )?;
        let max = limits::MAX_CONCURRENCY;
        let problem = format!("must be 1 to {max}");
        Invalid::unless((1..=max).contains(&self.concurrency), "concurrency", problem)?;
        Invalid::unless(self.timeout.length().as_millis() > 0, "timeout", "must be at least 1ms")?;
        self.retry.check()
    }
}

/// Where a new subscription starts in its topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "Value")]
pub(crate) enum Start {
    #[default]
    Latest,
    Earliest,
    Offset(Offset),
    Time(Timestamp),
}

impl TryFrom<Value> for Start {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let start = match value.as_str() {
            Some("latest") => Some(Start::Latest),
            Some("earliest") => Some(Start::Earliest),
            Some(time) => Timestamp::parse_bound(time, false).map(Start::Time),
            None => value.as_u64().map(|offset| Start::Offset(Offset(offset))),
        };
        start.ok_or(r#"must be "latest", "earliest", an offset, or an RFC 3339 time"#)
    }
}

impl From<Start> for Value {
    fn from(start: Start) -> Value {
        match start {
            Start::Latest => "latest".into(),
            Start::Earliest => "earliest".into(),
            Start::Offset(offset) => offset.0.into(),
            Start::Time(time) => time.to_string().into(),
        }
    }
}
