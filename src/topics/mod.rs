//! Taking events and changes into the log, in batches, and keeping the log in shape.

mod access;
mod applying;
mod audit;
mod clock_jumps;
mod deliveries;
mod encryption;
mod error;
mod handle;
mod headers;
mod incoming;
mod ingest;
mod proposals;
mod proposer;
mod reading;
mod search;
mod states;
mod subscriptions;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::{Reply, StartError, System};
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::applying::Manifest;
use self::audit::AuditRecord;
pub(crate) use self::deliveries::DeliveryOutcome;
pub(crate) use self::error::Rejection;
pub(crate) use self::handle::Desk;
pub(crate) use self::headers::{bearer, host, session};
pub(crate) use self::incoming::IncomingEvent;
pub use self::incoming::Receipt;
pub(crate) use self::ingest::EventSource;
use self::proposals::PendingProposals;
pub(crate) use self::reading::Consistency;
pub(crate) use self::search::Search;
pub(crate) use self::subscriptions::Replay;

use crate::catalog::{ApplyResult, Change, ChangeRefusal, Changed, EventResult, Origin};
use crate::clock::ClusterClock;
use crate::consensus::{Group, ProposalError, Role};
use crate::fleet::LogTip;
use crate::model::{Entropy, EntryKind, LogIndex, Timestamp, TopicId, limits};
use crate::storage::{LogFill, Store};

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

pub(crate) struct Settings {
    /// A chunk is sealed once its frames reach this size.
    pub(crate) chunk_bytes: u64,
    /// How many deliveries may lead to an event.
    pub(crate) max_hops: u32,
}

pub(crate) async fn start(
    system: &System,
    store: Store,
    group: Group,
    tip: LogTip,
    clocks: ClusterClock,
    entropy: Entropy,
    Settings { chunk_bytes, max_hops }: Settings,
) -> Result<Desk, StartError> {
    let actor = system.actor().stop_deadline(limits::ANSWER * 2);
    let desk = Desk::new(
        actor.address(),
        store.clone(),
        group.clone(),
        tip,
        system.clock(),
        entropy.clone(),
        max_hops,
    );
    let started = actor.start(move |scope| {
        group.report_to(scope, TopicsMessage::Role);
        scope.spawn("growth", proposer::report_growth(store.clone(), scope.address().clone()));
        let log = proposer::Proposer {
            scope: scope.clone(),
            store: store.clone(),
            group: group.clone(),
            clocks: clocks.clone(),
        };
        let outbox = PendingProposals::new(Origin { node: store.node(), boot: entropy() });
        TopicsSubsystem { log: Box::new(log), outbox, chunk_bytes }
    });
    started.await.map(|_| desk)
}
