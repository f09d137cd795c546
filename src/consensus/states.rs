//! The engine's life, and when its log is shortened.

use nightdesk_states::prelude::*;

use super::{Consensus, Request, Role};
use crate::model::LogIndex;

impl Subsystem for Consensus {
    const NAME: &'static str = "consensus";
    type Message = Request;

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

    fn handle(&mut self, event: Event<Request>, _: &mut Context<Consensus>) -> Outcome<Consensus> {
        match event {
            Message(Request::Started) => goto(Electing),
            Message(Request::Failed(cause)) => Panic(cause),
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

    fn handle(&mut self, event: Event<Request>, cx: &mut Context<Consensus>) -> Outcome<Consensus> {
        match event {
            Message(Request::Observed(role)) => {
                cx.subsystem.engine.announce(role);
                return match role {
                    Role::Leaderless => goto(Electing),
                    Role::Leading { .. } => goto(Leading),
                    Role::Following { .. } => goto(Following),
                };
            }
            Message(Request::Checkpointed { newer, older }) => self.pending = Some((newer, older)),
            Message(Request::Compacted) => self.compacting = false,
            Message(Request::Failed(cause)) => return Panic(cause),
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
}

#[derive(Debug)]
pub(super) struct Leading;

impl State<Consensus> for Leading {
    type Parent = Running;
}

#[derive(Debug)]
pub(super) struct Following;

impl State<Consensus> for Following {
    type Parent = Running;
}

#[derive(Debug)]
pub(super) struct Stopping;

impl State<Consensus> for Stopping {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Consensus>) {
        cx.subsystem.engine.announce(Role::Leaderless);
        cx.subsystem.engine.shut_down();
    }

    fn handle(&mut self, event: Event<Request>, _: &mut Context<Consensus>) -> Outcome<Consensus> {
        match event {
            Message(Request::ShutDown) => Stopped,
            _ => Handled,
        }
    }
}
