//! Which peers have an actor, and which refusals are worth a line in the log.

use std::collections::{BTreeMap, BTreeSet};

use nightdesk_states::prelude::*;

use super::{NetworkMessage, NetworkSubsystem};
use crate::model::{NodeId, limits};

const WARNINGS: usize = 64;

impl Subsystem for NetworkSubsystem {
    const NAME: &'static str = "network";
    type Message = NetworkMessage;

    fn initial(&mut self) -> Target<Self> {
        Bound.into()
    }
}

/// A peer never has two actors: one for a new address starts when the last has ended.
#[derive(Debug, Default)]
pub(super) struct Running {
    wanted: BTreeMap<NodeId, String>,
    alive: BTreeSet<NodeId>,
}

impl State<NetworkSubsystem> for Running {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<NetworkMessage>,
        cx: &mut Context<NetworkSubsystem>,
    ) -> Outcome<NetworkSubsystem> {
        let board = &mut cx.subsystem.board;
        match event {
            Message(NetworkMessage::Peers(wanted)) => {
                let outdated =
                    self.wanted.iter().filter(|(id, address)| wanted.get(id) != Some(address));
                outdated.for_each(|(id, _)| board.disconnect(*id));
                self.wanted = wanted;
            }
            Message(NetworkMessage::Ended(peer)) => _ = self.alive.remove(&peer),
            Message(NetworkMessage::Heard(peer)) => board.hurry(peer),
            Stop => return if self.alive.is_empty() { Stopped } else { goto(Closing) },
            other => return Parent(other),
        }
        self.wanted
            .iter()
            .filter(|(id, _)| self.alive.insert(**id))
            .for_each(|(id, address)| board.connect(*id, address));
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Bound;

impl State<NetworkSubsystem> for Bound {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<NetworkMessage>,
        _: &mut Context<NetworkSubsystem>,
    ) -> Outcome<NetworkSubsystem> {
        match event {
            Message(NetworkMessage::Listen) => goto(Listening::default()),
            other => Parent(other),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Listening {
    warned: BTreeSet<(String, String)>,
}

impl State<NetworkSubsystem> for Listening {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<NetworkSubsystem>) {
        cx.subsystem.board.listen();
    }

    fn handle(
        &mut self,
        event: Event<NetworkMessage>,
        cx: &mut Context<NetworkSubsystem>,
    ) -> Outcome<NetworkSubsystem> {
        match event {
            Message(NetworkMessage::Refused { from, why }) => {
                if self.warned.is_empty() {
                    cx.timeout(limits::REFUSAL_LOG_INTERVAL);
                }
                if self.warned.len() < WARNINGS && self.warned.insert((from.clone(), why.clone())) {
                    cx.subsystem.board.warn(&from, &why);
                }
            }
            Timeout => self.warned.clear(),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Closing;

impl State<NetworkSubsystem> for Closing {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<NetworkSubsystem>) {
        cx.ancestors
            .get::<Running>()
            .alive
            .iter()
            .for_each(|peer| cx.subsystem.board.disconnect(*peer));
    }

    fn handle(
        &mut self,
        event: Event<NetworkMessage>,
        cx: &mut Context<NetworkSubsystem>,
    ) -> Outcome<NetworkSubsystem> {
        let Message(NetworkMessage::Ended(peer)) = event else { return Handled };
        let alive = &mut cx.ancestors.get::<Running>().alive;
        alive.remove(&peer);
        if alive.is_empty() { Stopped } else { Handled }
    }
}
