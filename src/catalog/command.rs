//! The commands that log entries carry, and the results of applying them. Proposers encode these
//! types, and the catalog decodes them.
//!
//! The serde names are stored in the log and in checkpoints, so they must not change.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{PasswordChange, Token};
use crate::model::{
    Caller, ClusterId, EventId, InstanceChange, LogIndex, Name, NodeId, Offset, Period,
    ScheduleSpec, Secret, SubscriptionSpec, Timestamp, TokenHash, TopicId, TopicSpec, UserSpec,
};

/// Identifies a proposer: one run of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) node: NodeId,
    /// Differs each time that the node starts.
    pub(crate) boot: u64,
}

/// Identifies a proposal, so that the catalog applies it only once even if it is proposed twice.
/// The data of an `Events` or `Change` entry starts with a stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) origin: Origin,
    /// The proposal's number among those of its origin.
    pub(crate) sequence: u64,
    /// The origin no longer waits for any result with a lower sequence number.
    pub(crate) settled: u64,
}

impl Stamp {
    pub(crate) const BYTES: usize = 32;

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for number in [self.origin.node.0, self.origin.boot, self.sequence, self.settled] {
            out.put_u64_le(number);
        }
    }

    /// Splits `data` into its stamp and the rest.
    pub(crate) fn read(data: &[u8]) -> Option<(Stamp, &[u8])> {
        let (mut stamp, rest) = data.split_at_checked(Self::BYTES)?;
        let origin = Origin { node: NodeId(stamp.get_u64_le()), boot: stamp.get_u64_le() };
        Some((Stamp { origin, sequence: stamp.get_u64_le(), settled: stamp.get_u64_le() }, rest))
    }
}

/// A change of settings. In an entry, its JSON is followed by a line feed and a record for the
/// audit topic. That record names the caller who asked for the change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    /// Founds the cluster: creates the built-in topics, and the user `admin` with this token.
    Found {
        cluster: ClusterId,
        token: TokenHash,
    },
    /// Gives the user `admin` a new token. It is for an operator who has lost the old one but can
    /// start a node.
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
        #[serde(default, skip_serializing_if = "Precondition::is_anything")]
        expect: Precondition,
    },
    /// Creates a token or a session.
    MakeToken {
        hash: TokenHash,
        token: Token,
        /// Refers to the user, so that a login fails if the user has changed since the password was
        /// checked.
        expect: Precondition,
        /// The challenge of a login by public key. Each can be used only once.
        challenge: Option<TokenHash>,
    },
    RevokeToken {
        id: Caller,
    },
    PutTopic {
        spec: TopicSpec,
        expect: Precondition,
        /// A random key, which the topic adopts if it has `respond` and no key yet.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answer_key: Option<Secret>,
    },
    DeleteTopic {
        name: Name,
        #[serde(default, skip_serializing_if = "Precondition::is_anything")]
        expect: Precondition,
    },
    PutSubscription {
        topic: Name,
        spec: SubscriptionSpec,
        /// If `spec.start` is a time, the offset for that time. The proposer finds it, because that
        /// takes a read from disk.
        start: Option<Offset>,
        secret: Secret,
        /// The node generated `secret`, and the caller did not supply one. An existing secret then
        /// stays, if it suits the signing scheme.
        spare: bool,
        expect: Precondition,
        /// The user to hand the subscription to. `None` leaves its owner as it is.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<Name>,
    },
    DeleteSubscription {
        topic: Name,
        name: Name,
        #[serde(default, skip_serializing_if = "Precondition::is_anything")]
        expect: Precondition,
    },
    /// Queues an operator's action for the subscription `name`.
    #[serde(rename = "steer")]
    ControlSubscription {
        topic: Name,
        name: Name,
        #[serde(rename = "errand")]
        action: SubscriptionAction,
    },
    /// Replaces a subscription's secret. The old secret also signs deliveries for `overlap`.
    RotateSecret {
        topic: Name,
        name: Name,
        secret: Secret,
        overlap: Period,
        expect: Precondition,
    },
    EraseEvent {
        topic: Name,
        /// The topic in which the proposer found the event. Another may have taken its name since.
        id: TopicId,
        offset: Offset,
        /// When the event was stored.
        time: Timestamp,
        /// The time in the event's id.
        #[serde(default)]
        id_time: Timestamp,
    },
    PutSchedule {
        topic: Name,
        spec: ScheduleSpec,
        first_run: Timestamp,
        expect: Precondition,
    },
    DeleteSchedule {
        topic: Name,
        name: Name,
        expect: Precondition,
    },
    /// Repairs or removes an instance of the machine `name`.
    PutInstance {
        topic: Name,
        name: Name,
        /// The last entry that was applied before the instance was read.
        read_at: LogIndex,
        change: InstanceChange,
    },
    /// Resumes a schedule with this next run, or pauses it.
    ControlSchedule {
        topic: Name,
        name: Name,
        resume_at: Option<Timestamp>,
        expect: Precondition,
    },
}

