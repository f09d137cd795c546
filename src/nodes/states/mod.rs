//! The state machine of the nodes subsystem. A member is in `Electing`, `Following` or `Leading`,
//! according to its Raft role, and in each it tells the network which peers to connect to.
//! [`joining`] has the states of a node that is not yet a member, and [`leading`] has the leader's
//! state.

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
        match &self.join_method {
            None => Electing.into(),
            Some(JoinMethod::Alone(_)) => Founding::with_peers(self, []).into(),
            Some(JoinMethod::Invited(token)) => Applying::new(token.addresses.clone()).into(),
            Some(JoinMethod::Rejoin(addresses)) => Applying::new(addresses.clone()).into(),
            Some(JoinMethod::Peers { .. }) => Surveying.into(),
        }
    }
}

impl NodesSubsystem {
    /// Records a report about the role, the members or a peer in `view`. Returns any other event.
    fn update_view(&mut self, event: Event<NodesMessage>) -> Option<Event<NodesMessage>> {
        let view = &mut self.view;
        match event {
            Message(NodesMessage::Role(role)) => view.role = role,
            Message(NodesMessage::Members(members)) => {
                (view.members, view.reported_addresses) = (members, BTreeMap::new())
            }
            Message(NodesMessage::Peer(PeerEvent::HelloReceived(hello))) => {
                _ = view.hellos.insert(hello.node, hello)
            }
            Message(NodesMessage::Peer(PeerEvent::Up(peer))) => _ = view.connected.insert(peer),
            Message(NodesMessage::Peer(PeerEvent::Down(peer))) => _ = view.connected.remove(&peer),
            other => return Some(other),
        }
        None
    }

    /// Tells the network which peers to connect to, and saves the members if they are current.
    ///
    /// The address in a peer's own hello overrides the one in the log. Otherwise a peer that has
    /// moved could not be reached, and its address in the log could never be updated. The leader is
    /// included even if it is not among the members, because a new node learns of its leader first.
    fn update_peers(&self) {
        let view = &self.view;
        let mut peers = view.members.addresses();
        // While this node is still receiving the log, the members in it may be out of date. So add
        // the saved contacts.
        if !peers.contains_key(&self.id) || self.io.is_abstaining() {
            peers.extend(self.io.contacts());
        } else {
            self.io.save_contacts(view.members.clone());
        }
        peers.extend(view.reported_addresses.clone());
        for (id, hello) in &view.hellos {
            if peers.contains_key(id)
                || matches!(view.role, Role::Following { leader, .. } if leader == *id)
            {
                peers.insert(*id, hello.address.clone());
            }
        }
        peers.remove(&self.id);
        self.io.set_peers(peers);
    }

    /// The transition to the state that matches the node's Raft role.
    fn goto_role_state(&self) -> Outcome<NodesSubsystem> {
        match self.view.role {
            Role::Leaderless => goto(Electing),
            Role::Following { .. } => goto(Following),
            Role::Leading { .. } => goto(Leading::default()),
        }
    }
}

/// The root state. It updates `view`, and rejects the requests that only a leader can grant.
#[derive(Debug, Default)]
pub(super) struct Running;

impl State<NodesSubsystem> for Running {
    type Parent = Top;

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match cx.subsystem.update_view(event) {
            Some(Message(NodesMessage::ChangeRequested(_, reply))) => {
                reply.send(Err(MembershipError::later(NoLeader)))
            }
            // Any other message is a late answer to an earlier state, or matters only to a leader.
            Some(Message(_)) | None => {}
            Some(other) => return Parent(other),
        }
        Handled
    }
}

/// The node belongs to a cluster. This parent state follows changes of its role and its peers.
#[derive(Debug, Default)]
pub(super) struct Member;

impl State<NodesSubsystem> for Member {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.update_peers();
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        let nodes = &mut *cx.subsystem;
        let role_changed = matches!(event, Message(NodesMessage::Role(_)));
        match event {
            // The peer's process has ended. If it was the leader, start an election without waiting
            // for the election timeout.
            Message(NodesMessage::Peer(PeerEvent::ConnectionRefused(peer))) => {
                nodes.io.replace_dead_leader(peer)
            }
            Message(
                NodesMessage::Role(_)
                | NodesMessage::Members(_)
                | NodesMessage::Peer(PeerEvent::HelloReceived(_)),
            ) => {
                nodes.update_view(event);
                nodes.update_peers();
            }
            other => return Parent(other),
        }
        if role_changed { nodes.goto_role_state() } else { Handled }
    }
}

/// The node knows of no leader. Raft runs the election, while this state polls the other members:
/// this node may have been removed, or it and the leader may both have changed address.
#[derive(Debug)]
pub(super) struct Electing;

impl State<NodesSubsystem> for Electing {
    type Parent = Member;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::LEADERLESS_POLL_INTERVAL);
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Timeout => cx.subsystem.io.poll_members(),
            Message(NodesMessage::Polled(statuses)) => {
                let nodes = &mut *cx.subsystem;
                let lists_this_node =
                    |it: &&super::request::NodeStatus| it.members.contains_key(&nodes.id);
                // A leader that has been cut off since before this node joined does not list it either.
                let listed_at = statuses.iter().filter(lists_this_node).map(|it| it.applied).max();
                let known = listed_at.unwrap_or_default().max(nodes.io.applied_index());
                if statuses
                    .iter()
                    .any(|it| it.leads && !lists_this_node(&it) && it.applied >= known)
                {
                    return goto(Removed);
                }
                let ahead = statuses.into_iter().filter(|it| it.applied > nodes.io.applied_index());
                if let Some(furthest) = ahead.max_by_key(|it| it.applied) {
                    nodes.view.hellos.retain(|id, _| nodes.view.connected.contains(id));
                    nodes.view.reported_addresses = furthest.members;
                    nodes.update_peers();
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

/// A leader has reported that this node is not a member. The node disconnects from all peers. It
/// returns if a leader sends it entries, because the one that made the report may have been out of date.
#[derive(Debug)]
pub(super) struct Removed;

impl State<NodesSubsystem> for Removed {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.set_peers(Default::default());
        cx.subsystem.io.warn("this node has been removed from its cluster; stop it, and empty its data folder before it joins again");
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        let Message(NodesMessage::Role(Role::Following { .. } | Role::Leading { .. })) = event
        else {
            return Parent(event);
        };
        cx.subsystem
            .io
            .warn("this node is a member after all; the report of its removal was out of date");
        cx.subsystem.update_view(event);
        cx.subsystem.goto_role_state()
    }
}

/// The leader is stopping. It hands leadership to this node id, and waits until it sees a new
/// leader or `HANDOVER_TIMEOUT` has passed.
#[derive(Debug)]
pub(super) struct Leaving(NodeId);

impl State<NodesSubsystem> for Leaving {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.hand_over(self.0);
        cx.timeout(crate::model::limits::HANDOVER_TIMEOUT);
    }

    fn handle(&mut self, event: Event<NodesMessage>, _: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Role(Role::Following { .. })) | Timeout => Stopped,
            other => Parent(other),
        }
    }
}
