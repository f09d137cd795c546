//! Applying changes of settings.

use super::subscriptions::Put;
use super::{Catalog, Change, Changed, Expect, Notice, Refusal, Token, Topic};
use crate::model::{Caller, LogIndex, Name, TopicId, TopicSpec};

pub(super) type Outcome = Result<Changed, Refusal>;

impl Catalog {
    pub(super) fn change(
        &mut self,
        at: LogIndex,
        change: Change,
        notices: &mut Vec<Notice>,
    ) -> Outcome {
        let now = self.time;
        match change {
            Change::Found { .. } if self.is_founded() => Err(Refusal::Exists),
            Change::Found { cluster, admin, token } => {
                self.cluster = Some(cluster);
                self.tokens.insert(token, Token { caller: Caller::with_token(at), user: admin });
                self.set_topic(TopicId::ALERTS, TopicSpec::new(Name::own("_alerts")), at);
                Ok(Changed::Created)
            }
            Change::PutTopic { spec, expect } => self.put_topic(at, spec, expect),
            Change::DeleteTopic { name } => {
                let id = self.topic_mut(&name)?.id;
                for removed in
                    id.journals().into_iter().chain([id]).filter_map(|id| self.topics.remove(&id))
                {
                    self.past.remember(at, &removed);
                    self.names.remove(&removed.spec.name);
                    notices.extend(
                        removed.subscriptions.values().map(|it| Notice::Subscription(id, it.id)),
                    );
                }
                notices.push(Notice::TopicRemoved(id));
                Ok(Changed::Removed)
            }
            Change::PutSubscription { topic, spec, start, secret, spare, expect } => {
                let topic = self.topic_mut(&topic)?;
                let (changed, id) = (
                    topic.put_subscription(
                        at,
                        now,
                        Put { spec, start, secret, spare, expect },
                        notices,
                    )?,
                    topic.id,
                );
                self.set_journals(id, at);
                Ok(changed)
            }
            Change::DeleteSubscription { topic, name } => {
                let topic = self.topic_mut(&topic)?;
                let removed = topic.subscriptions.remove(&name).ok_or(Refusal::NoSubscription)?;
                notices.push(Notice::Subscription(topic.id, removed.id));
                Ok(Changed::Removed)
            }
            Change::Steer { topic, name, errand } => {
                let topic = self.topic_mut(&topic)?;
                let (id, subscription) = (topic.id, topic.subscription_mut(&name)?);
                subscription.add_errand(at, errand)?;
                notices.push(Notice::Errand(id, subscription.id));
                Ok(Changed::Replaced)
            }
            Change::RotateSecret { topic, name, secret, overlap, expect } => {
                let topic = self.topic_mut(&topic)?;
                let (id, subscription) = (topic.id, topic.subscription_mut(&name)?);
                expect.check(Some(subscription.revision), Refusal::NoSubscription)?;
                subscription.rotate(at, now, secret, now.plus(overlap.length()));
                notices.push(Notice::Subscription(id, subscription.id));
                Ok(Changed::Replaced)
            }
        }
    }

    fn put_topic(&mut self, at: LogIndex, spec: TopicSpec, expect: Expect) -> Outcome {
        let old = self.topic_named(spec.name.as_str()).map(|it| (it.id, it.revision));
        expect.check(old.map(|(_, revision)| revision), Refusal::NoTopic)?;
        let id = old.map_or(TopicId(at.0), |(id, _)| id);
        self.set_topic(id, spec, at);
        if self.topics.contains_key(&id.journals()[0]) {
            self.set_journals(id, at);
        }
        Ok(if old.is_some() { Changed::Replaced } else { Changed::Created })
    }

    fn set_topic(&mut self, id: TopicId, spec: TopicSpec, at: LogIndex) {
        if let Some(topic) = self.topics.get_mut(&id) {
            self.past.remember(at, topic);
            (topic.spec, topic.revision) = (spec.into(), at);
        } else {
            self.names.insert(spec.name.clone(), id);
            self.topics.insert(id, Topic::new(id, spec, at, self.time));
        }
    }

    /// A topic has them from its first subscription on.
    fn set_journals(&mut self, id: TopicId, at: LogIndex) {
        let Some(spec) = self.topic(id).map(|it| it.spec.clone()) else { return };
        for (journal, kind) in id.journals().into_iter().zip(["attempts", "late-attempts"]) {
            let name = Name::own(&format!("_{kind}.{}", spec.name));
            self.set_topic(
                journal,
                TopicSpec { retention: spec.delivery_retention.clone(), ..TopicSpec::new(name) },
                at,
            );
        }
    }

    fn topic_mut(&mut self, name: &Name) -> Result<&mut Topic, Refusal> {
        self.names
            .get(name)
            .filter(|id| !id.is_journal())
            .and_then(|id| self.topics.get_mut(id))
            .ok_or(Refusal::NoTopic)
    }
}

impl Expect {
    pub(super) fn check(self, found: Option<LogIndex>, missing: Refusal) -> Result<(), Refusal> {
        match (self, found) {
            (Expect::Nothing, Some(_)) => Err(Refusal::Exists),
            (Expect::Revision(_), None) => Err(missing),
            (Expect::Revision(wanted), Some(found)) if wanted != found => Err(Refusal::Raced),
            _ => Ok(()),
        }
    }
}
