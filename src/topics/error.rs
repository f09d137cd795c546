//! [`Rejection`], the error of the operations on topics, subscriptions, users and tokens. The HTTP
//! server maps each variant to a status, and the public API converts it to an [`Error`].

use crate::catalog::{ChangeRefusal, EventResult};
use crate::consensus::{NoLeader, ProposalError};
use crate::error::{Error, ErrorKind};
use crate::fleet::TipError;
use crate::model::{EventId, Invalid, Offset, TopicSpec, limits};
use crate::storage::StorageError;

/// Why an event, a change or a read failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Malformed(&'static str),
    #[error(
        "this needs a valid token, in `Authorization: Bearer`, or for an event in `Nightdesk-Token`"
    )]
    Unauthorized,
    /// The sender lacks the secret of a topic whose `accept` is `basic` (if true) or `header`.
    #[error("this topic needs its secret, as its `accept` setting says")]
    WrongSecret(bool),
    #[error("this topic takes nothing from the address {0}; see its accept.from")]
    WrongAddress(std::net::IpAddr),
    #[error("Nightdesk-Reply-To needs a token that may publish to the topic {0:?}")]
    ReplyForbidden(String),
    #[error("the user and the password or signature do not match")]
    BadLogin,
    #[error("this user or token may not do that")]
    Forbidden,
    #[error("there is no such user")]
    NoUser,
    #[error("there is no such token")]
    NoToken,
    #[error("{0}")]
    Conflict(&'static str),
    /// A rate limit was exceeded. Holds a description, and how long to wait.
    #[error("{0}; try again in {secs} s", secs = .1.as_secs() + 1)]
    TooOften(&'static str, std::time::Duration),
    /// The provider's signature is missing or not valid.
    #[error(transparent)]
    Forged(#[from] crate::signatures::SignatureError),
    #[error("a built-in topic can be read, changed and subscribed to, but not sent to or removed")]
    BuiltIn,
    #[error(
        "the subscription has too many replays or cancellations waiting; try again when they are done"
    )]
    Busy,
    #[error("there is no topic {0:?}")]
    NoTopic(String),
    #[error("the topic has no subscription {0:?}")]
    NoSubscription(String),
    #[error("the topic has no event {0:?}")]
    NoEvent(String),
    #[error("the machine has no instance {0:?}")]
    NoInstance(String),
    #[error("the topic has no schedule {0:?}")]
    NoSchedule(String),
    #[error("no delayed event {0:?} is waiting; it may have joined the topic already")]
    NotWaiting(String),
    #[error("event {0} has been erased")]
    Erased(Offset),
    #[error("the owner's quota of {0} is used up")]
    Quota(String),
    #[error(
        "the topics of this topic's owner hold as many bytes as their quota allows; nothing was stored"
    )]
    OverQuota,
    #[error(
        "whoever was handed a subscription may not change its filter or start, or ask for a provider's signature"
    )]
    FixedForCustomer,
    #[error(
        "the settings have changed since they were read, so If-Match does not hold; nothing was changed"
    )]
    Outdated,
    #[error("an event is a POST, PUT, PATCH or DELETE")]
    Method,
    #[error("the name {0:?} is taken")]
    Exists(String),
    /// A concurrent change replaced the settings that this change was based on.
    #[error(
        "another request changed the settings at the same time; nothing was changed, so try again"
    )]
    Raced,
    #[error("the body is larger than the topic's max_body, {0} bytes")]
    TooLarge(u64),
    #[error("the path, query and headers are larger than {} bytes", limits::HEAD_BYTES)]
    HeadTooLarge,
    #[error("the path and query are larger than {} bytes", limits::TARGET_BYTES)]
    TargetTooLong,
    #[error(
        "more than {0} deliveries have led to this event, so subscriptions seem to form a loop"
    )]
    TooManyHops(u32),
    #[error(
        "{0} needs format 2, which the cluster moves to once all of its nodes run this release; upgrade or remove the others"
    )]
    OldFormat(&'static str),
    #[error("this Idempotency-Key was used with another method, path, query or body")]
    KeyReused,
    #[error("event {0} is already in this topic, so a subscription's URL leads back here")]
    Loop(EventId),
    /// A worker's call has no answer, for this reason.
    #[error("{0}; try again")]
    NoWorkers(&'static str),
    /// A memory budget or a queue is full.
    #[error("the node is overloaded; nothing was stored, so try again")]
    Overloaded,
    #[error("the disk is full; nothing was stored, so try again later")]
    Full,
    #[error(
        "the node is stopping, or has no leader that a majority follows; nothing was stored, so try again"
    )]
    Unavailable,
    #[error(
        "it is not known whether this was stored; it is safe to send again under the same Idempotency-Key"
    )]
    /// The entry was proposed, but its result did not arrive. It may still be committed.
    Unknown,
    /// A read at the fleet tip (the log position that all nodes read at) failed.
    #[error("{0}; try again, or read with consistency=strong")]
    Fleet(#[from] TipError),
    #[error(
        "the event is stored, but may not be readable on every node: {0}. It is safe to send again under the same Idempotency-Key"
    )]
    /// An event for a topic with `ack: fleet` is committed, but the tip was not seen to reach it.
    NotReadable(TipError),
    #[error(transparent)]
    Storage(StorageError),
}

impl From<ProposalError> for Rejection {
    fn from(error: ProposalError) -> Self {
        match error {
            ProposalError::NotTaken => Rejection::Unavailable,
            ProposalError::Full => Rejection::Full,
            ProposalError::Unknown => Rejection::Unknown,
        }
    }
}

impl From<NoLeader> for Rejection {
    fn from(_: NoLeader) -> Self {
        Rejection::Unavailable
    }
}

