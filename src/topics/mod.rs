//! Taking events and changes into the log, in batches, and keeping the log in shape.

mod applying;
mod audit;
mod deliveries;
mod door;
mod encryption;
mod error;
mod guard;
mod handle;
mod headers;
mod intake;
mod leaps;
mod outbox;
mod proposer;
mod reading;
mod search;
mod states;
mod steering;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::{Reply, StartError, System};
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::applying::Manifest;
use self::audit::Audit;
pub(crate) use self::deliveries::Delivery;
pub(crate) use self::door::Peer;
pub(crate) use self::error::Rejection;
pub(crate) use self::handle::Desk;
pub(crate) use self::headers::{bearer, host, session};
pub(crate) use self::intake::Intake;
pub use self::intake::Receipt;
use self::outbox::Outbox;
pub(crate) use self::reading::Consistency;
pub(crate) use self::search::Search;
pub(crate) use self::steering::Replay;

use crate::catalog::{Answer, Change, Changed, Origin, Refusal, Verdict};
use crate::clock::ClusterClock;
use crate::consensus::{Group, Role, Unanswered};
use crate::fleet::Tip;
use crate::model::{Entropy, Kind, LogIndex, Timestamp, TopicId, limits};
use crate::storage::{Fill, Store};

struct Topics {
    log: Box<dyn Log>,
    outbox: Outbox,
    /// A chunk is sealed once its frames reach this size.
    chunk_bytes: u64,
}

#[derive(Debug)]
enum Request {
    Publish(Publication),
    /// With its record for the audit topic.
    Change(Box<Change>, Audit, Reply<Result<Result<Changed, Refusal>, Unanswered>>),
    Role(Role),
    Answered(Ticket, Result<Answer, Unanswered>),
    Grown,
    Sealed,
    Trimmed,
}

struct Publication {
    record: Vec<u8>,
    /// When its last byte came, on the machine's clock.
    since: Duration,
    /// `None` if its sender has been answered already.
    reply: Option<Reply<Result<Verdict, Unanswered>>>,
    room: Option<OwnedSemaphorePermit>,
}

impl fmt::Debug for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.record.len())
    }
}

/// Names one proposal of one batch or change.
#[derive(Clone, Copy, PartialEq)]
struct Ticket {
    sequence: u64,
    attempt: u32,
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}.{}", self.sequence, self.attempt)
    }
}

/// A topic that has events.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Age {
    topic: TopicId,
    revision: LogIndex,
    oldest: Timestamp,
    retention: Duration,
}

/// The replicated log. The first three only enqueue, and the last two only read memory.
#[cfg_attr(test, mockall::automock)]
trait Log: Send {
    /// Answers `Answered`, unless the leader is cut off.
    fn propose(&self, ticket: Ticket, kind: Kind, data: Bytes);
    /// Answers `Sealed`, whether or not it worked.
    fn seal(&self);
    /// Gives up what was older than its retention at `now`. Answers `Trimmed` likewise.
    fn trim(&self, topics: Vec<Age>, now: Timestamp);
    fn fill(&self) -> Fill;
    fn ages(&self) -> Vec<Age>;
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
    tip: Tip,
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
        group.report_to(scope, Request::Role);
        scope.spawn("growth", proposer::report_growth(store.clone(), scope.address().clone()));
        let log = proposer::Proposer {
            scope: scope.clone(),
            store: store.clone(),
            group: group.clone(),
            clocks: clocks.clone(),
        };
        let outbox = Outbox::new(Origin { node: store.node(), boot: entropy() });
        Topics { log: Box::new(log), outbox, chunk_bytes }
    });
    started.await.map(|_| desk)
}
