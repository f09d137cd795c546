//! The states in which a node that is not yet a member gets into a cluster. `Founding` creates a
//! new cluster, `Applying` asks an existing one to admit the node, and `Surveying` chooses between
//! founding and joining from a configured list of peers.

use std::collections::BTreeMap;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Cx, Running};
use crate::model::{Member, Members, NodeId, limits};
use crate::nodes::request::NodeStatus;
use crate::nodes::{JoinMethod, MembershipError, NodesMessage, NodesSubsystem};

/// The parent of the three states. It handles success, and any failure that its child does not
/// retry.
#[derive(Debug, Default)]
pub(in crate::nodes) struct Joining {
    /// The last logged reason for waiting, so that it is not logged at every retry.
    last_warning: String,
}

impl State<NodesSubsystem> for Joining {
    type Parent = Running;

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Joined) => cx.subsystem.goto_role_state(),
            Message(NodesMessage::JoinFailed(why)) => {
                cx.subsystem.io.fail_start(&why.to_string());
                // With a list of peers, `start` has already returned and cannot report the error.
                // So fail the actor.
                if let Some(JoinMethod::Peers { .. }) = cx.subsystem.join_method {
                    Panic(why.to_string())
                } else {
                    Stopped
                }
            }
            other => Parent(other),
        }
    }
}

/// Logs `why` unless it was also the last reason, and sets the timeout for a retry.
fn retry_later(why: String, cx: Cx) -> Outcome<NodesSubsystem> {
    let joining = cx.ancestors.get::<Joining>();
    if joining.last_warning != why {
        cx.subsystem.io.warn(&format!("this node is waiting to join: {why}"));
        joining.last_warning = why;
    }
    cx.timeout(limits::JOIN_RETRY_DELAY);
    Handled
}

/// Writes the first entry of a new cluster with these members.
#[derive(Debug)]
pub(in crate::nodes) struct Founding(Members);

impl Founding {
    /// The members are this node and `others`. All are voters, except those configured as learners.
    pub(super) fn with_peers(
        nodes: &NodesSubsystem,
        others: impl IntoIterator<Item = (NodeId, Member)>,
    ) -> Self {
        let all: BTreeMap<_, _> =
            others.into_iter().chain([(nodes.id, nodes.me.clone())]).collect();
        let voters = all.iter().filter(|(_, member)| !member.learner).map(|(id, _)| *id).collect();
        Founding(Members { voters: vec![voters], nodes: all })
    }
}

impl State<NodesSubsystem> for Founding {
    type Parent = Joining;
    const READY: bool = false;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.found_cluster(self.0.clone());
    }
}

/// Asks the members at `addresses` to admit this node, which has a join token or is a former
/// member. Temporary failures are retried until `deadline`.
#[derive(Debug)]
pub(in crate::nodes) struct Applying {
    addresses: Vec<String>,
    deadline: Duration,
}

impl Applying {
    pub(super) fn new(addresses: Vec<String>) -> Self {
        Applying { addresses, deadline: Duration::ZERO }
    }

    fn send_request(&self, cx: Cx) {
        cx.subsystem.io.request_join(self.addresses.clone(), cx.subsystem.me.clone());
    }
}

impl State<NodesSubsystem> for Applying {
    type Parent = Joining;
    const READY: bool = false;

    fn enter(&mut self, cx: Cx) {
        self.deadline = cx.now() + limits::JOIN_TIMEOUT;
        self.send_request(cx);
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::JoinFailed(MembershipError::Later(why)))
                if cx.now() < self.deadline =>
            {
                retry_later(why, cx)
            }
            Timeout => {
                self.send_request(cx);
                Handled
            }
            other => Parent(other),
        }
    }
}

/// Asks each configured peer for its status, and joins if any is in a cluster. A new cluster is
/// founded only when every peer says that it is in none, because a peer that does not answer may
/// hold an existing cluster's data.
#[derive(Debug)]
pub(in crate::nodes) struct Surveying;

impl Surveying {
    /// Decides from the peers' answers whether to join, to found a cluster, or to wait.
    fn handle_answers(
        answers: Vec<(String, Result<NodeStatus, String>)>,
        cx: Cx,
    ) -> Outcome<NodesSubsystem> {
        let nodes = &mut *cx.subsystem;
        let mut others = BTreeMap::new();
        let mut failures = Vec::new();
        for (address, answer) in answers {
            match answer {
                Ok(status) if status.id != nodes.id => {
                    _ = others.insert(status.id, (address, status))
                }
                // This node has reached itself, so it now knows its own address.
                Ok(_)
                    if matches!(
                        nodes.join_method,
                        Some(JoinMethod::Peers { advertised: false, .. })
                    ) =>
                {
                    nodes.io.advertise(&address);
                    nodes.me.address = address;
                }
                Ok(_) => {}
                Err(why) => failures.push(format!("{address}: {why}")),
            }
        }
        if nodes.me.address.parse::<std::net::SocketAddr>().is_ok_and(|it| it.ip().is_unspecified())
        {
            return retry_later(
                format!(
                    "it has not found itself among its peers, and has no advertise. {}",
                    failures.join("; ")
                ),
                cx,
            );
        }
        let member_addresses = Vec::from_iter(
            others.values().filter(|(_, it)| it.founded).map(|(address, _)| address.clone()),
        );
        if !member_addresses.is_empty() {
            nodes.io.request_join(member_addresses, nodes.me.clone());
            return Handled;
        }
        if !failures.is_empty() {
            return retry_later(failures.join("; "), cx);
        }
        let founding = Founding::with_peers(
            nodes,
            others.into_iter().map(|(id, (address, it))| (id, Member { address, ..it.member })),
        );
        let names =
            std::collections::BTreeSet::from_iter(founding.0.nodes.values().map(|it| &it.name));
        match founding.0.voters[0].first() {
            _ if names.len() < founding.0.nodes.len() => {
                retry_later("two of the peers have the same name".into(), cx)
            }
            // The voter with the lowest id founds the cluster. The others join at a later survey.
            Some(first) if *first == nodes.id => goto(founding),
            Some(_) => {
                cx.timeout(limits::JOIN_RETRY_DELAY);
                Handled
            }
            None => retry_later("all of the peers are learners".into(), cx),
        }
    }
}

impl State<NodesSubsystem> for Surveying {
    type Parent = Joining;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.survey();
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Surveyed(answers)) => Surveying::handle_answers(answers, cx),
            Message(NodesMessage::JoinFailed(why)) => retry_later(why.to_string(), cx),
            Timeout => goto(Surveying),
            other => Parent(other),
        }
    }
}
