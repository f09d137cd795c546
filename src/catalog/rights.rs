//! Who may do what. The API asks before it acts, and a change is judged again as it is applied.

use super::{Catalog, Change, Refusal, Subscription, Topic};
use crate::model::{Caller, Principal, Right, UserRole};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Need<'a> {
    /// Any credential.
    Nothing,
    /// One with no scope.
    Account,
    Admin,
    Monitor,
    /// To be this user, or an admin.
    User(&'a str),
    Token(Caller),
    SeeTopic(&'a str),
    Topic(&'a str, Right),
    /// To read its events with their senders' credentials, as its owner and admins may.
    Credentials(&'a str),
    /// To make it, or to manage it if it is there.
    PutTopic(&'a str),
    /// To look at it or remove it, as the topic's owner may too.
    SeeSubscription(&'a str, &'a str),
    OwnSubscription(&'a str, &'a str),
    PutSubscription(&'a str, &'a str),
}

impl Subscription {
    fn is_of(&self, who: &Principal, topic: &Topic) -> bool {
        (who.is_admin() || self.owner.as_ref() == Some(who.user))
            && who.may(Right::Subscribe, &topic.spec)
    }

    pub(crate) fn is_seen_by(&self, who: &Principal, topic: &Topic) -> bool {
        self.is_of(who, topic) || who.may(Right::Manage, &topic.spec)
    }
}

fn unless(may: bool) -> Result<(), Refusal> {
    if may { Ok(()) } else { Err(Refusal::Forbidden) }
}

impl Catalog {
    /// What someone may not see is answered as what is not there.
    pub(crate) fn judge(&self, who: &Principal, need: Need) -> Result<(), Refusal> {
        let seen =
            |name| self.topic_named(name).filter(|it| who.sees(&it.spec)).ok_or(Refusal::NoTopic);
        let subscription = |topic, name| {
            let topic = seen(topic)?;
            topic
                .subscriptions
                .get(name)
                .filter(|it: &&Subscription| it.is_seen_by(who, topic))
                .map(|it| (topic, it))
                .ok_or(Refusal::NoSubscription)
        };
        let is_or_rules =
            |user: &str| who.scope.is_none() && (who.is_admin() || who.user.as_str() == user);
        match need {
            Need::Nothing => Ok(()),
            Need::Account => unless(who.scope.is_none()),
            Need::Admin => unless(who.is_admin() && who.scope.is_none()),
            Need::Monitor => unless(who.is_admin() && who.scope_has(Right::Monitor, None)),
            Need::User(name) => unless(is_or_rules(name)),
            Need::Token(id) => self
                .token(id)
                .filter(|it| id == who.caller || is_or_rules(it.user.as_str()))
                .map(drop)
                .ok_or(Refusal::NoToken),
            Need::SeeTopic(name) => seen(name).map(drop),
            Need::Topic(name, right) => unless(who.may(right, &seen(name)?.spec)),
            Need::Credentials(name) => {
                let topic = &seen(name)?.spec;
                unless(
                    who.may(Right::Subscribe, topic)
                        && (who.is_admin() || topic.owner.as_ref() == Some(who.user)),
                )
            }
            Need::PutTopic(name) => unless(
                self.topic_named(name).map_or(who.scope_has(Right::Manage, Some(name)), |it| {
                    who.may(Right::Manage, &it.spec)
                }),
            ),
            Need::SeeSubscription(topic, name) => subscription(topic, name).map(drop),
            Need::OwnSubscription(topic, name) => {
                subscription(topic, name).and_then(|(topic, it)| unless(it.is_of(who, topic)))
            }
            Need::PutSubscription(topic, name) => {
                let topic = seen(topic)?;
                unless(
                    topic
                        .subscriptions
                        .get(name)
                        .map_or(who.may(Right::Subscribe, &topic.spec), |it| it.is_of(who, topic)),
                )
            }
        }
    }

    pub(crate) fn judge_change(&self, who: &Principal, change: &Change) -> Result<(), Refusal> {
        let need = match change {
            Change::Found { .. } | Change::Regain { .. } => return Err(Refusal::Forbidden),
            Change::PutTopic { spec, .. } => {
                let owner = self
                    .topic_named(spec.name.as_str())
                    .map_or(Some(who.user), |it| it.spec.owner.as_ref());
                if spec.owner.is_some() && spec.owner.as_ref() != owner {
                    Need::Admin
                } else {
                    Need::PutTopic(spec.name.as_str())
                }
            }
            Change::DeleteTopic { name } => Need::Topic(name.as_str(), Right::Manage),
            Change::PutSubscription { topic, spec, .. } => {
                Need::PutSubscription(topic.as_str(), spec.name.as_str())
            }
            Change::DeleteSubscription { topic, name } => {
                Need::SeeSubscription(topic.as_str(), name.as_str())
            }
            Change::Steer { topic, name, .. } | Change::RotateSecret { topic, name, .. } => {
                Need::OwnSubscription(topic.as_str(), name.as_str())
            }
            Change::PutUser { spec, .. } if spec.role == UserRole::Member => {
                Need::User(spec.name.as_str())
            }
            Change::PutUser { .. } | Change::DeleteUser { .. } => Need::Admin,
            Change::MakeToken { token, .. } => Need::User(token.user.as_str()),
            Change::RevokeToken { id } => Need::Token(*id),
        };
        self.judge(who, need)
    }
}
