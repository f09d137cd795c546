//! The first half of ingest, which turns a request into an event. [`Publisher`] checks the
//! request's head (its size, path, topic and token) and returns an [`IncomingEvent`] to receive the
//! body. Requests over HTTP and from the program that embeds the node both take this path.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::ingest_state::IngestState;
use super::sender::Sender;
use super::{Consistency, IncomingEvent, Rejection, headers};
use crate::budget::Usage;
use crate::catalog::{Catalog, Topic};
use crate::model::{
    Accept, Ack, Caller, DedupeKey, HOPS_HEADER, Invalid, Method, Name, REPLY_TO_HEADER,
    RecordBuilder, ReplyTo, RequestedDelay, Right, TIMER_HEADER, TopicId, TopicSpec, digest,
    has_dot_segment, limits, with_own_headers,
};
use crate::signatures::{self, HandshakeAnswer};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) enum EventSource<'a> {
    /// The program that the node runs in. It needs no token.
    Host,
    Remote {
        address: &'a str,
        is_tls: bool,
        /// The sender is a trusted proxy, so its `X-Forwarded-*` headers are used.
        is_proxy: bool,
        /// The sender's own address, which may be behind trusted proxies.
        client: IpAddr,
        /// The request is for one of the topic's `hosts`, so its path has no `/in/{topic}`.
        is_own_host: bool,
    },
}

/// The handle through which events are published to topics.
#[derive(Clone)]
pub(crate) struct Publisher(pub(super) Arc<IngestState>);

