//! What a step sends out: the events that it publishes, and its reply to a waiting caller.

use std::time::Duration;

use serde::Serialize;

use crate::catalog::{Catalog, Lookup};
use crate::model::{
    Caller, EventId, Invalid, Method, Record, RecordBuilder, ReplyTo, SubscriptionId, Timestamp,
    check_event_headers, check_event_target, due_after,
};

/// The one consumer of a [`DurableMachine`](crate::DurableMachine)'s states. Nothing that it is given takes effect until
/// the step is committed, and then all of it does.
#[cfg_attr(feature = "mocks", mockall::automock, allow(missing_docs))]
pub trait Outbox: Send {
    /// Publishes an event. A step may publish up to 100.
    fn publish(&mut self, event: Publish);

    /// Sets the answer for the input's caller, if the topic's `respond` names this machine. The default is 204.
    fn reply(&mut self, status: u16, json: serde_json::Value);
}

/// An event that a step publishes. By default it is an empty POST with no path. If it is not valid, the step fails.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Publish {
    topic: String,
    method: String,
    path: String,
    headers: Vec<(String, String)>,
    /// The error says why a value is no JSON.
    body: Result<Vec<u8>, String>,
    delay: Duration,
    reply_to: Option<String>,
}

impl Publish {
    /// An event for this topic.
    pub fn to(topic: impl Into<String>) -> Self {
        let (path, headers, delay, reply_to) = Default::default();
        Publish {
            topic: topic.into(),
            method: "POST".into(),
            path,
            headers,
            body: Ok(Vec::new()),
            delay,
            reply_to,
        }
    }

    /// Sets the method: `POST`, `PUT`, `PATCH` or `DELETE`.
    pub fn method(self, method: impl Into<String>) -> Self {
        Publish { method: method.into(), ..self }
    }

    /// Sets the path, with any query.
    pub fn path(self, path: impl Into<String>) -> Self {
        Publish { path: path.into(), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Publish { body: Ok(body.into()), ..self }
    }

    /// Sets the body to `value` as JSON, and adds a `Content-Type` unless there is one.
    pub fn json(mut self, value: &impl Serialize) -> Self {
        self.body = serde_json::to_vec(value).map_err(|error| error.to_string());
        let has_type =
            self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        if has_type { self } else { self.header("content-type", "application/json") }
    }

    /// Makes the event join its topic this long after the step.
    pub fn delay(self, delay: Duration) -> Self {
        Publish { delay, ..self }
    }

    /// Has the subscriber's answer published to a topic and a path, such as `shop/orders/42/charged`. The event's own topic
    /// must have `respond`.
    pub fn reply_to(self, target: impl Into<String>) -> Self {
        Publish { reply_to: Some(target.into()), ..self }
    }

    /// Checks the event, and encodes it as `machine` publishes it. `id` has the time of the step.
    pub(super) fn encode(
        &self,
        catalog: &Catalog,
        machine: SubscriptionId,
        id: EventId,
    ) -> Result<Vec<u8>, Invalid> {
        // A missing topic gets the same error, so that the error reveals no topic's name.
        let allowed = |field, name: &str, is_reply| {
            let topic = catalog
                .topic_named(name)
                .filter(|it| catalog.machine_may_publish(machine, it, is_reply));
            topic.ok_or_else(|| {
                Invalid::new(
                    field,
                    format!("there is no topic {name:.130?} that this machine may publish to"),
                )
            })
        };
        let (topic, caller) = (allowed("topic", &self.topic, false)?, Caller::of_machine(machine));
        let method = Method::from_name(&self.method)
            .ok_or_else(|| Invalid::new("method", "must be POST, PUT, PATCH or DELETE"))?;
        let (path, query) = self
            .path
            .split_once('?')
            .map_or((&*self.path, None), |(path, query)| (path, Some(query)));
        check_event_target("path", path, query)?;
        check_event_headers("headers", self.headers.iter().map(|(name, value)| (name, value)))?;
        let (body, max) = (
            self.body.as_ref().map_err(|problem| Invalid::new("json", problem))?,
            topic.spec.max_body,
        );
        Invalid::unless(
            body.len() as u64 <= max,
            "body",
            format_args!("is larger than the topic's max_body, {max} bytes"),
        )?;

        let mut record = RecordBuilder::new(topic.id, caller, method, path, query);
        self.headers
            .iter()
            .for_each(|(name, value)| record.header(&name.to_ascii_lowercase(), value.as_bytes()));
        if let Some(target) = &self.reply_to {
            Invalid::unless(
                topic.spec.respond.is_some(),
                "reply_to",
                "needs a topic that has `respond`",
            )?;
            let target = ReplyTo::parse("reply_to", target.as_bytes())?;
            target.write(allowed("reply_to", target.topic.as_str(), true)?.id, caller, &mut record);
        }
        record.body(body);
        Invalid::unless(
            catalog.topic_has_room(topic.id, record.len() as u64),
            "topic",
            "its owner's quota of bytes is used up",
        )?;
        if self.delay.is_zero() {
            return Ok(record.finish(id, None));
        }
        let due: Timestamp = due_after("delay", self.delay, &topic.spec, id.created_at())?;
        let record = record.finish(EventId::delayed(due, id), None);
        let event = Record::parse(&record)
            .ok_or_else(|| Invalid::new("body", "cannot be stored as it is"))?;
        Ok(Lookup::setting(None, &event, None))
    }
}

/// One line, such as `POST charges/charge {"cents":1200}`, so that a trace reads well.
impl std::fmt::Debug for Publish {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}{}", self.method, self.topic, self.path)?;
        self.body
            .iter()
            .filter(|it| !it.is_empty())
            .try_for_each(|it| write!(f, " {}", String::from_utf8_lossy(it)))?;
        if !self.delay.is_zero() {
            write!(f, ", after {:?}", self.delay)?;
        }
        self.reply_to.iter().try_for_each(|it| write!(f, ", reply to {it}"))
    }
}

/// The answer for an input's caller.
pub(in crate::delivery) struct StepReply {
    pub(in crate::delivery) status: u16,
    /// Its headers and its body.
    pub(super) content: Publish,
}

impl StepReply {
    pub(in crate::delivery) fn into_parts(
        self,
    ) -> Result<(http::HeaderMap, bytes::Bytes), Invalid> {
        let Publish { headers, body, .. } = self.content;
        Invalid::unless((200..600).contains(&self.status), "reply.status", "must be 200 to 599")?;
        check_event_headers("reply.headers", headers.iter().map(|(name, value)| (name, value)))?;
        let (body, max) = (
            body.map_err(|problem| Invalid::new("reply.json", problem))?,
            crate::model::limits::ANSWER_BYTES,
        );
        Invalid::unless(
            body.len() <= max,
            "reply.body",
            format_args!("is larger than {max} bytes"),
        )?;
        let headers = headers
            .iter()
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        Ok((headers.collect(), body.into()))
    }
}
