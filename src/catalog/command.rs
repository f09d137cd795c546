//! What entries of the log say, and what applying them answers.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{PasswordChange, Token};
use crate::model::{
    Caller, ClusterId, EventId, LogIndex, Name, NodeId, Offset, Period, Secret, SubscriptionSpec,
    Timestamp, TokenHash, TopicId, TopicSpec, UserSpec,
};

/// One run of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) node: NodeId,
    pub(crate) boot: u64,
}

/// Starts the data of an `Events` or `Change` entry, so that one proposed twice counts once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) origin: Origin,
    pub(crate) sequence: u64,
    /// The origin waits for no answer below this sequence.
    pub(crate) settled: u64,
}

impl Stamp {
    pub(crate) const BYTES: usize = 32;

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for number in [self.origin.node.0, self.origin.boot, self.sequence, self.settled] {
            out.put_u64_le(number);
        }
    }

    /// The stamp, and what follows it.
    pub(crate) fn read(data: &[u8]) -> Option<(Stamp, &[u8])> {
        let (mut stamp, rest) = data.split_at_checked(Self::BYTES)?;
        let origin = Origin { node: NodeId(stamp.get_u64_le()), boot: stamp.get_u64_le() };
        Some((Stamp { origin, sequence: stamp.get_u64_le(), settled: stamp.get_u64_le() }, rest))
    }
}

/// A change of settings. In an entry, a line feed and its record for the audit topic follow. That
/// record names who asks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    /// The cluster's first change.
    Found {
        cluster: ClusterId,
        token: TokenHash,
    },
    /// By an operator who can start a node, and has lost the admin's token.
    Regain {
        token: TokenHash,
    },
    PutUser {
        spec: UserSpec,
        password: PasswordChange,
        expect: Precondition,
    },
    DeleteUser {
        name: Name,
    },
    /// `expect` is of the user, whose password has been checked. A `challenge` is good once.
    MakeToken {
        hash: TokenHash,
        token: Token,
        expect: Precondition,
        challenge: Option<TokenHash>,
    },
    RevokeToken {
        id: Caller,
    },
    PutTopic {
        spec: TopicSpec,
        expect: Precondition,
    },
    DeleteTopic {
        name: Name,
    },
    PutSubscription {
        topic: Name,
        spec: SubscriptionSpec,
        /// Where a start that is a time falls, since finding that takes a read.
        start: Option<Offset>,
        secret: Secret,
        /// The secret was not asked for, so one that is there and suits stays.
        spare: bool,
        expect: Precondition,
    },
    DeleteSubscription {
        topic: Name,
        name: Name,
    },
    Steer {
        topic: Name,
        name: Name,
        errand: SubscriptionAction,
    },
    RotateSecret {
        topic: Name,
        name: Name,
        secret: Secret,
        overlap: Period,
        expect: Precondition,
    },
}

/// What an operator asks of a subscription.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SubscriptionAction {
    Pause,
    Resume,
    RetryNow,
    Replay(Vec<Range<Offset>>),
    ReplayDead,
}

impl Change {
    /// The data of its entry, after the stamp.
    pub(crate) fn encode(&self, audit_record: &[u8]) -> Vec<u8> {
        [&to_json(self), &b"\n"[..], audit_record].concat()
    }

    /// The change, and the record for the audit topic that follows it.
    pub(crate) fn decode(data: &[u8]) -> Result<(Change, &[u8]), String> {
        let end = memchr::memchr(b'\n', data).map_or(data.len(), |end| end + 1);
        Ok((super::from_json(&data[..end])?, &data[end..]))
    }

    /// The name of the topic that it is about, and that of the thing that it changes.
    pub(crate) fn names(&self) -> (String, String) {
        let (topic, name) = match self {
            Change::Found { .. } | Change::Regain { .. } | Change::RevokeToken { .. } => {
                return Default::default();
            }
            Change::PutUser { spec: UserSpec { name, .. }, .. }
            | Change::DeleteUser { name }
            | Change::MakeToken { token: Token { user: name, .. }, .. } => (name, name),
            Change::PutTopic { spec: TopicSpec { name, .. }, .. }
            | Change::DeleteTopic { name } => (name, name),
            Change::PutSubscription { topic, spec, .. } => (topic, &spec.name),
            Change::DeleteSubscription { topic, name }
            | Change::Steer { topic, name, .. }
            | Change::RotateSecret { topic, name, .. } => (topic, name),
        };
        (topic.to_string(), name.to_string())
    }
}

/// What must be there for a put to go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Precondition {
    Nothing,
    Anything,
    /// The settings that this entry put.
    Revision(LogIndex),
}

/// Gives up a topic's events below `first`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trim {
    pub(crate) topic: TopicId,
    /// Of the settings whose retention this follows. It does nothing once they have changed.
    pub(crate) revision: LogIndex,
    pub(crate) first: Offset,
    /// The bytes of all of the topic's events before `first`, ever.
    pub(crate) bytes_before: u64,
    /// No event from `first` on is older.
    pub(crate) oldest: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApplyResult {
    Done,
    /// It came too late, and changed nothing.
    Stale,
    Events(Vec<EventResult>),
    Change(Result<Changed, ChangeRefusal>),
    Uninvited(super::InvitationError),
}

/// What became of one event of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventResult {
    Stored(Offset),
    Duplicate(EventId, Offset),
    KeyReused,
    NoTopic,
    Unauthorized,
    /// It passed the door before its topic was encrypted.
    Unsealed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Changed {
    Created,
    Replaced,
    Removed,
    /// Replaced or removed, in a way that may have taken a right away.
    Narrowed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeRefusal {
    Exists,
    NoTopic,
    NoSubscription,
    /// The revision that was expected has been replaced.
    Raced,
    /// A subscription's `start` was to change.
    StartIsFixed,
    /// A subscription was to start past the end of its topic.
    StartIsAhead,
    /// A subscription has as many actions waiting as it may.
    Busy,
    Unauthorized,
    Forbidden,
    NoUser,
    NoToken,
    LastAdmin,
    TooManyTokens,
    /// A subscription would need the plain bodies of an encrypted topic.
    NeedsPlainBody,
    /// An admin's PUT would put secrets into a subscription that a caller with less reach can read.
    NameTaken,
}

/// The stored form of every command but a batch of events, and of the catalog itself.
pub(crate) fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("our types have only keys that JSON can hold").into()
}
