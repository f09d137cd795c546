//! The simulation's topic `app`, whose subscriber's answers are published to the topic `replies`. Some of its events are
//! erased. The checker compares the two topics.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::Breaches;
use super::api::{put_subscription, put_topic, read_all};
use super::clients::World;
use crate::model::Caller;
use crate::topics::Consistency;
use crate::{Event, EventId, NewTopic, Offset, Topics};

pub(super) const TOPIC: &str = "app";
const REPLIES: &str = "replies";

#[derive(Clone, Debug, Default)]
pub(super) struct AnswerHistory {
    /// The events that a client has asked to erase, and whether that was confirmed.
    pub(super) erasures: BTreeMap<EventId, bool>,
    /// The body of each event of `app`. `None` if it is erased.
    pub(super) requests: BTreeMap<EventId, Option<Vec<u8>>>,
    /// For each reply, the id of its request, and its body. `None` if the request is a dead letter.
    pub(super) replies: Vec<(EventId, Option<Vec<u8>>)>,
}

/// The subscriber's answer.
pub(super) fn answer(request: &[u8]) -> Vec<u8> {
    [b"answer to ", request].concat()
}

pub(super) async fn create(topics: &Topics, url: String) -> Option<()> {
    _ = topics.create(NewTopic::named(REPLIES)).await;
    put_topic(topics, json!({ "name": TOPIC, "respond": { "subscription": TOPIC } })).await?;
    let spec = json!({ "name": TOPIC, "url": url, "timeout": "1s", "retry": { "waits": ["100ms", "1s"] } });
    put_subscription(topics, TOPIC, spec).await
}

impl World {
    /// Sends a request that asks for a reply, and erases one in four.
    pub(super) async fn ask(&self, topics: &Topics, random: u64) {
        let request =
            http::Request::post("/").header("nightdesk-reply-to", REPLIES).body(random.to_string());
        let Ok(receipt) = topics.publish_request(TOPIC, request.unwrap()).await else { return };
        if random.is_multiple_of(4) {
            self.answers.lock().erasures.insert(receipt.id, false);
            let (admin, offset) =
                (topics.handles.topic_admin(), receipt.offset.unwrap().to_string());
            let erased = admin.erase_event(Caller::HOST, TOPIC.parse().unwrap(), &offset).await;
            self.answers.lock().erasures.insert(receipt.id, erased.is_ok());
        }
    }

    /// Reads both topics. Returns `None` while a request is still to be delivered.
    pub(super) async fn read_answers(self, topics: Topics) -> Option<()> {
        let requests = read_all(&topics, TOPIC).await?;
        let backlog = |topic: &crate::catalog::Topic, it: &crate::catalog::Subscription| {
            (it.backlog(topic.retained()), topic.next)
        };
        let progress = topics
            .handles
            .reader
            .subscription(TOPIC, TOPIC, Consistency::Strong, backlog)
            .await
            .ok()?;
        (progress == (0, Offset(requests.len() as u64))).then_some(())?;
        let replies = read_all(&topics, REPLIES).await?;
        let header = |event: &Event, name| {
            String::from_utf8(event.record().header(name).unwrap().to_vec()).unwrap()
        };
        let mut history = self.answers.lock();
        history.requests = requests
            .iter()
            .map(|it| (it.id(), (!it.is_erased()).then(|| it.body().into())))
            .collect();
        history.replies = Vec::from_iter(replies.iter().map(|it| {
            let is_answered = header(it, "nightdesk-reply-status") != "dead";
            (
                header(it, "nightdesk-reply-to-id").parse().unwrap(),
                is_answered.then(|| it.body().into()),
            )
        }));
        Some(())
    }
}

impl AnswerHistory {
    pub(super) fn check(&self) -> Breaches {
        let (mut breaches, mut replied) = (Breaches::new(), BTreeSet::new());
        let mut note = |kind, id: &EventId| _ = breaches.entry(kind).or_insert(id.to_string());
        for (id, reply) in &self.replies {
            if !replied.insert(id) {
                note("doubled reply", id);
            }
            match (self.requests.get(id), reply) {
                (Some(Some(request)), Some(reply)) if *reply != answer(request) => {
                    note("wrong reply", id)
                }
                (None, _) => note("wrong reply", id),
                _ => {}
            }
        }
        for (id, request) in &self.requests {
            match (request, self.erasures.get(id)) {
                (Some(_), Some(true)) => note("erased event returned", id),
                (Some(_), _) if !replied.contains(id) => note("lost reply", id),
                (None, None) => note("event erased unasked", id),
                _ => {}
            }
        }
        breaches
    }
}
