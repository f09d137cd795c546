//! From an empty folder to a place in a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Cx, Running};
use crate::model::{Member, Members, NodeId, limits};
use crate::nodes::request::NodeStatus;
use crate::nodes::{JoinMethod, MembershipError, NodesMessage, NodesSubsystem};

#[derive(Debug, Default)]
pub(in crate::nodes) struct Joining {
    last_warning: String,
}

impl State<NodesSubsystem> for Joining {
    type Parent = Running;

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Joined) => cx.subsystem.state_of_role(),
            Message(NodesMessage::Rebuffed(why)) => {
                cx.subsystem.cluster.give_up(&why.to_string());
                // With peers, the start is over and nobody waits to hear of it.
                if let Some(JoinMethod::Peers { .. }) = cx.subsystem.way {
                    Panic(why.to_string())
                } else {
                    Stopped
                }
            }
            other => Parent(other),
        }
    }
}

/// Says why, unless it has just said so, and tries again in a moment.
fn wait(why: String, cx: Cx) -> Outcome<NodesSubsystem> {
    let joining = cx.ancestors.get::<Joining>();
    if joining.last_warning != why {
        cx.subsystem.cluster.warn(&format!("this node is waiting to join: {why}"));
        joining.last_warning = why;
    }
    cx.timeout(limits::JOIN_RETRY_DELAY);
    Handled
}

#[derive(Debug)]
pub(in crate::nodes) struct Founding(Members);

impl Founding {
    pub(super) fn among(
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
        cx.subsystem.cluster.found(self.0.clone());
    }
}

/// With a token.
#[derive(Debug)]
pub(in crate::nodes) struct Applying {
    addresses: Vec<String>,
    deadline: Duration,
}

impl Applying {
    pub(super) fn at(addresses: Vec<String>) -> Self {
        Applying { addresses, deadline: Duration::ZERO }
    }

    fn apply(&self, cx: Cx) {
        cx.subsystem.cluster.apply(self.addresses.clone(), cx.subsystem.me.clone());
    }
}

impl State<NodesSubsystem> for Applying {
    type Parent = Joining;
    const READY: bool = false;

    fn enter(&mut self, cx: Cx) {
        self.deadline = cx.now() + limits::JOIN_TIMEOUT;
        self.apply(cx);
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Rebuffed(MembershipError::Later(why)))
                if cx.now() < self.deadline =>
            {
                wait(why, cx)
            }
            Timeout => {
                self.apply(cx);
                Handled
            }
            other => Parent(other),
        }
    }
}

/// With a list of peers. A cluster is founded only when all of them say that they are in none,
/// since one that is silent may hold the data of years.
#[derive(Debug)]
pub(in crate::nodes) struct Surveying;

impl Surveying {
    fn conclude(
        answers: Vec<(String, Result<NodeStatus, String>)>,
        cx: Cx,
    ) -> Outcome<NodesSubsystem> {
        let nodes = &mut *cx.subsystem;
        let (mut others, mut silent) = (BTreeMap::new(), Vec::new());
        for (address, answer) in answers {
            match answer {
                Ok(standing) if standing.id != nodes.id => {
                    _ = others.insert(standing.id, (address, standing))
                }
                Ok(_) if matches!(nodes.way, Some(JoinMethod::Peers { advertised: false, .. })) => {
                    nodes.cluster.advertise(&address);
                    nodes.me.address = address;
                }
                Ok(_) => {}
                Err(why) => silent.push(format!("{address}: {why}")),
            }
        }
        if nodes.me.address.parse::<std::net::SocketAddr>().is_ok_and(|it| it.ip().is_unspecified())
        {
            return wait(
                format!(
                    "it has not found itself among its peers, and has no advertise. {}",
                    silent.join("; ")
                ),
                cx,
            );
        }
        let founded = Vec::from_iter(
            others.values().filter(|(_, it)| it.founded).map(|(address, _)| address.clone()),
        );
        if !founded.is_empty() {
            nodes.cluster.apply(founded, nodes.me.clone());
            return Handled;
        }
        if !silent.is_empty() {
            return wait(silent.join("; "), cx);
        }
        let founding = Founding::among(
            nodes,
            others.into_iter().map(|(id, (address, it))| (id, Member { address, ..it.member })),
        );
        let names =
            std::collections::BTreeSet::from_iter(founding.0.nodes.values().map(|it| &it.name));
        match founding.0.voters[0].first() {
            _ if names.len() < founding.0.nodes.len() => {
                wait("two of the peers have the same name".into(), cx)
            }
            Some(first) if *first == nodes.id => goto(founding),
            Some(_) => {
                cx.timeout(limits::JOIN_RETRY_DELAY);
                Handled
            }
            None => wait("all of the peers are learners".into(), cx),
        }
    }
}

impl State<NodesSubsystem> for Surveying {
    type Parent = Joining;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.cluster.survey();
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        match event {
            Message(NodesMessage::Surveyed(answers)) => Surveying::conclude(answers, cx),
            Message(NodesMessage::Rebuffed(why)) => wait(why.to_string(), cx),
            Timeout => goto(Surveying),
            other => Parent(other),
        }
    }
}
