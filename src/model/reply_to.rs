//! Where an event's answer is to be published, as the sender has asked with `Nightdesk-Reply-To`.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::uri::PathAndQuery;

use super::{
    Answer, Caller, Dedupe, DedupeKey, Event, EventId, HOPS_HEADER, Invalid, Method, Name,
    RecordBuilder, TopicId, check_event_target, digest,
};

/// The header of the request and of the stored event. It is not delivered.
pub(crate) const REPLY_TO_HEADER: &str = "nightdesk-reply-to";
/// The stored header with the id of the topic and of the token that were checked at ingest. It is not delivered.
pub(crate) const REPLY_GRANT_HEADER: &str = "nightdesk-reply-grant";

#[derive(Clone, Debug)]
pub(crate) struct ReplyTo {
    pub(crate) topic: Name,
    path: String,
    query: Option<String>,
}

/// The right to publish one event's answer.
#[derive(Clone, Debug)]
pub(crate) struct ReplyGrant {
    target: ReplyTo,
    /// Unlike its name, a topic's id cannot pass to another topic while the event waits.
    pub(crate) topic: TopicId,
    /// Who publishes the reply. The catalog checks this caller's rights when it stores the reply.
    caller: Caller,
    hops: u32,
}

impl ReplyTo {
    /// Parses `topic/path?query`. `field` names the header or the field in an error.
    pub(crate) fn parse(field: &str, text: &[u8]) -> Result<Self, Invalid> {
        let malformed = || {
            Invalid::new(
                field,
                "must be a topic and perhaps a path, such as shop/orders/42/charged",
            )
        };
        let text =
            str::from_utf8(text).ok().filter(|it| !it.contains('#')).ok_or_else(malformed)?;
        let target = PathAndQuery::try_from(format!("/{text}")).map_err(|_| malformed())?;
        let path = &target.path()[1..];
        let (topic, path) = path.split_at(path.find('/').unwrap_or(path.len()));
        check_event_target(field, path, target.query())?;
        Ok(ReplyTo {
            topic: topic.parse().map_err(|_| malformed())?,
            path: path.into(),
            query: target.query().map(String::from),
        })
    }

    /// Stores the target in an event's record, with the topic and the caller that have been checked.
    pub(crate) fn write(&self, topic: TopicId, caller: Caller, record: &mut RecordBuilder) {
        let query = self.query.as_ref().map_or(String::new(), |it| format!("?{it}"));
        record.header(REPLY_TO_HEADER, format!("{}{}{query}", self.topic, self.path).as_bytes());
        record.header(REPLY_GRANT_HEADER, format!("{topic} {}", caller.0).as_bytes());
    }
}

impl ReplyGrant {
    /// `None` if the event asks for no reply.
    pub(crate) fn of(event: &Event) -> Option<Self> {
        let record = event.record();
        let (topic, caller) =
            str::from_utf8(record.header(REPLY_GRANT_HEADER)?).ok()?.split_once(' ')?;
        Some(ReplyGrant {
            target: ReplyTo::parse(REPLY_TO_HEADER, record.header(REPLY_TO_HEADER)?).ok()?,
            topic: TopicId(topic.parse().ok()?),
            caller: Caller(caller.parse().ok()?),
            hops: event.hops().saturating_add(1),
        })
    }

    /// Encodes `answer`, which is that to the event `to`, as a new event with the id `id`.
    pub(crate) fn reply(&self, to: EventId, answer: &Answer, id: EventId) -> Vec<u8> {
        let ReplyTo { path, query, .. } = &self.target;
        let mut record =
            RecordBuilder::new(self.topic, self.caller, Method::Post, path, query.as_deref());
        for name in [CONTENT_TYPE, CONTENT_ENCODING] {
            answer
                .headers
                .get_all(&name)
                .iter()
                .for_each(|it| record.header(name.as_str(), it.as_bytes()));
        }
        let status = match answer.summary.status.filter(|_| !answer.summary.is_dead) {
            Some(_) if answer.summary.problem.is_some() => "502".into(),
            Some(status) => status.to_string(),
            None => "dead".into(),
        };
        record.header("nightdesk-reply-to-id", to.to_string().as_bytes());
        record.header("nightdesk-reply-status", status.as_bytes());
        record.header(HOPS_HEADER, self.hops.to_string().as_bytes());
        record.body(&answer.body);
        // Otherwise whoever may replay the event could publish any number of replies with the sender's token.
        let key = DedupeKey(digest(&[
            &self.topic.0.to_le_bytes(),
            b"reply",
            &to.0,
            &[answer.summary.is_dead.into()],
        ]));
        record.finish(id, Some(Dedupe { key, fingerprint: [0; 16] }))
    }
}
