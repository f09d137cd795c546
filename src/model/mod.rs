//! The data types that the whole node shares (ids, settings, events, log entries), and its limits.
//! The types parse and validate themselves, but do no I/O. This module imports no other module of
//! the crate.

mod accept;
mod access;
mod addresses;
mod alert;
mod attempt;
mod budgeted;
mod duration;
mod entry;
mod event;
mod filter;
mod identity;
mod ids;
mod json;
pub(crate) mod limits;
mod name;
mod offsets;
mod order;
mod rate;
mod record;
mod secret;
pub(crate) mod subject;
mod subscription;
mod time;
mod topic;
mod url;

pub(crate) use accept::{Accept, Algorithm, Encoding, Handshake};
pub(crate) use access::{Principal, Right, Scope, UserRole, UserSpec};
pub(crate) use addresses::AllowedNetworks;
pub(crate) use alert::{Alert, SubscriptionAlert};
pub(crate) use attempt::AttemptRecord;
pub(crate) use budgeted::BudgetedBytes;
pub(crate) use entry::{
    Entry, EntryKind, FORMAT_LEVEL, FRAME_HEADER_BYTES, LogId, Member, Members, Vote,
};
pub use event::{Event, Page};
pub(crate) use filter::{Filter, json_at};
pub(crate) use identity::{Authority, NodeIdentity};
pub(crate) use ids::{Caller, ClusterId, Digest, LogIndex, SubscriptionId, TokenHash, TopicId};
pub use ids::{EventId, NodeId, Offset};
pub(crate) use json::parse_json;
pub(crate) use name::Name;
pub(crate) use offsets::Offsets;
pub(crate) use order::{Order, OrderKey};
pub(crate) use rate::{KeyedRateLimiter, Rate, RateLimiter};
pub(crate) use record::{Dedupe, DedupeKey, Method, Record, RecordBuilder};
pub(crate) use secret::Secret;
pub(crate) use subject::Pattern;
pub(crate) use subscription::{Sign, Start, SubscriptionSpec};
pub(crate) use time::{Period, Timestamp};
pub(crate) use topic::{Ack, TopicSpec};
pub(crate) use url::SubscriberUrl;

/// The header that marks an event whose body is encrypted, in the age file format.
pub(crate) const ENCRYPTED: &str = "nightdesk-encrypted";
/// The header that counts how many deliveries in a row have led to an event. Ingest limits the
/// count, which ends a loop in which a subscription feeds its own topic.
pub(crate) const HOPS: &str = "nightdesk-hops";
/// The name of the cookie that holds a session's token.
pub(crate) const COOKIE: &str = "nightdesk_session";

/// A validation error: the setting or field that is invalid, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub(crate) struct Invalid {
    pub(crate) field: String,
    pub(crate) problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Invalid { field: field.into(), problem: problem.to_string() }
    }

    /// Returns an error about `field` unless `is_valid`.
    pub(crate) fn unless(
        is_valid: bool,
        field: &str,
        problem: impl ToString,
    ) -> Result<(), Invalid> {
        if is_valid { Ok(()) } else { Err(Invalid::new(field, problem)) }
    }
}

fn check_header_name(field: &str, name: &str) -> Result<(), Invalid> {
    Invalid::unless(
        name.parse::<http::HeaderName>().is_ok(),
        field,
        format!("{name:?} is not the name of a header"),
    )
}

/// Returns the first `N` bytes of the SHA-256 of `parts`. Each part is hashed with its length, so
/// that two different lists never give the same input.
pub(crate) fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    let full = context.finish();
    std::array::from_fn(|at| full.as_ref()[at])
}

/// A source of random numbers. Callers pass it in, so that a simulation can repeat a run.
pub(crate) type Entropy = std::sync::Arc<dyn Fn() -> u64 + Send + Sync>;

/// A supertrait of the public handle traits. Other crates cannot name it, so they cannot implement
/// those traits, and a later release may add methods to them.
pub trait Sealed {}
