//! Who may do what. The API asks before it acts, and a change is judged again as it is applied.

use super::{Catalog, Change, ChangeRefusal, FormatRules, Precondition, Subscription, Topic};
use crate::model::{Caller, Principal, Right, Timestamp, UserRole};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Permission<'a> {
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
    /// To read its events with no header masked, as its owner and admins may.
    RawEvents(&'a str),
    /// To make it, or to manage it if it is there.
    PutTopic(&'a str),
    /// To look at it, perhaps with its secrets masked.
    SeeSubscription(&'a str, &'a str),
    /// As whoever manages the topic may too.
    RemoveSubscription(&'a str, &'a str),
    OwnSubscription(&'a str, &'a str),
    PutSubscription(&'a str, &'a str),
}

impl Subscription {
    fn is_of(&self, rules: FormatRules, who: &Principal, topic: &Topic) -> bool {
        let is_owner = self.owner.as_ref() == Some(who.user);
        let controls = match who.is_admin() {
            true if rules == FormatRules::Format1 || who.has_full_scope(&topic.spec) => true,
            // The admin's other subscriptions have more reach than this token.
            true => is_owner && self.restricted,
            false => is_owner,
        };
        controls && who.may(Right::Subscribe, &topic.spec)
    }

    pub(crate) fn is_seen_by(&self, who: &Principal, topic: &Topic) -> bool {
        self.is_of(FormatRules::Format1, who, topic) || who.may(Right::Manage, &topic.spec)
    }

    /// Whether `who` may read its headers' values, its whole URL and its subscriber's responses.
    pub(crate) fn shows_secrets_to(&self, who: &Principal, topic: &Topic) -> bool {
        self.is_of(FormatRules::Format2, who, topic)
    }

    /// Whether senders' `Authorization` and `Cookie` are sent to it.
    pub(crate) fn gets_credentials(&self, topic: &Topic) -> bool {
        let is_of_owner = self.owner.is_some() && self.owner == topic.spec.owner;
        topic.spec.share_credentials || !self.guarded || is_of_owner && !self.restricted
    }
}

fn unless(may: bool) -> Result<(), ChangeRefusal> {
    if may { Ok(()) } else { Err(ChangeRefusal::Forbidden) }
}

impl Catalog {
    /// What someone may not see is answered as what is not there.
    pub(crate) fn judge(&self, who: &Principal, need: Permission) -> Result<(), ChangeRefusal> {
        self.judge_by(FormatRules::Format2, who, need)
    }

    /// By this release's rules, whatever the cluster's format level is.
    pub(crate) fn judge_change(
        &self,
        by: Caller,
        change: &Change,
        now: Timestamp,
    ) -> Result<(), ChangeRefusal> {
        self.judge_change_by(FormatRules::Format2, by, change, now)
    }

    pub(super) fn judge_change_by(
        &self,
        rules: FormatRules,
        by: Caller,
        change: &Change,
        now: Timestamp,
    ) -> Result<(), ChangeRefusal> {
        if by != Caller::HOST {
            let who = self.principal(by, now).ok_or(ChangeRefusal::Unauthorized)?;
            self.judge_by(rules, &who, self.need_of(&who, change)?)?;
            if rules != FormatRules::Format1 && self.would_expose_secrets(&who, change) {
                return Err(ChangeRefusal::NameTaken);
            }
        }
        if rules != FormatRules::Format1 && self.accounts.locks_admins_out(change, now) {
            return Err(ChangeRefusal::LastAdmin);
        }
        Ok(())
    }

    /// A member, or a token without `manage`, could create a subscription in advance, and read the
    /// secrets that an admin's PUT or `apply` later stores under that name. A PATCH is deliberate, so
    /// it is allowed.
    fn would_expose_secrets(&self, who: &Principal, change: &Change) -> bool {
        let Change::PutSubscription { topic, spec, spare, expect: Precondition::Anything, .. } =
            change
        else {
            return false;
        };
        let Some(topic) = self.topic_named(topic.as_str()) else { return false };
        let Some(old) = topic.subscriptions.get(&spec.name) else { return false };
        let has_lesser_reader = old.owner.as_ref().is_some_and(|owner| {
            old.guarded && owner != who.user || old.restricted && who.has_full_scope(&topic.spec)
        });
        let brings_secrets = !spare
            || !old.spec.has_same_destination(spec)
            || spec.reads_credentials() && spec.filter != old.spec.filter;
        who.is_admin() && has_lesser_reader && brings_secrets
    }

    fn judge_by(
        &self,
        rules: FormatRules,
        who: &Principal,
        need: Permission,
    ) -> Result<(), ChangeRefusal> {
        let seen = |name| {
            self.topic_named(name).filter(|it| who.sees(&it.spec)).ok_or(ChangeRefusal::NoTopic)
        };
        let subscription = |topic, name| {
            let topic = seen(topic)?;
            topic
                .subscriptions
                .get(name)
                .filter(|it: &&Subscription| it.is_seen_by(who, topic))
                .map(|it| (topic, it))
                .ok_or(ChangeRefusal::NoSubscription)
        };
        let is_or_rules =
            |user: &str| who.scope.is_none() && (who.is_admin() || who.user.as_str() == user);
        match need {
            Permission::Nothing => Ok(()),
            Permission::Account => unless(who.scope.is_none()),
            Permission::Admin => unless(who.is_admin() && who.scope.is_none()),
            Permission::Monitor => unless(who.is_admin() && who.scope_has(Right::Monitor, None)),
            Permission::User(name) => unless(is_or_rules(name)),
            Permission::Token(id) => self
                .token(id)
                .filter(|it| id == who.caller || is_or_rules(it.user.as_str()))
                .map(drop)
                .ok_or(ChangeRefusal::NoToken),
            Permission::SeeTopic(name) => seen(name).map(drop),
            Permission::Topic(name, right) => unless(who.may(right, &seen(name)?.spec)),
            Permission::RawEvents(name) => {
                let topic = &seen(name)?.spec;
                unless(
                    who.may(Right::Subscribe, topic)
                        && (who.is_admin_or_owner(topic) || topic.share_credentials),
                )
            }
            Permission::PutTopic(name) => unless(
                self.topic_named(name).map_or(who.scope_has(Right::Manage, Some(name)), |it| {
                    who.may(Right::Manage, &it.spec)
                }),
            ),
            Permission::SeeSubscription(topic, name) => subscription(topic, name).map(drop),
            Permission::RemoveSubscription(topic, name) => {
                subscription(topic, name).and_then(|(topic, it)| {
                    unless(it.is_of(rules, who, topic) || who.may(Right::Manage, &topic.spec))
                })
            }
            Permission::OwnSubscription(topic, name) => subscription(topic, name)
                .and_then(|(topic, it)| unless(it.is_of(rules, who, topic))),
            Permission::PutSubscription(topic, name) => {
                let topic = seen(topic)?;
                unless(
                    topic
                        .subscriptions
                        .get(name)
                        .map_or(who.may(Right::Subscribe, &topic.spec), |it| {
                            it.is_of(rules, who, topic)
                        }),
                )
            }
        }
    }

    fn need_of<'a>(
        &self,
        who: &Principal,
        change: &'a Change,
    ) -> Result<Permission<'a>, ChangeRefusal> {
        Ok(match change {
            Change::Found { .. } | Change::Regain { .. } => return Err(ChangeRefusal::Forbidden),
            Change::PutTopic { spec, .. } => {
                let old = self.topic_named(spec.name.as_str()).map(|it| &it.spec);
                let owner = old.map_or(Some(who.user), |it| it.owner.as_ref());
                // A grant of `manage` must not be a way to the senders' credentials.
                let starts_sharing =
                    old.is_some_and(|old| spec.share_credentials && !who.gets_credentials(old));
                if spec.owner.is_some() && spec.owner.as_ref() != owner || starts_sharing {
                    Permission::Admin
                } else {
                    Permission::PutTopic(spec.name.as_str())
                }
            }
            Change::DeleteTopic { name } => Permission::Topic(name.as_str(), Right::Manage),
            Change::PutSubscription { topic, spec, .. } => {
                Permission::PutSubscription(topic.as_str(), spec.name.as_str())
            }
            Change::DeleteSubscription { topic, name } => {
                Permission::RemoveSubscription(topic.as_str(), name.as_str())
            }
            Change::Steer { topic, name, .. } | Change::RotateSecret { topic, name, .. } => {
                Permission::OwnSubscription(topic.as_str(), name.as_str())
            }
            Change::PutUser { spec, .. } if spec.role == UserRole::Member => {
                Permission::User(spec.name.as_str())
            }
            Change::PutUser { .. } | Change::DeleteUser { .. } => Permission::Admin,
            Change::MakeToken { token, .. } => Permission::User(token.user.as_str()),
            Change::RevokeToken { id } => Permission::Token(*id),
        })
    }
}