impl From<StorageError> for Rejection {
    fn from(error: StorageError) -> Self {
        if matches!(error, StorageError::Stopped) {
            Rejection::Unavailable
        } else {
            Rejection::Storage(error)
        }
    }
}

impl Rejection {
    /// Whether a node that lags may give this error where the leader would not.
    pub(super) fn may_be_outdated(&self) -> bool {
        use Rejection::*;
        matches!(
            self,
            NoTopic(_)
                | NoSubscription(_)
                | NoUser
                | NoToken
                | Unauthorized
                | Forbidden
                | WrongSecret(_)
                | ReplyForbidden(_)
        )
    }

    /// Converts the result of an event that was not stored.
    pub(super) fn from_event_result(result: EventResult, topic: &TopicSpec) -> Self {
        match result {
            EventResult::KeyReused => Rejection::KeyReused,
            EventResult::NoTopic => Rejection::NoTopic(topic.name.to_string()),
            EventResult::Unauthorized => Rejection::Unauthorized,
            EventResult::OverQuota => Rejection::OverQuota,
            EventResult::TooLarge => Rejection::TooLarge(topic.max_body),
            // The event was prepared from what is now out of date, so sending it again will do.
            _ => Rejection::Unavailable,
        }
    }

    /// Converts the catalog's refusal. `topic` and `name` are for the message: `name` is the topic,
    /// subscription or user that was to be changed or read.
    pub(super) fn from_refusal(refusal: ChangeRefusal, topic: &str, name: &str) -> Self {
        match refusal {
            ChangeRefusal::Exists => Rejection::Exists(name.into()),
            ChangeRefusal::NoTopic => Rejection::NoTopic(topic.into()),
            ChangeRefusal::NoSubscription => Rejection::NoSubscription(name.into()),
            ChangeRefusal::NoUser => Rejection::NoUser,
            ChangeRefusal::NoSchedule => Rejection::NoSchedule(name.into()),
            ChangeRefusal::ScheduleQuota(quota) => {
                Rejection::Quota(format!("{quota} subscriptions, which also limits schedules,"))
            }
            ChangeRefusal::TooManySchedules => Rejection::Conflict(
                "the cluster's schedules have used up their memory; remove some",
            ),
            ChangeRefusal::NoToken => Rejection::NoToken,
            ChangeRefusal::Raced => Rejection::Raced,
            ChangeRefusal::Busy => Rejection::Busy,
            ChangeRefusal::Unauthorized => Rejection::Unauthorized,
            ChangeRefusal::Forbidden => Rejection::Forbidden,
            ChangeRefusal::LastAdmin => Rejection::Conflict(
                "that would leave no admin who can log in; first give one a password, a key or another token that does not expire",
            ),
            ChangeRefusal::NameTaken => Rejection::Conflict(
                "a subscription of that name belongs to another user or to a token without `manage`, which could read the new url, headers, filter or secret; remove it first, or change it by PATCH",
            ),
            ChangeRefusal::TopicNameTaken => Rejection::Conflict(
                "a topic of that name belongs to a member user, who could use the new secret; give an owner, or change it by PATCH",
            ),
            ChangeRefusal::NoOwner => Invalid::new("owner", "there is no such user").into(),
            ChangeRefusal::TopicQuota(quota) => Rejection::Quota(format!("{quota} topics")),
            ChangeRefusal::SubscriptionQuota(quota) => {
                Rejection::Quota(format!("{quota} subscriptions"))
            }
            ChangeRefusal::FixedForCustomer => Rejection::FixedForCustomer,
            ChangeRefusal::HostTaken => {
                Rejection::Conflict("hosts: another topic has one of these")
            }
            ChangeRefusal::NamedByRespond => Rejection::Conflict(
                "the topic's `respond` names this subscription, so only whoever set `respond` may create it",
            ),
            ChangeRefusal::TooManyTokens => {
                Rejection::Conflict("the user has the maximum number of tokens; revoke some")
            }
            ChangeRefusal::NeedsPlainBody => Invalid::new(
                "encrypt_to",
                "a machine, or a subscription's order, filter or sign, needs the plain body",
            )
            .into(),
            ChangeRefusal::KindIsFixed => {
                Invalid::new("kind", "cannot change once the subscription is made").into()
            }
            ChangeRefusal::OrderIsFixed => Invalid::new(
                "order",
                "cannot change, because its keys name the machine's instances",
            )
            .into(),
            ChangeRefusal::StartIsFixed => {
                Invalid::new("start", "cannot change once the subscription is made").into()
            }
            ChangeRefusal::StartIsAhead => {
                Invalid::new("start", "is past the end of the topic").into()
            }
        }
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        use Rejection::*;
        let kind = match rejection {
            Invalid(_) | Malformed(_) | Unauthorized | Forged(_) | BuiltIn | BadLogin
            | Forbidden | Method | TooLarge(_) | HeadTooLarge | TargetTooLong | Loop(_)
            | TooManyHops(_) | FixedForCustomer | WrongSecret(_) | WrongAddress(_)
            | ReplyForbidden(_) => ErrorKind::Invalid,
            NoTopic(_) | NoSubscription(_) | NoEvent(_) | NoSchedule(_) | NoInstance(_)
            | NotWaiting(_) | Erased(_) | NoUser | NoToken => ErrorKind::NotFound,
            Exists(_) | KeyReused | Conflict(_) | OldFormat(_) | Quota(_) | Outdated => {
                ErrorKind::Conflict
            }
            Raced | Busy | NoWorkers(_) | TooOften(..) | Overloaded | Full | OverQuota
            | Unavailable | Fleet(_) => ErrorKind::Unavailable,
            Unknown | NotReadable(_) => ErrorKind::OutcomeUnknown,
            Storage(_) => ErrorKind::Storage,
        };
        Error::new(kind, rejection)
    }
}
