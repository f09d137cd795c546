//! Authorization: whether a caller has the [`Permission`] that an operation needs.
//!
//! The API checks before it acts. The catalog checks each change again when it applies it, because
//! rights may have changed in the meantime. That second check follows the rules of the cluster's
//! format level (see `format.rs`).

use super::{Catalog, Change, ChangeRefusal, FormatRules, Precondition, Subscription, Topic};
use crate::model::{Caller, Principal, Right, Secret, Timestamp, UserRole};

/// What an operation requires of its caller. A pair of strings names a topic and a subscription.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Permission<'a> {
    /// Any valid credential.
    Authenticated,
    /// A credential that has no scope.
    Unscoped,
    /// An admin's credential that has no scope.
    Admin,
    /// An admin's credential whose scope, if it has one, includes `monitor`.
    Monitor,
    /// A credential with no scope, of this user or of an admin.
    User(&'a str),
    /// This token itself, or the `User` permission for the token's user.
    Token(Caller),
    /// Any right on the topic.
    SeeTopic(&'a str),
    /// The same, or to own a subscription there that was handed over.
    ListSubscriptions(&'a str),
    /// To read the topic's events, or as a customer those that one's own subscriptions take.
    ReadEvents(&'a str),
    /// To store events as they are given, with no signature: as the topic's owner or an admin, with `manage`.
    Import(&'a str),
    /// To publish to the topic, or to manage it.
    CancelDelayed(&'a str),
    /// This right on the topic.
    Topic(&'a str, Right),
    /// To read the topic's events with no header masked. Its owner and admins may, and so may every
    /// reader if the topic sets `share_credentials`.
    RawEvents(&'a str),
    /// To create the topic, or to manage it if it exists.
    PutTopic(&'a str),
    /// To read the subscription, perhaps with its secrets masked.
    SeeSubscription(&'a str, &'a str),
    /// To control the subscription, or to manage its topic.
    RemoveSubscription(&'a str, &'a str),
    /// To control the subscription, as its owner or an admin.
    ControlSubscription(&'a str, &'a str),
    /// To take a pull subscription's events. Its owner may, even with a token that has only `subscribe`.
    Work(&'a str, &'a str),
    /// To create the subscription, or to control it if it exists.
    PutSubscription(&'a str, &'a str),
}

impl Subscription {
    /// Whether `principal` may change this subscription: it is the owner or an admin, and may
    /// subscribe to the topic.
    fn is_controlled_by(&self, rules: FormatRules, principal: &Principal, topic: &Topic) -> bool {
        let is_owner = self.owner.as_ref() == Some(principal.user);
        let controls = match principal.is_admin() {
            true if rules == FormatRules::Format1 || principal.has_full_scope(&topic.spec) => true,
            // An admin's token without `manage` controls only that admin's restricted
            // subscriptions. The others have more privileges than the token.
            true => is_owner && self.restricted,
            false => is_owner,
        };
        controls
            && (principal.may(Right::Subscribe, &topic.spec) || self.is_handed_to(principal, topic))
    }

    /// Whether `principal` may read this subscription, perhaps with its secrets masked. Reading
    /// uses the laxer rule of level 1, under which an admin's token does not need `manage`.
    pub(crate) fn is_visible_to(&self, principal: &Principal, topic: &Topic) -> bool {
        self.is_controlled_by(FormatRules::Format1, principal, topic)
            || principal.may(Right::Manage, &topic.spec)
    }

    /// Whether `principal` may delete the subscription. A customer may not.
    fn is_removable_by(&self, rules: FormatRules, principal: &Principal, topic: &Topic) -> bool {
        self.is_controlled_by(rules, principal, topic)
            && principal.may(Right::Subscribe, &topic.spec)
            || principal.may(Right::Manage, &topic.spec)
    }

    /// What `principal` may do with the subscription besides reading it, by the names that the API uses.
    pub(crate) fn allowed_actions(
        &self,
        principal: &Principal,
        topic: &Topic,
    ) -> Vec<&'static str> {
        let controls = self.is_controlled_by(FormatRules::Format2, principal, topic);
        let hands_over =
            principal.is_admin_or_owner(&topic.spec) && principal.has_full_scope(&topic.spec);
        let actions = [
            ("control", controls),
            ("filter", controls && principal.may(Right::Subscribe, &topic.spec)),
            ("hand-over", controls && hands_over),
            ("delete", self.is_removable_by(FormatRules::Format2, principal, topic)),
        ];
        actions.into_iter().filter_map(|(name, is_allowed)| is_allowed.then_some(name)).collect()
    }

    /// Whether `principal` may read the values of the subscription's headers, its whole URL and its
    /// subscriber's responses.
    pub(crate) fn shows_secrets_to(&self, principal: &Principal, topic: &Topic) -> bool {
        self.is_controlled_by(FormatRules::Format2, principal, topic)
    }

    /// Whether senders' `Authorization` and `Cookie` headers are included in its deliveries.
    pub(crate) fn gets_credentials(&self, topic: &Topic) -> bool {
        let belongs_to_topic_owner = self.owner.is_some() && self.owner == topic.spec.owner;
        topic.spec.share_credentials || !self.guarded || belongs_to_topic_owner && !self.restricted
    }
}

fn require(is_allowed: bool) -> Result<(), ChangeRefusal> {
    if is_allowed { Ok(()) } else { Err(ChangeRefusal::Forbidden) }
}

impl Catalog {
    /// Checks that `principal` has `permission`. Something that it may not see is reported as not
    /// existing, so that the error does not reveal it.
    pub(crate) fn authorize(
        &self,
        principal: &Principal,
        permission: Permission,
    ) -> Result<(), ChangeRefusal> {
        self.authorize_under(FormatRules::Format2, principal, permission)
    }

    /// Checks that `caller` may make `change`, before it is proposed. This uses the rules of this
    /// release, whatever the cluster's format level is.
    pub(crate) fn authorize_change(
        &self,
        caller: Caller,
        change: &Change,
        now: Timestamp,
    ) -> Result<(), ChangeRefusal> {
        self.authorize_change_under(FormatRules::Format2, caller, change, now)
    }

    pub(super) fn authorize_change_under(
        &self,
        rules: FormatRules,
        caller: Caller,
        change: &Change,
        now: Timestamp,
    ) -> Result<(), ChangeRefusal> {
        if caller != Caller::HOST {
            let principal = self.principal(caller, now).ok_or(ChangeRefusal::Unauthorized)?;
            let permission = self.required_permission(rules, &principal, change)?;
            self.authorize_under(rules, &principal, permission)?;
            self.authorize_responder(&principal, change)?;
            if let Change::PutSubscription { topic, spec, owner, .. } = change
                && let Some(topic) = self.topic_named(topic.as_str())
            {
                owner.iter().try_for_each(|it| {
                    self.authorize_hand_over(&principal, topic, &spec.name, it)
                })?;
                let is_customer = !principal.may(Right::Subscribe, &topic.spec);
                if is_customer
                    && topic
                        .subscriptions
                        .get(&spec.name)
                        .is_some_and(|it| !it.lets_customer_set(spec, topic))
                {
                    return Err(ChangeRefusal::FixedForCustomer);
                }
            }
            if rules != FormatRules::Format1 && self.would_expose_secrets(&principal, change) {
                return Err(ChangeRefusal::NameTaken);
            }
            if rules != FormatRules::Format1 && self.would_give_secret_to_member(&principal, change)
            {
                return Err(ChangeRefusal::TopicNameTaken);
            }
        }
        if rules != FormatRules::Format1 && self.accounts.locks_admins_out(change, now) {
            return Err(ChangeRefusal::LastAdmin);
        }
        Ok(())
    }

    /// Whether an admin's unconditional PUT would store secrets where a less privileged caller can
    /// read them.
    ///
    /// A member, or a token without `manage`, could create a subscription in advance, and read the
    /// secrets that an admin's PUT or `apply` later stores under that name. A PATCH is allowed,
    /// because it shows that the admin knows of the existing subscription.
    fn would_expose_secrets(&self, principal: &Principal, change: &Change) -> bool {
        let Change::PutSubscription {
            topic,
            spec,
            spare,
            expect: Precondition::Anything,
            owner: named,
            ..
        } = change
        else {
            return false;
        };
        let Some(topic) = self.topic_named(topic.as_str()) else { return false };
        let Some(old) = topic.subscriptions.get(&spec.name) else { return false };
        // Naming the owner of a subscription that was handed over shows that the admin knows who can read it.
        if old.is_handed_over && named.is_some() && *named == old.owner {
            return false;
        }
        let has_less_privileged_reader = old.owner.as_ref().is_some_and(|owner| {
            old.guarded && owner != principal.user
                || old.restricted && principal.has_full_scope(&topic.spec)
        });
        let brings_secrets = !spare
            || !old.spec.has_same_destination(spec)
            || spec.reads_credentials() && spec.filter != old.spec.filter;
        // A member's subscription that has lost its owner still signs with a secret that the member knows.
        let keeps_members_secret = old.owner.is_none() && old.guarded && *spare;
        principal.is_admin()
            && (has_less_privileged_reader || keeps_members_secret)
            && brings_secrets
    }

    /// Whether an admin's unconditional PUT would store a provider's secret in a member's topic. The
    /// member may have taken the name in advance. Naming the `owner` shows that the admin has chosen one.
    fn would_give_secret_to_member(&self, principal: &Principal, change: &Change) -> bool {
        let Change::PutTopic { spec, expect: Precondition::Anything, .. } = change else {
            return false;
        };
        let Some(old) = self.topic_named(spec.name.as_str()).map(|it| &it.spec) else {
            return false;
        };
        let owner = old.owner.as_ref().and_then(|it| self.users().get(it));
        principal.is_admin()
            && spec.owner.is_none()
            && owner.is_some_and(|it| it.spec.role == UserRole::Member)
            && spec
                .accept
                .kind
                .secrets()
                .iter()
                .any(|it| it.0 != Secret::MASK && !old.accept.kind.secrets().contains(it))
    }

    fn authorize_under(
        &self,
        rules: FormatRules,
        principal: &Principal,
        permission: Permission,
    ) -> Result<(), ChangeRefusal> {
        let visible_topic = |name| {
            self.topic_named(name)
                .filter(|it| principal.may_see(&it.spec))
                .ok_or(ChangeRefusal::NoTopic)
        };
        let topic_with_subscription = |topic, name: &str| {
            let is_customer = |it: &&Topic| {
                it.subscriptions.get(name).is_some_and(|own| own.is_handed_to(principal, it))
            };
            self.topic_named(topic).filter(is_customer).map_or_else(|| visible_topic(topic), Ok)
        };
        let or_as_customer = |name, check: Result<(), ChangeRefusal>| {
            let is_customer = || {
                self.topic_named(name).is_some_and(|it| it.handed_to(principal).next().is_some())
            };
            check.or_else(|refusal| if is_customer() { Ok(()) } else { Err(refusal) })
        };
        let subscription = |topic, name| {
            let topic = topic_with_subscription(topic, name)?;
            topic
                .subscriptions
                .get(name)
                .filter(|it: &&Subscription| it.is_visible_to(principal, topic))
                .map(|it| (topic, it))
                .ok_or(ChangeRefusal::NoSubscription)
        };
        let is_user_or_admin = |user: &str| {
            principal.scope.is_none() && (principal.is_admin() || principal.user.as_str() == user)
        };
        match permission {
            Permission::Authenticated => Ok(()),
            Permission::Unscoped => require(principal.scope.is_none()),
            Permission::Admin => require(principal.is_admin() && principal.scope.is_none()),
            Permission::Monitor => {
                require(principal.is_admin() && principal.scope_allows(Right::Monitor, None))
            }
            Permission::User(name) => require(is_user_or_admin(name)),
            Permission::Token(id) => self
                .token(id)
                .filter(|it| id == principal.caller || is_user_or_admin(it.user.as_str()))
                .map(drop)
                .ok_or(ChangeRefusal::NoToken),
            Permission::SeeTopic(name) => visible_topic(name).map(drop),
            Permission::Topic(name, right) => {
                require(principal.may(right, &visible_topic(name)?.spec))
            }
            Permission::ListSubscriptions(name) => {
                or_as_customer(name, visible_topic(name).map(drop))
            }
            Permission::ReadEvents(name) => or_as_customer(
                name,
                self.authorize_under(rules, principal, Permission::Topic(name, Right::Subscribe)),
            ),
            Permission::Import(name) => {
                let topic = &visible_topic(name)?.spec;
                require(
                    principal.is_admin_or_owner(topic)
                        && principal.has_full_scope(topic)
                        && principal.may(Right::Publish, topic),
                )
            }
            Permission::CancelDelayed(name) => {
                let topic = &visible_topic(name)?.spec;
                require(principal.may(Right::Publish, topic) || principal.may(Right::Manage, topic))
            }
            Permission::RawEvents(name) => {
                let topic = &visible_topic(name)?.spec;
                require(
                    principal.may(Right::Subscribe, topic)
                        && (principal.is_admin_or_owner(topic) || topic.share_credentials),
                )
            }
            Permission::PutTopic(name) => require(
                self.topic_named(name)
                    .map_or(principal.scope_allows(Right::Manage, Some(name)), |it| {
                        principal.may(Right::Manage, &it.spec)
                    }),
            ),
            Permission::SeeSubscription(topic, name) => subscription(topic, name).map(drop),
            Permission::RemoveSubscription(topic, name) => subscription(topic, name)
                .and_then(|(topic, it)| require(it.is_removable_by(rules, principal, topic))),
            Permission::ControlSubscription(topic, name) => subscription(topic, name)
                .and_then(|(topic, it)| require(it.is_controlled_by(rules, principal, topic))),
            Permission::Work(topic, name) => subscription(topic, name).and_then(|(topic, it)| {
                let is_owner = it.owner.as_ref() == Some(principal.user);
                require(it.is_controlled_by(
                    if is_owner { FormatRules::Format1 } else { rules },
                    principal,
                    topic,
                ))
            }),
            Permission::PutSubscription(topic, name) => {
                let topic = topic_with_subscription(topic, name)?;
                require(
                    topic
                        .subscriptions
                        .get(name)
                        .map_or(principal.may(Right::Subscribe, &topic.spec), |it| {
                            it.is_controlled_by(rules, principal, topic)
                        }),
                )
            }
        }
    }

    /// The permission that `change` requires. Only the node itself may make a `Found` or a
    /// `Regain`.
    fn required_permission<'a>(
        &self,
        rules: FormatRules,
        principal: &Principal,
        change: &'a Change,
    ) -> Result<Permission<'a>, ChangeRefusal> {
        Ok(match change {
            Change::Found { .. } | Change::Regain { .. } => return Err(ChangeRefusal::Forbidden),
            Change::PutTopic { spec, .. } => {
                let old = self.topic_named(spec.name.as_str()).map(|it| &it.spec);
                let owner = old.map_or(Some(principal.user), |it| it.owner.as_ref());
                // A grant of `manage` must not give access to the senders' credentials.
                let starts_sharing = old
                    .is_some_and(|old| spec.share_credentials && !principal.gets_credentials(old));
                // Nor may it make the node sign other text, or in another header, with a secret
                // that the caller cannot read.
                let repurposes_secret = rules != FormatRules::Format1
                    && old.is_some_and(|old| {
                        !principal.is_admin_or_owner(old)
                            && spec.accept.kind.repurposes_secret_of(&old.accept.kind)
                    });
                let changes_owner = spec.owner.is_some() && spec.owner.as_ref() != owner;
                let changes_hosts = old.map_or(!spec.hosts.is_empty(), |it| it.hosts != spec.hosts);
                if changes_owner || changes_hosts || starts_sharing || repurposes_secret {
                    Permission::Admin
                } else {
                    Permission::PutTopic(spec.name.as_str())
                }
            }
            Change::DeleteTopic { name, .. }
            | Change::PutSchedule { topic: name, .. }
            | Change::DeleteSchedule { topic: name, .. }
            | Change::ControlSchedule { topic: name, .. }
            | Change::EraseEvent { topic: name, .. } => {
                Permission::Topic(name.as_str(), Right::Manage)
            }
            Change::PutSubscription { topic, spec, .. } => {
                Permission::PutSubscription(topic.as_str(), spec.name.as_str())
            }
            Change::DeleteSubscription { topic, name, .. } => {
                Permission::RemoveSubscription(topic.as_str(), name.as_str())
            }
            Change::ControlSubscription { topic, name, .. }
            | Change::PutInstance { topic, name, .. }
            | Change::RotateSecret { topic, name, .. } => {
                Permission::ControlSubscription(topic.as_str(), name.as_str())
            }
            Change::PutUser { spec, .. }
                if spec.role == UserRole::Member
                    && spec.quota == self.users().get(&spec.name).and_then(|it| it.spec.quota) =>
            {
                Permission::User(spec.name.as_str())
            }
            Change::PutUser { .. } | Change::DeleteUser { .. } => Permission::Admin,
            Change::MakeToken { token, .. } => Permission::User(token.user.as_str()),
            Change::RevokeToken { id } => Permission::Token(*id),
        })
    }
}
