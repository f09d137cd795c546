//! The states of the consensus subsystem. They decide which role this node has, when a node that
//! abstains may vote again, and when the Raft log is compacted.
//!
//! A node abstains from elections while it may have lost acknowledged entries. Only such a node
//! polls the voters for where their logs end, so only it gets `VotersPolled`.

use nightdesk_states::prelude::*;

use super::{Consensus, ConsensusMessage, EngineState, EngineStatus, Role};
use crate::model::{LogId, LogIndex, NodeId, limits};

/// The timer for the next poll of the voters. It is restarted for as long as the node abstains.
const VOTER_POLL: &str = "tally";

impl Subsystem for Consensus {
    const NAME: &'static str = "consensus";
    type Message = ConsensusMessage;

    fn initial(&mut self) -> Target<Self> {
        Starting.into()
    }
}

/// The role that is published to the rest of the node. It is stricter than the Raft engine's own
/// state, in which a node stays the leader long after it was cut off.
pub(super) fn role_of(EngineStatus { term, leader, state }: EngineStatus) -> Role {
    match state {
        EngineState::Leader { has_applied_own_term: true, has_lease: true } => {
            Role::Leading { term }
        }
        EngineState::Follower { hears_leader: true } => Role::Following { leader, term },
        _ => Role::Leaderless,
    }
}

/// Waits for the Raft engine to start.
#[derive(Debug)]
pub(super) struct Starting;

impl State<Consensus> for Starting {
    type Parent = Top;
    const READY: bool = false;

    fn enter(&mut self, cx: &mut Context<Consensus>) {
        cx.subsystem.engine.start();
    }

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        match event {
            Message(ConsensusMessage::Started(abstaining)) => {
                if abstaining {
                    cx.start_timer(VOTER_POLL, limits::VOTER_POLL_INTERVAL);
                }
                goto(Electing)
            }
            Message(ConsensusMessage::Failed(cause)) => Panic(cause),
            other => Postpone(other),
        }
    }
}

/// The engine is running. This is the parent of one state for each role.
#[derive(Default)]
pub(super) struct Running {
    /// The role that was last published.
    role: Role,
    /// Whether the engine is taking a snapshot and purging its log.
    compacting: bool,
    /// The log indexes of the newest checkpoint and the one before it, if they await compaction.
    pending: Option<(LogIndex, Option<LogIndex>)>,
}

// The role is left out, because the child state shows it.
impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Running { compacting, pending, .. } = self;
        f.debug_struct("Running").field("compacting", compacting).field("pending", pending).finish()
    }
}

impl State<Consensus> for Running {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        match event {
            Message(ConsensusMessage::StatusChanged(status)) => {
                if role_of(status) != self.role {
                    cx.raise(ConsensusMessage::RoleChanged(role_of(status)));
                }
            }
            Message(ConsensusMessage::RoleChanged(role)) => {
                self.role = role;
                cx.subsystem.engine.publish_role(role);
                return match role {
                    Role::Leaderless => goto(Electing),
                    Role::Leading { .. } => goto(Leading),
                    Role::Following { leader, .. } => goto(Following { leader, target: None }),
                };
            }
            Message(ConsensusMessage::Checkpointed { newer, older }) => {
                self.pending = Some((newer, older))
            }
            Timer(VOTER_POLL) => cx.subsystem.engine.poll_voters(),
            Message(ConsensusMessage::LogCompacted) => self.compacting = false,
            Message(ConsensusMessage::Failed(cause)) => return Panic(cause),
            Stop => return goto(Stopping),
            other => return Parent(other),
        }
        // Purge only up to the older checkpoint, so that a follower that lags a little needs no
        // snapshot.
        if let Some((newer, older)) = self.pending.take_if(|_| !self.compacting) {
            self.compacting = true;
            cx.subsystem.engine.compact_log(newer, older);
        }
        Handled
    }
}

/// There is no leader. A node that abstains stands for election only if no voter has a newer log.
#[derive(Debug)]
pub(super) struct Electing;

impl State<Consensus> for Electing {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        let Message(ConsensusMessage::VotersPolled(log_ends)) = event else { return Parent(event) };
        if log_ends.own.is_some() && log_ends.allows_vote_for(log_ends.own) {
            cx.subsystem.engine.campaign();
        }
        cx.start_timer(VOTER_POLL, limits::VOTER_POLL_INTERVAL);
        Handled
    }
}

/// This node leads. If it abstains, it stops: it was elected with the newest log of all.
#[derive(Debug)]
pub(super) struct Leading;

impl State<Consensus> for Leading {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        let Message(ConsensusMessage::VotersPolled(_)) = event else { return Parent(event) };
        cx.subsystem.engine.stop_abstaining();
        Handled
    }
}

/// Another node leads. A node that abstains votes again once its log has reached `target`.
#[derive(Debug)]
pub(super) struct Following {
    leader: NodeId,
    /// Where the leader's log ended when the leader first answered a poll. Every entry that this
    /// node may have lost is at or before that position.
    target: Option<LogId>,
}

impl State<Consensus> for Following {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        let Message(ConsensusMessage::VotersPolled(log_ends)) = event else { return Parent(event) };
        self.target = self.target.or(log_ends.others.get(&self.leader).copied().flatten());
        if self.target.is_some() && log_ends.own >= self.target {
            cx.subsystem.engine.stop_abstaining();
        } else {
            cx.start_timer(VOTER_POLL, limits::VOTER_POLL_INTERVAL);
        }
        Handled
    }
}

/// Waits for the Raft engine to shut down.
#[derive(Debug)]
pub(super) struct Stopping;

impl State<Consensus> for Stopping {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Consensus>) {
        cx.subsystem.engine.publish_role(Role::Leaderless);
        cx.subsystem.engine.shut_down();
    }

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        _: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        match event {
            Message(ConsensusMessage::ShutDown) => Stopped,
            _ => Handled,
        }
    }
}
