//! The states of the network subsystem. They keep one child actor running for each peer that this
//! node should be connected to, and limit how often refused incoming connections are logged.

use std::collections::{BTreeMap, BTreeSet};

use nightdesk_states::prelude::*;

use super::{NetworkMessage, NetworkSubsystem};
use crate::model::{NodeId, limits};

/// How many different refusals are logged in one `REFUSAL_LOG_INTERVAL`.
const MAX_WARNINGS_PER_INTERVAL: usize = 64;

impl Subsystem for NetworkSubsystem {
    const NAME: &'static str = "network";
    type Message = NetworkMessage;

    fn initial(&mut self) -> Target<Self> {
        Bound.into()
    }
}

/// The parent state, which starts and stops the peers' actors. A peer never has two actors: when
/// its address changes, the new actor starts only after the old one has ended.
#[derive(Debug, Default)]
pub(super) struct Running {
    /// The peers to be connected to, with their addresses.
    wanted: BTreeMap<NodeId, String>,
    /// The peers that have an actor, including one that is stopping.
    alive: BTreeSet<NodeId>,
}

impl State<NetworkSubsystem> for Running {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<NetworkMessage>,
        cx: &mut Context<NetworkSubsystem>,
    ) -> Outcome<NetworkSubsystem> {
        let io = &mut cx.subsystem.io;
        match event {
            Message(NetworkMessage::SetPeers(wanted)) => {
                let outdated =
                    self.wanted.iter().filter(|(id, address)| wanted.get(id) != Some(address));
                outdated.for_each(|(id, _)| io.disconnect(*id));
                self.wanted = wanted;
            }
            Message(NetworkMessage::PeerActorEnded(peer)) => _ = self.alive.remove(&peer),
            Message(NetworkMessage::MemberConnected(peer)) => io.retry_now(peer),

            other => return Parent(other),
        }
        self.wanted
            .iter()
            .filter(|(id, _)| self.alive.insert(**id))
            .for_each(|(id, address)| io.connect(*id, address));
        Handled
    }
}

/// The peer port is open, if there is one, but connections are not accepted yet.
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

/// Incoming connections are accepted.
#[derive(Debug, Default)]
pub(super) struct Listening {
    /// The caller's address and the reason, for each refusal that was logged in this interval.
    warned: BTreeSet<(String, String)>,
}

impl State<NetworkSubsystem> for Listening {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<NetworkSubsystem>) {
        cx.subsystem.io.listen();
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
                if self.warned.len() < MAX_WARNINGS_PER_INTERVAL
                    && self.warned.insert((from.clone(), why.clone()))
                {
                    cx.subsystem.io.warn(&from, &why);
                }
            }
            Timeout => self.warned.clear(),
            other => return Parent(other),
        }
        Handled
    }
}
