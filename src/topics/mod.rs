//! Topics: named, ordered lists of events in the replicated log.
//!
//! This subsystem checks incoming events and commits them in batches. On the leader it also seals
//! chunks and removes expired events. It does not deliver events: only a [`Node`](crate::Node) does.
//!
//! ```
//! use nightdesk::actors::System;
//! use nightdesk::storage::{self, StorageConfig};
//! use nightdesk::topics::{self, TopicsConfig};
//! use nightdesk::{NewTopic, Offset};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), nightdesk::Error> {
//! let system = System::new();
//! let storage = storage::start(&system, StorageConfig::in_memory()).await?;
//! let topics = topics::start_alone(&system, &storage, TopicsConfig::default()).await?;
//! topics.create(NewTopic::named("orders")).await?;
//! assert_eq!(topics.publish("orders", "two coffees").await?.offset, Some(Offset(0)));
//! # Ok(system.stop().await?)
//! # }
//! ```

mod access;
mod api;
mod applying;
mod audit;
mod bootstrap;
mod changes;
mod client;
mod clock_jumps;
mod config;
mod deliveries;
#[cfg_attr(not(feature = "server"), path = "no_encryption.rs")]
mod encryption;
mod error;
mod event_ids;
mod events;
mod handles;
mod headers;
mod incoming;
mod ingest;
mod ingest_state;
mod proposals;
mod proposer;
mod reader;
mod search;
mod start;
mod states;
mod subscriptions;
#[cfg(test)]
pub(crate) mod tests;
mod topic_admin;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::Reply;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::access::AccessControl;
pub use self::api::{NewSubscription, NewTopic, Topics};
pub(crate) use self::applying::{Manifest, ManifestApplier};
pub(crate) use self::audit::AuditLog;
pub(crate) use self::changes::ChangeWriter;
#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::client::{MockTopicsConsumer, MockTopicsHandle};
pub use self::client::{TopicsClient, TopicsConsumer, TopicsHandle};
pub use self::config::TopicsConfig;
pub(crate) use self::deliveries::{DeliveryHistory, DeliveryOutcome};
pub(crate) use self::error::Rejection;
pub(crate) use self::events::EventReader;
pub(crate) use self::handles::TopicHandles;
pub(crate) use self::headers::{bearer, host, session};
pub(crate) use self::incoming::IncomingEvent;
pub use self::incoming::Receipt;
pub(crate) use self::ingest::{EventSource, Publisher};
use self::proposals::PendingProposals;
pub(crate) use self::reader::{CatalogReader, Consistency};
pub(crate) use self::search::Search;
pub use self::start::{start, start_alone};
pub(crate) use self::subscriptions::{Replay, SubscriptionAdmin};
pub(crate) use self::topic_admin::TopicAdmin;
use crate::catalog::{ApplyResult, Change, ChangeRefusal, Changed, EventResult};
use crate::consensus::{ProposalError, Role};
use crate::model::{EntryKind, LogIndex, Timestamp, TopicId};
use crate::storage::LogFill;

struct TopicsSubsystem {
    log: Box<dyn TopicsIo>,
    outbox: PendingProposals,
    /// A chunk is sealed once its frames reach this size.
    chunk_bytes: u64,
}

#[derive(Debug)]
enum TopicsMessage {
    Publish(QueuedEvent),
    /// With its record for the audit topic.
    Change(Box<Change>, AuditRecord, Reply<Result<Result<Changed, ChangeRefusal>, ProposalError>>),
    Role(Role),
    Answered(ProposalId, Result<ApplyResult, ProposalError>),
    Grown,
    Sealed,
    Trimmed,
}

struct QueuedEvent {
    record: Vec<u8>,
    /// When its last byte came, on the machine's clock.
    since: Duration,
    /// `None` if its sender has been answered already.
    reply: Option<Reply<Result<EventResult, ProposalError>>>,
    room: Option<OwnedSemaphorePermit>,
}

impl fmt::Debug for QueuedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.record.len())
    }
}

/// Names one proposal of one batch or change.
#[derive(Clone, Copy, PartialEq)]
struct ProposalId {
    sequence: u64,
    attempt: u32,
}

impl fmt::Debug for ProposalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}.{}", self.sequence, self.attempt)
    }
}

/// A topic that has events.
#[derive(Clone, Copy, Debug, PartialEq)]
struct TopicAge {
    topic: TopicId,
    revision: LogIndex,
    oldest: Timestamp,
    retention: Duration,
}

/// The replicated log. The first three only enqueue, and the last two only read memory.
#[cfg_attr(test, mockall::automock)]
trait TopicsIo: Send {
    /// Answers `Answered`, unless the leader is cut off.
    fn propose(&self, ticket: ProposalId, kind: EntryKind, data: Bytes);
    /// Answers `Sealed`, whether or not it worked.
    fn seal(&self);
    /// Gives up what was older than its retention at `now`. Answers `Trimmed` likewise.
    fn trim(&self, topics: Vec<TopicAge>, now: Timestamp);
    fn fill(&self) -> LogFill;
    fn ages(&self) -> Vec<TopicAge>;
}

/// The encoded event that the audit topic gets for a change.
struct AuditRecord(Vec<u8>);

impl std::fmt::Debug for AuditRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("_")
    }
}