/// What an operator can tell a subscription to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SubscriptionAction {
    Pause,
    Resume,
    /// Sends the events that are waiting for a retry at once.
    RetryNow,
    /// Sends this event at once, if it is still pending.
    RetryEvent(Offset),
    /// Delivers these offsets again.
    Replay(Vec<Range<Offset>>),
    /// Delivers the dead letters again.
    ReplayDead,
    /// Gives up the pending deliveries and the dead letters at these offsets.
    Cancel(Vec<Range<Offset>>),
    /// Gives up the dead letters.
    CancelDead,
    /// Raises the alert that this many replies were refused. The catalog queues this itself, so that the alert
    /// survives a change of leader.
    ReportRefusedReplies(u64),
}

impl Change {
    pub(crate) fn put_topic(spec: TopicSpec, expect: Precondition) -> Self {
        Change::PutTopic { spec, expect, answer_key: None }
    }

    /// Encodes the part of the entry's data that follows the stamp.
    pub(crate) fn encode(&self, audit_record: &[u8]) -> Vec<u8> {
        [&to_json(self), &b"\n"[..], audit_record].concat()
    }

    /// Returns the change, and the record for the audit topic that follows it.
    pub(crate) fn decode(data: &[u8]) -> Result<(Change, &[u8]), String> {
        let end = memchr::memchr(b'\n', data).map_or(data.len(), |end| end + 1);
        Ok((super::from_json(&data[..end])?, &data[end..]))
    }

    /// The names to use in an error message: the topic, and the thing that is changed. For a change
    /// of a topic or of a user, both are the same. Both are empty if the change names nothing.
    pub(crate) fn names(&self) -> (String, String) {
        let (topic, name) = match self {
            Change::Found { .. } | Change::Regain { .. } | Change::RevokeToken { .. } => {
                return Default::default();
            }
            Change::PutUser { spec: UserSpec { name, .. }, .. }
            | Change::DeleteUser { name, .. }
            | Change::MakeToken { token: Token { user: name, .. }, .. } => (name, name),
            Change::PutTopic { spec: TopicSpec { name, .. }, .. }
            | Change::EraseEvent { topic: name, .. }
            | Change::DeleteTopic { name, .. } => (name, name),
            Change::PutSubscription { topic, spec, .. } => (topic, &spec.name),
            Change::PutSchedule { topic, spec, .. } => (topic, &spec.name),
            Change::DeleteSubscription { topic, name, .. }
            | Change::ControlSubscription { topic, name, .. }
            | Change::DeleteSchedule { topic, name, .. }
            | Change::ControlSchedule { topic, name, .. }
            | Change::PutInstance { topic, name, .. }
            | Change::RotateSecret { topic, name, .. } => (topic, name),
        };
        (topic.to_string(), name.to_string())
    }
}

/// What must already exist under a name for a change to go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Precondition {
    /// The name must be unused.
    Nothing,
    /// There is no condition.
    #[default]
    Anything,
    /// The current settings must be those that the entry with this index stored.
    Revision(LogIndex),
}

/// Drops a topic's events below the offset `first`, because their retention has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trim {
    pub(crate) topic: TopicId,
    /// The revision of the topic's settings from which the trim was computed. If the settings have
    /// changed since, the trim does nothing.
    pub(crate) revision: LogIndex,
    pub(crate) first: Offset,
    /// The total size of all events that the topic has ever had before `first`.
    pub(crate) bytes_before: u64,
    /// No event from `first` on is older than this.
    pub(crate) oldest: Timestamp,
}

