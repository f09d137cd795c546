//! The data types that the whole node shares (ids, settings, events, log entries), and its limits.
//! The types parse and validate themselves, but do no I/O. This module imports no other module of
//! the crate.

mod accept;
mod access;
mod addresses;
mod alert;
mod answer;
mod attempt;
mod budgeted;
mod delay;
mod duration;
mod entropy;
mod entry;
mod event;
mod event_field;
mod event_target;
mod filter;
mod hash;
mod header_names;
mod identity;
mod ids;
mod instance;
mod invalid;
mod json;
mod keyring;
pub(crate) mod limits;
mod name;
mod offsets;
mod order;
mod principal;
mod rate;
#[cfg(feature = "server")]
mod recipient;
mod record;
mod reply_to;
mod respond;
mod retry;
mod rotation;
mod schedule;
mod sealed;
mod secret;
mod statuses;
pub(crate) mod subject;
mod subscription;
mod time;
mod timing;
mod topic;
mod url;
mod wording;

pub(crate) use accept::{Accept, Algorithm, Encoding, Handshake};
pub(crate) use access::{Quota, Right, Scope, UserRole, UserSpec};
pub(crate) use addresses::{AddressBlock, AllowedNetworks};
pub(crate) use answer::{Answer, AnswerSummary};
pub(crate) use delay::{
    DELAY_HEADER, NOT_BEFORE_HEADER, RequestedDelay, TIMER_HEADER, due_after, parse_delay,
};
pub(crate) use event_target::{check_event_target, has_dot_segment};
pub(crate) use reply_to::{REPLY_GRANT_HEADER, REPLY_TO_HEADER, ReplyGrant, ReplyTo};
pub(crate) use respond::{Cors, HostName, Respond};
pub(crate) use retry::Verdict;
pub(crate) use rotation::RotationStep;
pub(crate) use schedule::{ScheduleSpec, check_event_headers};
pub(crate) use timing::{Missed, Timing};

pub(crate) use alert::{Alert, SubscriptionAlert};
pub(crate) use attempt::AttemptRecord;
pub(crate) use budgeted::BudgetedBytes;
pub(crate) use entropy::Entropy;
pub(crate) use entry::{
    Entry, EntryKind, FORMAT_LEVEL, FRAME_HEADER_BYTES, LogId, Member, Members, Vote,
};
pub use event::{Event, Page};
pub(crate) use event_field::{EventField, FieldValue};
pub(crate) use filter::Filter;
pub(crate) use hash::digest;
pub(crate) use header_names::{
    ENCRYPTED_HEADER, HOPS_HEADER, MACHINE_HEADER, SESSION_COOKIE, WAIT_HEADER, end_to_end,
    is_forwarding_header, with_own_headers,
};
pub(crate) use identity::{Authority, NodeIdentity, Rotation};
pub(crate) use ids::{Caller, ClusterId, Digest, LogIndex, SubscriptionId, TokenHash, TopicId};
pub use ids::{EventId, NodeId, Offset};
pub(crate) use instance::{
    Instance, InstanceChange, InstanceHead, InstanceUpdate, instance_key, timer_record,
};
pub(crate) use invalid::Invalid;
use invalid::check_header_name;
pub(crate) use json::{json_at, parse_json};
pub(crate) use keyring::{KeyId, Keyring, MissingKey, SecretsKey};
pub(crate) use name::Name;
pub(crate) use offsets::Offsets;
pub(crate) use order::{Order, OrderKey};
pub(crate) use principal::Principal;
pub(crate) use rate::{KeyedRateLimiter, Rate, RateLimiter};
#[cfg(feature = "server")]
pub(crate) use recipient::parse_recipient;
pub(crate) use record::{Dedupe, DedupeKey, Method, Record, RecordBuilder};
pub(crate) use sealed::Sealed;
pub(crate) use secret::Secret;
pub(crate) use subject::Pattern;
pub(crate) use subscription::{Sign, Start, SubscriptionKind, SubscriptionSpec};
pub(crate) use time::{Period, Timestamp};
pub(crate) use topic::{Ack, TopicSpec};
pub(crate) use url::SubscriberUrl;
pub(crate) use wording::without_type_names;
