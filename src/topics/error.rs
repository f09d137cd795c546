//! Why the topics subsystem turns a call down. The HTTP server maps each reason to a status.

use crate::catalog::ChangeRefusal;
use crate::consensus::{NoLeader, ProposalError};
use crate::error::{Error, ErrorKind};
use crate::fleet::TipError;
use crate::model::{EventId, Invalid, limits};
use crate::storage::StorageError;

/// Why an event, a change or a read was turned down.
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
    #[error("{0}; try again in {secs} s", secs = .1.as_secs() + 1)]
    TooOften(&'static str, std::time::Duration),
    #[error(transparent)]
    Forged(#[from] crate::signatures::SignatureError),
    #[error("a built-in topic can be read, changed and subscribed to, but not sent to or removed")]
    BuiltIn,
    #[error("the subscription has too many replays waiting; try again when it has worked them off")]
    Busy,
    #[error("there is no topic {0:?}")]
    NoTopic(String),
    #[error("the topic has no subscription {0:?}")]
    NoSubscription(String),
    #[error("the topic keeps no event {0:?}")]
    NoEvent(String),
    #[error("an event is a POST, PUT, PATCH or DELETE")]
    Method,
    #[error("the name {0:?} is taken")]
    Exists(String),
    #[error("the settings kept changing meanwhile; nothing was changed, so try again")]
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
    #[error("event {0} is of this very topic, so a subscription's URL leads back here")]
    Loop(EventId),
    #[error("the node has more under way than it has room for; nothing was stored, so try again")]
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
    Unknown,
    #[error("{0}; try again, or read with consistency=strong")]
    Fleet(#[from] TipError),
    #[error(
        "the event is stored, but may not be readable on every node: {0}. It is safe to send again under the same Idempotency-Key"
    )]
    NotReadable(TipError),
    #[error(transparent)]
    Storage(StorageError),
}

impl From<ProposalError> for Rejection {
    fn from(why: ProposalError) -> Self {
        match why {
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
    /// `name` is that of what was to be changed or read: the topic, or something of it, or a user.
    pub(super) fn of(refusal: ChangeRefusal, topic: &str, name: &str) -> Self {
        match refusal {
            ChangeRefusal::Exists => Rejection::Exists(name.into()),
            ChangeRefusal::NoTopic => Rejection::NoTopic(topic.into()),
            ChangeRefusal::NoSubscription => Rejection::NoSubscription(name.into()),
            ChangeRefusal::NoUser => Rejection::NoUser,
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
            ChangeRefusal::TooManyTokens => {
                Rejection::Conflict("the user has as many tokens as it may; revoke some")
            }
            ChangeRefusal::NeedsPlainBody => Invalid::new(
                "encrypt_to",
                "a subscription's order, filter or sign needs the plain body",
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
            | TooManyHops(_) => ErrorKind::Invalid,
            NoTopic(_) | NoSubscription(_) | NoEvent(_) | NoUser | NoToken => ErrorKind::NotFound,
            Exists(_) | KeyReused | Conflict(_) | OldFormat(_) => ErrorKind::Conflict,
            Raced | Busy | TooOften(..) | Overloaded | Full | Unavailable | Fleet(_) => {
                ErrorKind::Unavailable
            }
            Unknown | NotReadable(_) => ErrorKind::OutcomeUnknown,
            Storage(_) => ErrorKind::Storage,
        };
        Error::new(kind, rejection)
    }
}
