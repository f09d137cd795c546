use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::{Timestamp, digest};

/// Gives a type that has `Display` and `FromStr` that text as its `Debug` and serde form.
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
    /// An event's place in its topic. Offsets start at 0 and have no holes.
    pub Offset
}
number! {
    /// An entry's place in the replicated log.
    pub(crate) LogIndex
}
number! {
    /// The index of the entry that made the topic. A name can be used again; this cannot.
    pub(crate) TopicId
}
number! {
    /// The index of the entry that made the subscription.
    pub(crate) SubscriptionId
}
random_id! {
    /// Made at a data folder's first start.
    pub NodeId
}
random_id! {
    /// Made when a cluster is founded.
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
    const BUILT_IN: u64 = 1 << 60;
    const JOURNALS: [u64; 2] = [1 << 61, 1 << 62];
    pub(crate) const ALERTS: TopicId = TopicId(Self::BUILT_IN);

    pub(crate) const AUDIT: TopicId = TopicId(Self::BUILT_IN + 1);

    /// The hidden topics that hold its record of deliveries: prompt attempts, and late ones.
    pub(crate) fn journals(self) -> [TopicId; 2] {
        Self::JOURNALS.map(|mark| TopicId(self.0 | mark))
    }

    pub(crate) fn is_journal(self) -> bool {
        self.0 >= Self::JOURNALS[0]
    }

    /// Whether users could see it at this position.
    pub(crate) fn is_shown_at(self, position: LogIndex) -> bool {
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

/// An event's name, such as `nde_00065b…`. It is unique, sorts by time, and never changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(pub(crate) [u8; 16]);

impl EventId {
    pub(crate) fn new(micros: u64, random: u64) -> Self {
        EventId((u128::from(micros) << 64 | u128::from(random)).to_be_bytes())
    }

    /// When it was made, by the clock of the node that took the event.
    pub(crate) fn made_at(self) -> Timestamp {
        Timestamp((u128::from_be_bytes(self.0) >> 64) as u64 / 1000)
    }
}

impl Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nde_{:032x}", u128::from_be_bytes(self.0))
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

/// What a sender proved at the door. The catalog checks it again when it applies the event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Caller(pub(crate) u64);

impl Caller {
    pub(crate) const ANONYMOUS: Caller = Caller(u64::MAX);
    /// The program that the node runs in.
    pub(crate) const HOST: Caller = Caller(u64::MAX - 1);

    /// It came with the signature of the topic's provider.
    pub(crate) const SIGNED: Caller = Caller(u64::MAX - 2);

    /// The holder of the token that this entry made.
    pub(crate) fn with_token(made_by: LogIndex) -> Self {
        Caller(made_by.0)
    }
}

/// All that is stored of a token.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct TokenHash(String);

impl TokenHash {
    /// A new token. `kind` starts it, so that a scanner can know one that has leaked.
    pub(crate) fn mint(kind: &str, entropy: &super::Entropy) -> (String, Self) {
        let token =
            (0..4).fold(format!("{kind}_"), |token, _| format!("{token}{:016x}", entropy()));
        let hash = TokenHash::of(token.as_bytes());
        (token, hash)
    }

    pub(crate) fn of(token: &[u8]) -> Self {
        TokenHash(Digest::of(token).to_string())
    }
}

/// A SHA-256.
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
