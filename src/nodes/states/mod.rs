//! A node's life as a member. [`joining`] comes before it, and [`leading`] has the leader's duties.

mod joining;
mod leading;

use std::collections::BTreeMap;

use nightdesk_states::prelude::*;

use self::joining::{Applying, Founding, Surveying};
use self::leading::Leading;
use super::{JoinMethod, MembershipError, NodesMessage, NodesSubsystem};
use crate::consensus::{NoLeader, Role};
use crate::model::{NodeId, limits};
use crate::network::PeerEvent;

type Cx<'a, 'b> = &'a mut Context<'b, NodesSubsystem>;

impl Subsystem for NodesSubsystem {
    const NAME: &'static str = "nodes";
    type Message = NodesMessage;

    fn initial(&mut self) -> Target<Self> {
        match &self.way {
            None => Electing.into(),
            Some(JoinMethod::Alone(_)) => Founding::among(self, []).into(),
            Some(JoinMethod::Invited(token)) => Applying::at(token.addresses.clone()).into(),
            Some(JoinMethod::Again(addresses)) => Applying::at(addresses.clone()).into(),
            Some(JoinMethod::Peers { .. }) => Surveying.into(),
        }
    }
}

impl NodesSubsystem {
    /// Takes news into the view, and gives back any other event.
    fn note(&mut self, event: Event<NodesMessage>) -> Option<Event<NodesMessage>> {
        let view = &mut self.view;
        match event {
            Message(NodesMessage::Role(role)) => view.role = role,
            Message(NodesMessage::Members(members)) => {
                (view.members, view.hearsay) = (members, BTreeMap::new())
            }
            Message(NodesMessage::Peer(PeerEvent::Heard(hello))) => {
                _ = view.heard.insert(hello.node, hello)
            }
            Message(NodesMessage::Peer(PeerEvent::Up(peer))) => _ = view.up.insert(peer),
            Message(NodesMessage::Peer(PeerEvent::Down(peer))) => _ = view.up.remove(&peer),
            other => return Some(other),
        }
        None
    }

    /// A node's own word on its address beats the log's, or one that has moved could not be reached
    /// to change that. A new node knows its leader before it knows the members.
    fn keep_peers(&self) {
        let view = &self.view;
        let mut peers = view.members.addresses();
        // The members in a log that is being filled are those of long ago.
        if !peers.contains_key(&self.id) || self.cluster.is_abstaining() {
            peers.extend(self.cluster.contacts());
        } else {
            self.cluster.remember(view.members.clone());
        }
        peers.extend(view.hearsay.clone());
        for (id, hello) in &view.heard {
            if peers.contains_key(id)
                || matches!(view.role, Role::Following { leader, .. } if leader == *id)
            {
                peers.insert(*id, hello.address.clone());
            }
        }
        peers.remove(&self.id);
        self.cluster.keep(peers);
    }

    fn state_of_role(&self) -> Outcome<NodesSubsystem> {
        match self.view.role {
            Role::Leaderless => goto(Electing),
            Role::Following { .. } => goto(Following),
            Role::Leading { .. } => goto(Leading::default()),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Running;

impl State<NodesSubsystem> for Running {
    type Parent = Top;

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match cx.subsystem.note(event) {
            Some(Message(NodesMessage::Motion(_, reply))) => {
                reply.send(Err(MembershipError::later(NoLeader)))
            }
            // Anything else is the answer to what an earlier state asked.
            Some(Message(_)) | None => {}
            Some(other) => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug, Default)]
pub(super) struct Member;

impl State<NodesSubsystem> for Member {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.keep_peers();
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        let (nodes, role) = (&mut *cx.subsystem, matches!(event, Message(NodesMessage::Role(_))));
        match event {
            // Sooner than a timeout would, and the engine ignores it unless that node led.
            Message(NodesMessage::Peer(PeerEvent::Gone(peer))) => nodes.cluster.succeed(peer),
            Message(
                NodesMessage::Role(_)
                | NodesMessage::Members(_)
                | NodesMessage::Peer(PeerEvent::Heard(_)),
            ) => {
                nodes.note(event);
                nodes.keep_peers();
            }
            other => return Parent(other),
        }
        if role { nodes.state_of_role() } else { Handled }
    }
}

/// A node that finds no leader asks around: it may have been removed, or both may have moved.
#[derive(Debug)]
pub(super) struct Electing;

impl State<NodesSubsystem> for Electing {
    type Parent = Member;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::LEADERLESS_POLL_INTERVAL);
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Timeout => cx.subsystem.cluster.poll(),
            Message(NodesMessage::Polled(standings)) => {
                let nodes = &mut *cx.subsystem;
                if standings.iter().any(|it| it.leads && !it.members.contains_key(&nodes.id)) {
                    return goto(Removed);
                }
                let ahead = standings.into_iter().filter(|it| it.applied > nodes.cluster.applied());
                if let Some(furthest) = ahead.max_by_key(|it| it.applied) {
                    nodes.view.heard.retain(|id, _| nodes.view.up.contains(id));
                    nodes.view.hearsay = furthest.members;
                    nodes.keep_peers();
                }
                cx.timeout(limits::LEADERLESS_POLL_INTERVAL);
            }
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Following;

impl State<NodesSubsystem> for Following {
    type Parent = Member;
}

#[derive(Debug)]
pub(super) struct Removed;

impl State<NodesSubsystem> for Removed {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.cluster.keep(Default::default());
        cx.subsystem.cluster.warn("this node has been removed from its cluster; stop it, and empty its data folder before it joins again");
    }
}

/// The leader is to stop, and waits for its heir to take over.
#[derive(Debug)]
pub(super) struct Leaving(NodeId);

impl State<NodesSubsystem> for Leaving {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.cluster.hand_over(self.0);
        cx.timeout(crate::model::limits::HANDOVER_TIMEOUT);
    }

    fn handle(&mut self, event: Event<NodesMessage>, _: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Role(Role::Following { .. })) | Timeout => Stopped,
            other => Parent(other),
        }
    }
}