/// The result of applying an entry, which is returned to its proposer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApplyResult {
    Done,
    /// The entry was out of date, and changed nothing.
    Stale,
    /// One result for each event of the batch, in order.
    Events(Vec<EventResult>),
    Change(Result<Changed, ChangeRefusal>),
    /// A join token was rejected.
    Uninvited(super::InvitationError),
    /// For each report of delivery progress, whether it was accepted. The others were out of date.
    Reports(Vec<bool>),
}

/// The result for one event of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventResult {
    Stored(Offset),
    /// The event repeats an earlier one, which has this id and offset.
    Duplicate(EventId, Offset),
    /// A different request has already used the event's dedupe key.
    KeyReused,
    NoTopic,
    Unauthorized,
    /// The topic requires encryption and the event is not encrypted, because it passed ingest
    /// before the setting changed. This has nothing to do with sealing chunks.
    Unsealed,
    /// The topics of this topic's owner would retain more bytes than that user's quota.
    OverQuota,
    /// A reply is larger than its topic's `max_body`.
    TooLarge,
    /// An envelope has set or cancelled a delayed event.
    Done,
    /// The event to cancel is not waiting.
    NotWaiting,
    /// The record depends on a read of rows that is out of date.
    Stale,
}

/// The result of a change that was made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Changed {
    Created,
    Replaced,
    Removed,
    /// Something was replaced or removed in a way that may have taken a right away. The proposer
    /// waits for such a change to take effect on every node.
    Narrowed,
}

/// Why a change was not made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeRefusal {
    Exists,
    NoTopic,
    NoSubscription,
    /// Another change has replaced the revision that the precondition expected.
    Raced,
    /// The change would alter an existing subscription's `start`.
    StartIsFixed,
    KindIsFixed,
    /// The change would alter a machine's `order`, which names its instances.
    OrderIsFixed,
    /// The subscription would start past the end of its topic.
    StartIsAhead,
    /// The subscription has too many actions or replays queued.
    Busy,
    /// The caller's credential is not valid.
    Unauthorized,
    /// The caller's credential is valid, but lacks the right.
    Forbidden,
    NoUser,
    NoToken,
    /// The change would remove the last admin, or the last lasting way to log in as one.
    LastAdmin,
    TooManyTokens,
    /// A subscription would need the unencrypted bodies of an encrypted topic.
    NeedsPlainBody,
    /// An admin's PUT would store secrets in an existing subscription that a less privileged caller
    /// can read.
    NameTaken,
    /// An admin's PUT would store a provider's secret in a member's topic, without naming an owner.
    TopicNameTaken,
    /// The user who is to own a subscription does not exist.
    NoOwner,
    /// The owner already has as many topics as this quota.
    TopicQuota(u64),
    /// The same for subscriptions.
    SubscriptionQuota(u64),
    /// A customer tried to change a setting that decides which events they see.
    FixedForCustomer,
    /// Another topic has one of the `hosts`.
    HostTaken,
    /// The topic's `respond` names the new subscription, and was set by someone else.
    NamedByRespond,
    NoSchedule,
    /// The owner's topics already have as many schedules as the quota of subscriptions.
    ScheduleQuota(u64),
    TooManySchedules,
}

/// Serializes a value for storage. The catalog and all commands except batches of events are stored
/// as JSON.
pub(crate) fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("our types have only keys that JSON can hold").into()
}

pub(super) type ChangeResult = Result<Changed, ChangeRefusal>;

impl Precondition {
    pub(super) fn is_anything(&self) -> bool {
        *self == Precondition::Anything
    }

    /// Checks the precondition against the current revision, which is `None` if nothing has the
    /// name. `if_missing` is the error for a revision that was expected of something that does not
    /// exist.
    pub(super) fn check(
        self,
        current: Option<LogIndex>,
        if_missing: ChangeRefusal,
    ) -> Result<(), ChangeRefusal> {
        match (self, current) {
            (Precondition::Nothing, Some(_)) => Err(ChangeRefusal::Exists),
            (Precondition::Revision(_), None) => Err(if_missing),
            (Precondition::Revision(expected), Some(current)) if expected != current => {
                Err(ChangeRefusal::Raced)
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn from_json<T: DeserializeOwned>(data: &[u8]) -> Result<T, String> {
    serde_json::from_slice(data).map_err(|error| error.to_string())
}
