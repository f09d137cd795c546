//! One event's way in, the same from HTTP and from a host program: the checks on its head, and its id.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;

use super::ingest_state::IngestState;
use super::{Consistency, IncomingEvent, Rejection, headers};
use crate::budget::Usage;
use crate::catalog::Catalog;
use crate::model::{
    Accept, Caller, DedupeKey, HOPS_HEADER, Method, Name, RecordBuilder, Right, TopicId, digest,
    limits,
};
use crate::signatures::{self, HandshakeAnswer};

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) enum EventSource<'a> {
    /// The program that the node runs in. It needs no token.
    Host,
    Remote {
        address: &'a str,
        is_tls: bool,
        /// Its `X-Forwarded-*` headers are believed.
        is_proxy: bool,
    },
}

/// Takes events into topics.
#[derive(Clone)]
pub(crate) struct Publisher(pub(super) Arc<IngestState>);

impl Publisher {
    /// As the node itself.
    pub(crate) async fn publish_json(&self, topic: &str, body: &str) -> Result<(), Rejection> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = http::Method::POST;
        head.headers
            .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        let mut intake = self.admit(topic, "", &head, EventSource::Host).await?;
        intake.add(body.as_bytes()).await?;
        intake.submit().await.map(drop)
    }

    /// The budgets that apply between an event's arrival and the log.
    pub(crate) fn budgets(&self) -> [Usage; 3] {
        let IngestState { small, large, max_hops, most_hops, .. } = &*self.0;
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

    /// `rest` is what follows the topic's name in the path.
    pub(crate) async fn admit(
        &self,
        topic: &str,
        rest: &str,
        head: &Parts,
        peer: EventSource<'_>,
    ) -> Result<IncomingEvent<'_>, Rejection> {
        let (id, intake) =
            self.0.reader.look(|catalog| self.check(catalog, topic, rest, head, peer)).await?;
        for named in head.headers.get_all("nightdesk-id") {
            if let Some(named) = named.to_str().ok().and_then(|text| text.parse().ok())
                && self.0.events.offset_of(id, named).await?.is_some()
            {
                return Err(Rejection::Loop(named));
            }
        }
        Ok(intake)
    }

    /// The answer, if this is the head of a handshake that needs no signature.
    pub(crate) async fn greet(
        &self,
        topic: &str,
        head: &Parts,
    ) -> Result<Option<HandshakeAnswer>, Rejection> {
        // Nearly every event is spared the look.
        if Method::from_name(head.method.as_str()).is_some()
            && !head.uri.query().is_some_and(|it| it.contains("validationToken="))
        {
            return Ok(None);
        }
        match self.0.reader.topic(topic, Consistency::Local, |it| Ok(it.spec.clone())).await {
            Ok(spec) => Ok(signatures::unsigned_handshake(&spec, head)?),
            Err(_) => Ok(None),
        }
    }

    fn check(
        &self,
        catalog: &Catalog,
        topic: &str,
        rest: &str,
        head: &Parts,
        peer: EventSource,
    ) -> Result<(TopicId, IncomingEvent<'_>), Rejection> {
        let (headers, query) = (&head.headers, head.uri.query());
        let method = Method::from_name(head.method.as_str()).ok_or(Rejection::Method)?;
        let sizes =
            headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        let authority = head.uri.authority().map_or(0, |it| it.as_str().len());
        if authority + rest.len() + query.map_or(0, str::len) + sizes.sum::<usize>()
            >= limits::HEAD_BYTES
            || headers.len() > limits::MAX_HEADERS
        {
            return Err(Rejection::HeadTooLarge);
        }
        if rest.len() + query.map_or(0, |it| it.len() + 1) > limits::TARGET_BYTES {
            return Err(Rejection::TargetTooLong);
        }
        if headers::has_dot_segment(rest) {
            return Err(Rejection::Malformed("the path has a `.` or `..` segment"));
        }
        let topic = catalog.topic_named(topic).ok_or_else(|| Rejection::NoTopic(topic.into()))?;
        if topic.spec.name.is_built_in() && matches!(peer, EventSource::Remote { .. }) {
            return Err(Rejection::BuiltIn);
        }
        let shown = headers
            .get("nightdesk-token")
            .map(|it| it.as_bytes())
            .or_else(|| headers::bearer(headers.get(AUTHORIZATION)?));
        let who =
            shown.and_then(|token| catalog.principal(catalog.caller(token)?, self.0.reader.now()));
        let caller = match (who, peer, &topic.spec.accept) {
            (_, EventSource::Host, _) => Caller::HOST,
            (.., accept) if accept.is_provider() => Caller::SIGNED,
            (who, _, Accept::Open {}) => who.map_or(Caller::ANONYMOUS, |it| it.caller),
            (Some(who), ..) if who.may(Right::Publish, &topic.spec) => who.caller,
            (Some(_), ..) => return Err(Rejection::Forbidden),
            (None, ..) => return Err(Rejection::Unauthorized),
        };
        let mut record = RecordBuilder::new(topic.id, caller, method, rest, query);
        headers::write_relayed(head, |token| catalog.caller(token).is_some(), &mut record);
        if let EventSource::Remote { address, is_tls, is_proxy } = peer {
            headers::write_forwarded(head, address, is_tls, is_proxy, &mut record);
        }
        if let Some(hops) = self.0.hops(headers)? {
            record.header(HOPS_HEADER, hops.to_string().as_bytes());
        }
        if record.has_oversized_header() {
            return Err(Rejection::HeadTooLarge);
        }
        let (key, unproven) =
            (dedupe_key(topic.id, headers, who.map(|it| it.user)), caller == Caller::SIGNED);
        Ok((
            topic.id,
            IncomingEvent {
                ingest: &self.0,
                spec: topic.spec.clone(),
                record,
                key,
                unproven,
                room: None,
                expected: None,
            },
        ))
    }
}

fn dedupe_key(topic: TopicId, headers: &HeaderMap, user: Option<&Name>) -> Option<DedupeKey> {
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty())?;
    let (kind, caller): (&[u8], &[u8]) = match user {
        Some(user) => (b"user", user.as_str().as_bytes()),
        None => (b"other", headers.get(AUTHORIZATION).map_or(&[], |value| value.as_bytes())),
    };
    Some(DedupeKey(digest(&[&topic.0.to_le_bytes(), kind, caller, key.as_bytes()])))
}
