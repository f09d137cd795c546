//! Applying changes of settings.

use std::collections::BTreeMap;

use super::{
    Catalog, Change, Changed, Expect, Notice, Progress, Refusal, Subscription, Token, Topic,
};
use crate::model::{
    Caller, LogIndex, Name, Offset, Start, SubscriptionId, SubscriptionSpec, Timestamp, TopicId,
    TopicSpec,
};

/// A client that says "now" may be a little ahead.
const CLOCK_SLACK: std::time::Duration = std::time::Duration::from_secs(60);

type Outcome = Result<Changed, Refusal>;

impl Catalog {
    pub(super) fn change(
        &mut self,
        at: LogIndex,
        change: Change,
        notices: &mut Vec<Notice>,
    ) -> Outcome {
        match change {
            Change::Found { .. } if self.is_founded() => Err(Refusal::Exists),
            Change::Found { cluster, admin, token } => {
                self.cluster = Some(cluster);
                self.tokens.insert(token, Token { caller: Caller::with_token(at), user: admin });
                Ok(Changed::Created)
            }
            Change::PutTopic { spec, expect } => self.put_topic(at, spec, expect),
            Change::DeleteTopic { name } => {
                let id = self.names.remove(&name).ok_or(Refusal::NoTopic)?;
                let removed = self.topics.remove(&id).inspect(|it| self.past.remember(at, it));
                let subscriptions = removed.into_iter().flat_map(|it| it.subscriptions);
                notices.extend(subscriptions.map(|(_, it)| Notice::Subscription(id, it.id)));
                notices.push(Notice::TopicRemoved(id));
                Ok(Changed::Removed)
            }
            Change::PutSubscription { topic, spec, start, expect } => {
                let (name, now) = (spec.name.clone(), self.time);
                let topic = self.topic_mut(&topic)?;
                let revision = topic.subscriptions.get(&name).map(|it| it.revision);
                expect.check(revision, Refusal::NoSubscription)?;
                let (id, changed) = match topic.subscriptions.get_mut(&name) {
                    Some(old) if old.spec.start != spec.start => return Err(Refusal::StartIsFixed),
                    Some(old) => {
                        (old.spec, old.revision) = (spec.into(), at);
                        (old.id, Changed::Replaced)
                    }
                    None => {
                        let start = start_of(topic, &spec, start, now)?;
                        let new = Subscription {
                            id: SubscriptionId(at.0),
                            spec: spec.into(),
                            revision: at,
                            created: now,
                            start,
                            progress: Progress { cursor: start, ..Progress::default() },
                        };
                        (topic.subscriptions.entry(name).or_insert(new).id, Changed::Created)
                    }
                };
                notices.push(Notice::Subscription(topic.id, id));
                Ok(changed)
            }
            Change::DeleteSubscription { topic, name } => {
                let topic = self.topic_mut(&topic)?;
                let removed = topic.subscriptions.remove(&name).ok_or(Refusal::NoSubscription)?;
                notices.push(Notice::Subscription(topic.id, removed.id));
                Ok(Changed::Removed)
            }
        }
    }

    fn put_topic(&mut self, at: LogIndex, spec: TopicSpec, expect: Expect) -> Outcome {
        let old = self.names.get(&spec.name).and_then(|id| self.topics.get_mut(id));
        expect.check(old.as_ref().map(|topic| topic.revision), Refusal::NoTopic)?;
        if let Some(topic) = old {
            self.past.remember(at, topic);
            (topic.spec, topic.revision) = (spec.into(), at);
            return Ok(Changed::Replaced);
        }
        let id = TopicId(at.0);
        self.names.insert(spec.name.clone(), id);
        let topic = Topic {
            id,
            spec: spec.into(),
            revision: at,
            created: self.time,
            first: Offset(0),
            next: Offset(0),
            oldest: self.time,
            bytes_ever: 0,
            bytes_trimmed: 0,
            subscriptions: BTreeMap::new(),
        };
        self.topics.insert(id, topic);
        Ok(Changed::Created)
    }

    fn topic_mut(&mut self, name: &Name) -> Result<&mut Topic, Refusal> {
        self.names.get(name).and_then(|id| self.topics.get_mut(id)).ok_or(Refusal::NoTopic)
    }
}

fn start_of(
    topic: &Topic,
    spec: &SubscriptionSpec,
    at_time: Option<Offset>,
    now: Timestamp,
) -> Result<Offset, Refusal> {
    let wanted = match spec.start {
        Start::Latest => topic.next,
        Start::Earliest => topic.first,
        Start::Offset(offset) => offset,
        Start::Time(time) if time.since(now) > CLOCK_SLACK => return Err(Refusal::StartIsAhead),
        Start::Time(_) => at_time.unwrap_or(topic.first),
    };
    if wanted > topic.next { Err(Refusal::StartIsAhead) } else { Ok(wanted.max(topic.first)) }
}

impl Expect {
    fn check(self, found: Option<LogIndex>, missing: Refusal) -> Result<(), Refusal> {
        match (self, found) {
            (Expect::Nothing, Some(_)) => Err(Refusal::Exists),
            (Expect::Revision(_), None) => Err(missing),
            (Expect::Revision(wanted), Some(found)) if wanted != found => Err(Refusal::Raced),
            _ => Ok(()),
        }
    }
}
