//! Newtypes for the ids, positions and hashes that the whole node uses, with their text and serde
//! forms.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::{Timestamp, digest};

/// Implements `Debug`, serde and `JsonSchema` for a type, as the string that its `Display` writes
/// and its `FromStr` parses.
macro_rules! as_text {
    ($type:ty) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use as_text;

/// Defines a `u64` newtype that is displayed and serialized as a number.
macro_rules! number {
    ($(#[$doc:meta])* $visibility:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(transparent)]
        $visibility struct $name($visibility u64);

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Display::fmt(&self.0, f)
            }
        }

        impl Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Display::fmt(&self.0, f)
            }
        }
    };
}

/// Defines a `u64` newtype that is displayed and serialized as 16 hex digits.
macro_rules! random_id {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(pub(crate) u64);

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                u64::from_str_radix(text, 16).map($name)
            }
        }

        as_text!($name);
    };
}

number! {
    /// An event's position in its topic. Offsets start at 0 and have no gaps.
    pub Offset
}
number! {
    /// An entry's position in the replicated log.
    pub(crate) LogIndex
}
number! {
    /// The log index of the entry that created the topic. Unlike a name, it is never reused. High
    /// bits mark built-in topics and journals.
    pub(crate) TopicId
}
number! {
    /// The log index of the entry that created the subscription.
    pub(crate) SubscriptionId
}
random_id! {
    /// A random id, chosen when a node first starts on its data folder.
    pub NodeId
}
random_id! {
    /// A random id, chosen when a cluster is founded.
    pub(crate) ClusterId
}

impl Offset {
    pub(crate) fn plus(self, count: u64) -> Self {
        Offset(self.0 + count)
    }

    /// How many offsets lie in `earlier..self`.
    pub(crate) fn since(self, earlier: Offset) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl TopicId {
    /// The bit that marks `_alerts` and `_audit`.
    const BUILT_IN: u64 = 1 << 60;
    /// The bits that turn a topic's id into the ids of its two journals.
    const JOURNALS: [u64; 2] = [1 << 61, 1 << 62];
    pub(crate) const ALERTS: TopicId = TopicId(Self::BUILT_IN);

    pub(crate) const AUDIT: TopicId = TopicId(Self::BUILT_IN + 1);

    /// The ids of this topic's journals: the two hidden topics that hold its delivery history. The
    /// first has the attempts made soon after an event was stored, and the second has later ones.
    pub(crate) fn journals(self) -> [TopicId; 2] {
        Self::JOURNALS.map(|bit| TopicId(self.0 | bit))
    }

    /// The topic whose journal this is, or else this topic itself.
    pub(crate) fn without_journal(self) -> TopicId {
        TopicId(self.0 & !(Self::JOURNALS[0] | Self::JOURNALS[1]))
    }

    pub(crate) fn is_journal(self) -> bool {
        self.0 >= Self::JOURNALS[0]
    }

    /// Whether the topic had been created by log `position`. It is always false for a journal,
    /// which users must not see. That works because an id is the index of the entry that created the
    /// topic, and a journal's id has a high bit set.
    pub(crate) fn is_visible_at(self, position: LogIndex) -> bool {
        self.0 & !Self::BUILT_IN <= position.0
    }
}

impl LogIndex {
    pub(crate) fn next(self) -> Self {
        LogIndex(self.0 + 1)
    }
}

impl From<u64> for NodeId {
    fn from(id: u64) -> Self {
        NodeId(id)
    }
}

/// An event's id, such as `nde_00065b…`. It is unique, sorts by time, and never changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(pub(crate) [u8; 16]);

impl EventId {
    /// `micros` is the time in microseconds since the Unix epoch.
    pub(crate) fn new(micros: u64, random: u64) -> Self {
        EventId((u128::from(micros) << 64 | u128::from(random)).to_be_bytes())
    }

    /// When the id was created, by the clock of the node that received the event.
    pub(crate) fn created_at(self) -> Timestamp {
        Timestamp((u128::from_be_bytes(self.0) >> 64) as u64 / 1000)
    }
}

impl Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every receipt and delivery has an id, and `{:032x}` takes several times as long.
        let mut text = *b"nde_0123456789abcdef0123456789abcdef";
        hex::encode_to_slice(self.0, &mut text[4..]).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for EventId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_prefix("nde_")
            .filter(|digits| digits.len() == 32 && !digits.starts_with('+'))
            .and_then(|digits| u128::from_str_radix(digits, 16).ok())
            .map(|id| EventId(id.to_be_bytes()))
            .ok_or_else(|| format!("{text:?} is not an event id"))
    }
}

as_text!(EventId);

/// Who sent an event or asked for a change: the id of a token, or one of the constants below.
/// Ingest or the API authenticates the caller. The catalog checks its rights again when it applies
/// the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Caller(pub(crate) u64);

impl Caller {
    /// A sender that presented no credential.
    pub(crate) const ANONYMOUS: Caller = Caller(u64::MAX);
    /// The node itself, or the program that embeds it. It has every right.
    pub(crate) const HOST: Caller = Caller(u64::MAX - 1);

    /// A sender whose request had a valid signature of the topic's provider.
    pub(crate) const SIGNED: Caller = Caller(u64::MAX - 2);

    /// The holder of the token that the log entry `created_by` created.
    pub(crate) fn with_token(created_by: LogIndex) -> Self {
        Caller(created_by.0)
    }

    /// The bit that marks the id of a machine.
    const MACHINE: u64 = 1 << 62;

    /// A durable machine, which publishes with its owner's rights.
    pub(crate) fn of_machine(id: SubscriptionId) -> Self {
        Caller(Self::MACHINE | id.0)
    }

    pub(crate) fn machine(self) -> Option<SubscriptionId> {
        (self.0 / Self::MACHINE == 1).then_some(SubscriptionId(self.0 % Self::MACHINE))
    }
}

/// The hash of a token. The token itself is never stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct TokenHash(String);

impl TokenHash {
    /// Generates a token, and returns it with its hash. The token starts with `prefix`, so that a
    /// secret scanner can recognize one that has leaked.
    pub(crate) fn generate(prefix: &str, entropy: &super::Entropy) -> (String, Self) {
        let token =
            (0..4).fold(format!("{prefix}_"), |token, _| format!("{token}{:016x}", entropy()));
        let hash = TokenHash::of(token.as_bytes());
        (token, hash)
    }

    pub(crate) fn of(token: &[u8]) -> Self {
        TokenHash(Digest::of(token).to_string())
    }
}

/// A SHA-256 hash. Its text form is base64.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest(pub(crate) [u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Digest(digest(&[bytes]))
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        BASE64_STANDARD
            .decode(text)
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .map(Digest)
            .ok_or("not a digest")
    }
}

as_text!(Digest);