impl Publisher {
    /// Publishes a JSON event from the node itself, such as an alert.
    pub(crate) async fn publish_json(&self, topic: &str, body: &str) -> Result<(), Rejection> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = http::Method::POST;
        head.headers
            .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        let mut incoming = self.admit(topic, "", &head, EventSource::Host).await?;
        incoming.append_body(body.as_bytes()).await?;
        incoming.submit().await.map(drop)
    }

    /// The budgets that apply between an event's arrival and the log.
    pub(crate) fn budgets(&self) -> [Usage; 3] {
        let IngestState {
            small_budget: small,
            large_budget: large,
            max_hops,
            highest_hops: most_hops,
            ..
        } = &*self.0;
        [
            Usage::of("small_events_memory", small, limits::SMALL_IN_FLIGHT_BYTES),
            Usage::of("large_events_memory", large, limits::LARGE_IN_FLIGHT_BYTES),
            Usage {
                name: "max_hops",
                used: most_hops.load(Relaxed) as usize,
                limit: *max_hops as usize,
            },
        ]
    }

    /// Checks a request's head. `path` is the part of the request's path after the topic's name.
    pub(crate) async fn admit(
        &self,
        topic: &str,
        path: &str,
        head: &Parts,
        source: EventSource<'_>,
    ) -> Result<IncomingEvent<'_>, Rejection> {
        let (id, incoming) = self
            .0
            .reader
            .lookup(|catalog| self.check_head(catalog, topic, path, head, source))
            .await?;
        // Each delivery carries its event's id. If this topic has that event, a subscription is
        // delivering the topic to itself.
        for event_id in
            with_own_headers(&head.headers).into_iter().flat_map(|it| it.get_all("nightdesk-id"))
        {
            if let Some(event_id) = event_id.to_str().ok().and_then(|text| text.parse().ok())
                && Box::pin(self.0.events.offset_of(id, event_id)).await?.is_some()
            {
                return Err(Rejection::Loop(event_id));
            }
        }
        Ok(incoming)
    }

    /// Returns the response to send if the request is an unsigned handshake, with which a provider
    /// tests the endpoint. Such a request is not stored.
    pub(crate) async fn answer_handshake(
        &self,
        topic: &str,
        head: &Parts,
        source: EventSource<'_>,
    ) -> Result<Option<HandshakeAnswer>, Rejection> {
        // Skip the topic lookup for ordinary events: only a handshake needs it.
        if Method::from_name(head.method.as_str()).is_some()
            && !head.uri.query().is_some_and(|it| it.contains("validationToken="))
        {
            return Ok(None);
        }
        match Box::pin(self.0.reader.topic(topic, Consistency::Local, |it| Ok(it.spec.clone())))
            .await
        {
            Ok(spec) => {
                check_address(&spec, source)?;
                Ok(signatures::unsigned_handshake(&spec, head)?)
            }
            Err(_) => Ok(None),
        }
    }

    /// The checks of `admit` that need only the catalog. It also starts the event's record.
    fn check_head(
        &self,
        catalog: &Catalog,
        topic: &str,
        path: &str,
        head: &Parts,
        source: EventSource,
    ) -> Result<(TopicId, IncomingEvent<'_>), Rejection> {
        let headers = &head.headers;
        let own_headers = with_own_headers(headers);
        let query = head.uri.query();
        let takes_reads = |it: &Topic| it.spec.respond.as_ref().is_some_and(|it| it.reads);
        let is_read =
            matches!(head.method, http::Method::GET | http::Method::HEAD | http::Method::OPTIONS)
                && matches!(source, EventSource::Remote { .. })
                && catalog.topic_named(topic).is_some_and(takes_reads);
        // A read is checked as a POST is, but is never stored.
        let method =
            if is_read { Some(Method::Post) } else { Method::from_name(head.method.as_str()) };
        let method = method.ok_or(Rejection::Method)?;
        let sizes =
            headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        let authority = head.uri.authority().map_or(0, |it| it.as_str().len());
        if authority + path.len() + query.map_or(0, str::len) + sizes.sum::<usize>()
            >= limits::HEAD_BYTES
            || headers.len() > limits::MAX_HEADERS
        {
            return Err(Rejection::HeadTooLarge);
        }
        if path.len() + query.map_or(0, |it| it.len() + 1) > limits::TARGET_BYTES {
            return Err(Rejection::TargetTooLong);
        }
        if has_dot_segment(path) {
            return Err(Rejection::Malformed("the path has a `.` or `..` segment"));
        }
        let topic = catalog.topic_named(topic).ok_or_else(|| Rejection::NoTopic(topic.into()))?;
        if topic.spec.name.is_built_in() && matches!(source, EventSource::Remote { .. }) {
            return Err(Rejection::BuiltIn);
        }
        check_address(&topic.spec, source)?;
        let presented_token = own_headers
            .and_then(|it| it.get("nightdesk-token"))
            .map(|it| it.as_bytes())
            .or_else(|| headers::bearer(headers.get(AUTHORIZATION)?));
        let principal = presented_token
            .and_then(|token| catalog.principal(catalog.caller(token)?, self.0.reader.now()));
        let caller = match (principal, source, &topic.spec.accept.kind) {
            (_, EventSource::Host, _) => Caller::HOST,
            (.., accept)
                if accept.is_provider() || signatures::has_shared_secret(accept, headers) =>
            {
                Caller::SIGNED
            }
            (.., accept) if accept.has_secrets() => {
                return Err(Rejection::WrongSecret(matches!(accept, Accept::Basic { .. })));
            }
            (principal, _, Accept::Open {}) => principal.map_or(Caller::ANONYMOUS, |it| it.caller),
            (Some(principal), ..) if principal.may(Right::Publish, &topic.spec) => principal.caller,
            (Some(_), ..) => return Err(Rejection::Forbidden),
            (None, ..) => return Err(Rejection::Unauthorized),
        };
        let mut record = RecordBuilder::new(topic.id, caller, method, path, query);
        headers::write_relayed(
            head,
            |token| catalog.caller(token).is_some(),
            topic.spec.accept.kind.secret_header(),
            &mut record,
        );
        if let EventSource::Remote { address, is_tls, is_proxy, .. } = source {
            headers::write_forwarded(
                head,
                address,
                is_tls,
                is_proxy,
                &topic.spec.hosts,
                &mut record,
            );
        }
        if let Some(headers) = own_headers
            && let Some(hops) = self.0.hops(headers)?
        {
            record.header(HOPS_HEADER, hops.to_string().as_bytes());
        }
        let sender = match source {
            EventSource::Host => Sender::Host,
            EventSource::Remote { .. } => principal.map_or(Sender::Anonymous, Sender::User),
        };
        if let Some(target) =
            own_headers.and_then(|it| it.get(REPLY_TO_HEADER)).filter(|_| !is_read)
        {
            let field = "Nightdesk-Reply-To";
            Invalid::unless(
                topic.spec.respond.is_some(),
                field,
                "needs a topic that has `respond`",
            )?;
            sender.grant_reply(
                catalog,
                field,
                &ReplyTo::parse(field, target.as_bytes())?,
                &mut record,
            )?;
        }
        let delay = match own_headers.filter(|_| !is_read) {
            Some(headers) => RequestedDelay::parse(headers, &topic.spec, || self.0.reader.now())?,
            None => None,
        };
        if let Some(name) = delay.as_ref().and_then(|it| it.name.as_ref()) {
            // A name replaces another event, which no stranger may do, even on an open topic.
            match sender {
                Sender::Anonymous => {
                    return Err(Invalid::new("Nightdesk-Timer", "needs a token").into());
                }
                Sender::User(user) if !user.may(Right::Publish, &topic.spec) => {
                    return Err(Rejection::Forbidden);
                }
                _ => record.header(TIMER_HEADER, name.as_bytes()),
            }
        }
        if record.has_oversized_header() {
            return Err(Rejection::HeadTooLarge);
        }
        let key = dedupe_key(topic.id, headers, principal.map(|it| it.user));
        let unproven = caller == Caller::SIGNED && topic.spec.accept.kind.is_provider();
        Ok((
            topic.id,
            IncomingEvent {
                ingest: &self.0,
                spec: topic.spec.clone(),
                record,
                key,
                needs_signature: unproven,
                is_own_host: matches!(source, EventSource::Remote { is_own_host: true, .. }),
                is_read,
                id: None,
                delay,
                permit: None,
                declared_len: None,
                needs_commit: topic.spec.ack == Ack::Received
                    && catalog.quota_of(topic.spec.owner.as_ref()).bytes.is_some(),
            },
        ))
    }
}

fn check_address(topic: &TopicSpec, source: EventSource) -> Result<(), Rejection> {
    match source {
        EventSource::Remote { client, .. } if !topic.accept.allows_address(client) => {
            Err(Rejection::WrongAddress(client))
        }
        _ => Ok(()),
    }
}

/// Hashes the `Idempotency-Key` header with the topic and the sender's identity, so that different
/// senders' keys do not collide. A sender that is not a user is identified by `Authorization`.
fn dedupe_key(topic: TopicId, headers: &HeaderMap, user: Option<&Name>) -> Option<DedupeKey> {
    let key = headers.get(IDEMPOTENCY_KEY).filter(|key| !key.is_empty())?;
    let (kind, caller): (&[u8], &[u8]) = match user {
        Some(user) => (b"user", user.as_str().as_bytes()),
        None => (b"other", headers.get(AUTHORIZATION).map_or(&[], |value| value.as_bytes())),
    };
    Some(DedupeKey(digest(&[&topic.0.to_le_bytes(), kind, caller, key.as_bytes()])))
}
