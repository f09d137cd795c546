//! Agreement on the log, by openraft. No other folder names that crate, and none of its types is
//! stored or sent.

mod engine;
mod log;
mod machine;
mod network;
mod states;
#[cfg(test)]
pub(crate) mod tests;
mod types;

use std::sync::Arc;

use bytes::Bytes;
use nightdesk_actors::{Policy, Scope, StartError, System};
use nightdesk_states::{Clock, Subsystem};
use tokio::sync::{mpsc, watch};

use self::engine::{OpenRaft, RaftSlot};
use self::types::{Callback, Command};
use crate::catalog::Answer;
use crate::model::{Kind, LogIndex, NodeId, limits};
use crate::storage::Store;

/// Who takes proposals now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Leaderless,
    /// This node, which has applied all that earlier terms committed.
    Leading {
        term: u64,
    },
    Following {
        leader: NodeId,
        term: u64,
    },
}

/// Why a proposal has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unanswered {
    /// It is in no log, and never will be.
    NotTaken,
    /// It may have been committed, or be committed yet.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no leader that a majority of the nodes follows")]
pub(crate) struct NoLeader;

struct Consensus {
    engine: Box<dyn Engine>,
}

#[derive(Debug)]
enum Request {
    Started,
    Observed(Role),
    /// The two newest checkpoints are of these seals.
    Checkpointed {
        newer: LogIndex,
        older: Option<LogIndex>,
    },
    Compacted,
    Failed(String),
    ShutDown,
}

/// The Raft engine. A call only enqueues, and `Failed` may come at any time.
#[cfg_attr(test, mockall::automock)]
trait Engine: Send {
    /// Answers `Started`, and from then on tells of roles and checkpoints.
    fn start(&self);
    /// Lets the rest of the node know.
    fn announce(&self, role: Role);
    /// Takes the checkpoint at `snapshot` for its snapshot, purges the log up to `purge`, and
    /// answers `Compacted`.
    fn compact(&self, snapshot: LogIndex, purge: Option<LogIndex>);
    /// Answers `ShutDown`.
    fn shut_down(&self);
}

/// The way to the replicated log for the layers above.
#[derive(Clone)]
pub(crate) struct Group {
    /// Unbounded, since each proposer bounds what it has under way.
    proposals: mpsc::UnboundedSender<(Command, Callback<types::WriteResult>)>,
    role: watch::Receiver<Role>,
    raft: RaftSlot,
    clock: Arc<dyn Clock>,
}

impl Group {
    /// Only a leader takes it. `done` is called once, and must only enqueue.
    pub(crate) fn propose(
        &self,
        kind: Kind,
        data: Bytes,
        done: impl FnOnce(Result<Answer, Unanswered>) + Send + Sync + 'static,
    ) {
        let command = Command { time: self.clock.wall().into(), kind, data };
        let _ =
            self.proposals.send((command, Callback::new(|result| done(types::answer_of(result)))));
    }

    pub(crate) fn role(&self) -> Role {
        *self.role.borrow()
    }

    /// Tells the actor of `scope` the role now, and whenever it has changed.
    pub(crate) fn report_to<S: Subsystem>(
        &self,
        scope: &Scope<S>,
        message: fn(Role) -> S::Message,
    ) {
        let (mut role, address) = (self.role.clone(), scope.address().clone());
        address.tell(message(*role.borrow_and_update()));
        scope.spawn("role watch", async move {
            while role.changed().await.is_ok() {
                address.tell(message(*role.borrow_and_update()));
            }
            address.tell(message(Role::Leaderless));
        });
    }

    /// Returns when consensus has stopped.
    pub(crate) async fn ended(&self) {
        let _ = self.role.clone().wait_for(|_| false).await;
    }

    /// Returns once this node has applied everything that was acknowledged before the call.
    pub(crate) async fn catch_up(&self) -> Result<(), NoLeader> {
        let mut role = self.role.clone();
        let attempts = async {
            loop {
                role.wait_for(|role| *role != Role::Leaderless).await.map_err(|_| NoLeader)?;
                if self.raft.confirm().await.is_ok() {
                    return Ok(());
                }
                role.changed().await.map_err(|_| NoLeader)?;
            }
        };
        tokio::time::timeout(limits::HOLD, attempts).await.unwrap_or(Err(NoLeader))
    }
}

/// Returns once the node leads, and so has applied its whole log.
pub(crate) async fn start(system: &System, store: Store) -> Result<Group, StartError> {
    let ((proposals, inbox), (announcer, role)) =
        (mpsc::unbounded_channel(), watch::channel(Role::Leaderless));
    let group = Group { proposals, role, raft: RaftSlot::default(), clock: system.clock() };
    let (raft, mut once) = (group.raft.clone(), Some((inbox, announcer)));
    let actor = system.actor().policy(Policy::Stop).start_deadline(limits::REPLAY);
    let started = actor.start(move |scope| {
        let (inbox, announcer) = once.take().expect("consensus is never restarted");
        Consensus {
            engine: Box::new(OpenRaft::new(scope, store.clone(), raft.clone(), inbox, announcer)),
        }
    });
    started.await.map(|_| group)
}
