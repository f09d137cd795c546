//! The JSON that an HTTP handler gets for a step, and the JSON that it answers. docs/machines.md describes both.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::outbox::{Publish, StepReply};
use super::{Step, StepResult};
use crate::delivery::outbound::request::NOT_DELIVERED;
use crate::model::{
    Caller, Event, EventId, InstanceUpdate, Invalid, Method, Offset, RecordBuilder, Timestamp,
    parse_delay, without_type_names,
};

#[derive(Serialize)]
struct Request<'a> {
    key: &'a str,
    now: String,
    state: Option<&'a RawValue>,
    label: Option<&'a str>,
    input: Input<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Input<'a> {
    Timer(&'a str),
    Event {
        id: EventId,
        offset: Offset,
        received_at: String,
        method: &'a str,
        path: &'a str,
        query: Option<&'a str>,
        headers: Vec<(&'a str, String)>,
        body_base64: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        json: Option<&'a RawValue>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Answer {
    #[serde(default, deserialize_with = "InstanceUpdate::present")]
    state: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "InstanceUpdate::present")]
    label: Option<Option<String>>,
    timers: Option<BTreeMap<String, Option<String>>>,
    publish: Option<Vec<Message>>,
    reply: Option<Message>,
}

/// An event to publish, or a reply. Each has only some of the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Message {
    topic: Option<String>,
    method: Option<String>,
    path: Option<String>,
    delay: Option<String>,
    reply_to: Option<String>,
    status: Option<u16>,
    headers: Option<Headers>,
    #[serde(default, deserialize_with = "InstanceUpdate::present")]
    json: Option<Box<RawValue>>,
    body: Option<String>,
    body_base64: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "must be an object of strings, or a list of pairs of a name and a value"
)]
enum Headers {
    Named(BTreeMap<String, String>),
    Pairs(Vec<(String, String)>),
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The step as a POST, which is signed and sent as any event is. It has the input's id and offset.
pub(in crate::delivery) fn request(step: &Step) -> Option<Event> {
    let (event, body) = (&step.input, step.input.body());
    let input = step.timer().map(Input::Timer).unwrap_or_else(|| {
        let headers = event.headers().filter(|(name, _)| !NOT_DELIVERED.contains(name));
        Input::Event {
            id: event.id(),
            offset: event.offset(),
            received_at: event.time.to_string(),
            method: event.method(),
            path: event.path(),
            query: event.query(),
            headers: headers
                .map(|(name, value)| (name, value.iter().copied().map(char::from).collect()))
                .collect(),
            body_base64: BASE64_STANDARD.encode(&body),
            json: serde_json::from_slice(without_byte_order_mark(&body)).ok(),
        }
    });
    let request = Request {
        key: &step.key,
        now: step.now.to_string(),
        state: step.instance.as_ref().and_then(|it| serde_json::from_str(&it.state).ok()),
        label: step.instance.as_ref().map(|it| &*it.head.label).filter(|it| !it.is_empty()),
        input,
    };
    let mut record =
        RecordBuilder::new(event.record().topic, Caller::ANONYMOUS, Method::Post, "", None);
    record.header("content-type", b"application/json");
    record.body(&serde_json::to_vec(&request).ok()?);
    Event::new(event.offset(), event.time, record.finish(event.id(), None).into())
}

/// Parses the body of a handler's successful response to a step at `now`.
pub(in crate::delivery) fn parse_answer(
    body: &[u8],
    now: Timestamp,
) -> Result<StepResult, Invalid> {
    let body = without_byte_order_mark(body);
    Invalid::unless(body.trim_ascii_start().starts_with(b"{"), "answer", "must be a JSON object")?;
    let mut json = serde_json::Deserializer::from_slice(body);
    let answer: Answer = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let field = Some(error.path().to_string()).filter(|it| it != "." && it != "?");
        Invalid::new(
            field.unwrap_or("answer".into()),
            without_type_names(&error.inner().to_string()),
        )
    })?;
    json.end().map_err(|error| Invalid::new("answer", error))?;
    let within = |field: String| {
        move |it: Invalid| Invalid::new(format!("{field}.{}", it.field), it.problem)
    };
    let publish = answer
        .publish
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(at, it)| it.into_event(now).map_err(within(format!("publish[{at}]"))));
    Ok(StepResult {
        update: InstanceUpdate::from_fields(answer.state, answer.label, answer.timers, now)?,
        publish: publish.collect::<Result<_, _>>()?,
        reply: answer.reply.map(Message::into_reply).transpose().map_err(within("reply".into()))?,
    })
}

impl Message {
    fn into_event(mut self, now: Timestamp) -> Result<Publish, Invalid> {
        Invalid::unless(self.status.is_none(), "status", "applies only to a reply")?;
        let mut event =
            Publish::to(self.topic.take().ok_or_else(|| Invalid::new("topic", "is required"))?);
        event = self.method.take().into_iter().fold(event, Publish::method);
        event = self.path.take().into_iter().fold(event, Publish::path);
        event = self.reply_to.take().into_iter().fold(event, Publish::reply_to);
        let delay = self.delay.as_ref().map(|it| parse_delay("delay", it, now)).transpose()?;
        self.add_content(event.delay(delay.unwrap_or_default()))
    }

    fn into_reply(self) -> Result<StepReply, Invalid> {
        let of_events = [
            ("topic", &self.topic),
            ("method", &self.method),
            ("path", &self.path),
            ("delay", &self.delay),
            ("reply_to", &self.reply_to),
        ];
        of_events.into_iter().try_for_each(|(field, value)| {
            Invalid::unless(value.is_none(), field, "does not apply to a reply")
        })?;
        Ok(StepReply {
            status: self.status.unwrap_or(200),
            content: self.add_content(Publish::to(""))?,
        })
    }

    fn add_content(self, message: Publish) -> Result<Publish, Invalid> {
        let headers = match self.headers {
            Some(Headers::Named(headers)) => headers.into_iter().collect(),
            Some(Headers::Pairs(headers)) => headers,
            None => Vec::new(),
        };
        let message =
            headers.into_iter().fold(message, |message, (name, value)| message.header(name, value));
        match (self.json, self.body, self.body_base64) {
            (Some(json), None, None) => Ok(message.json(&json)),
            (None, body, None) => Ok(message.body(body.unwrap_or_default())),
            (None, None, Some(text)) => Ok(message.body(
                BASE64_STANDARD.decode(text).map_err(|error| Invalid::new("body_base64", error))?,
            )),
            _ => Err(Invalid::new("body", "only one of json, body and body_base64 may be given")),
        }
    }
}
