//! The engine's life, and when its log is shortened.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Consensus, ConsensusMessage, Role};
use crate::model::{LogId, LogIndex, NodeId};

/// Runs for as long as the node abstains.
const TALLY: &str = "tally";
const TALLY_PERIOD: Duration = Duration::from_millis(200);

impl Subsystem for Consensus {
    const NAME: &'static str = "consensus";
    type Message = ConsensusMessage;

    fn initial(&mut self) -> Target<Self> {
        Starting.into()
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
                    cx.start_timer(TALLY, TALLY_PERIOD);
                }
                goto(Electing)
            }
            Message(ConsensusMessage::Failed(cause)) => Panic(cause),
            other => Postpone(other),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Running {
    compacting: bool,
    /// The checkpoints that have come since.
    pending: Option<(LogIndex, Option<LogIndex>)>,
}

impl State<Consensus> for Running {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<ConsensusMessage>,
        cx: &mut Context<Consensus>,
    ) -> Outcome<Consensus> {
        match event {
            Message(ConsensusMessage::Observed(role)) => {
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
        cx.start_timer(TALLY, TALLY_PERIOD);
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
            cx.start_timer(TALLY, TALLY_PERIOD);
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
