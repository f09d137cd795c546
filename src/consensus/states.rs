//! The decisions of consensus: which role this node has, when a node that abstains may vote again,
//! and when the Raft log is shortened.

use nightdesk_states::prelude::*;

use super::{Consensus, ConsensusMessage, EngineState, EngineStatus, Role};
use crate::model::{LogId, LogIndex, NodeId, limits};

/// Runs for as long as the node abstains.
const TALLY: &str = "tally";

impl Subsystem for Consensus {
    const NAME: &'static str = "consensus";
    type Message = ConsensusMessage;

    fn initial(&mut self) -> Target<Self> {
        Starting.into()
    }
}

/// The role that the rest of the node is told. It is stricter than the engine's own, which goes on
/// calling a node the leader long after it was cut off.
pub(super) fn role_of(EngineStatus { term, leader, state }: EngineStatus) -> Role {
    match state {
        EngineState::Leader { has_applied_own_term: true, has_lease: true } => {
            Role::Leading { term }
        }
        EngineState::Follower { hears_leader: true } => Role::Following { leader, term },
        _ => Role::Leaderless,
    }
}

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
                    cx.start_timer(TALLY, limits::VOTER_POLL_INTERVAL);
                }
                goto(Electing)
            }
            Message(ConsensusMessage::Failed(cause)) => Panic(cause),
            other => Postpone(other),
        }
    }
}

#[derive(Default)]
pub(super) struct Running {
    /// The role that was last announced.
    role: Role,
    compacting: bool,
    /// The checkpoints that have come since.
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
            Message(ConsensusMessage::Sampled(status)) => {
                if role_of(status) != self.role {
                    cx.raise(ConsensusMessage::Observed(role_of(status)));
                }
            }
            Message(ConsensusMessage::Observed(role)) => {
                self.role = role;
                cx.subsystem.engine.announce(role);
                return match role {
                    Role::Leaderless => goto(Electing),
                    Role::Leading { .. } => goto(Leading),
                    Role::Following { leader, .. } => goto(Following { leader, mark: None }),
                };
            }
            Message(ConsensusMessage::Checkpointed { newer, older }) => {
                self.pending = Some((newer, older))
            }
            Timer(TALLY) => cx.subsystem.engine.tally(),
            Message(ConsensusMessage::Compacted) => self.compacting = false,
            Message(ConsensusMessage::Failed(cause)) => return Panic(cause),
            Stop => return goto(Stopping),
            other => return Parent(other),
        }
        // The log between the two stays, so that a follower which lags a little needs no snapshot.
        if let Some((newer, older)) = self.pending.take_if(|_| !self.compacting) {
            self.compacting = true;
            cx.subsystem.engine.compact(newer, older);
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Electing;

impl State<Consensus> for Electing {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        let Message(ConsensusMessage::Tallied(tally)) = event else { return Parent(event) };
        if tally.own.is_some() && tally.allows(tally.own) {
            cx.subsystem.engine.campaign();
        }
        cx.start_timer(TALLY, limits::VOTER_POLL_INTERVAL);
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Leading;

impl State<Consensus> for Leading {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        let Message(ConsensusMessage::Tallied(_)) = event else { return Parent(event) };
        cx.subsystem.engine.stop_abstaining();
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Following {
    leader: NodeId,
    /// Where the leader's log ended when it was first asked. That covers all that was lost.
    mark: Option<LogId>,
}

impl State<Consensus> for Following {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        let Message(ConsensusMessage::Tallied(tally)) = event else { return Parent(event) };
        self.mark = self.mark.or(tally.others.get(&self.leader).copied().flatten());
        if self.mark.is_some() && tally.own >= self.mark {
            cx.subsystem.engine.stop_abstaining();
        } else {
            cx.start_timer(TALLY, limits::VOTER_POLL_INTERVAL);
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Stopping;

impl State<Consensus> for Stopping {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Consensus>) {
        cx.subsystem.engine.announce(Role::Leaderless);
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
