//! Three Systems form a cluster from storage, network and nodes. Each runs the host's own
//! subsystem, `Announcer`, which works only on the leader: there it sends a message to every peer,
//! over the cluster's TLS.
//!
//! The program waits until both followers have heard the leader. It then stops the leader, and waits
//! until the remaining follower has heard the next one.

use std::collections::BTreeSet;
use std::time::Duration;

use nightdesk::actors::{Address, System};
use nightdesk::network::{self, NetworkConfig, NetworkConsumer, NetworkHandle};
use nightdesk::nodes::{self, NodesConfig, NodesConsumer, NodesHandle, Role};
use nightdesk::states::prelude::*;
use nightdesk::storage::{self, StorageConfig};
use nightdesk::{Bytes, Error, NodeId};
use tokio::sync::mpsc;

const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(100);

/// Says that the node `by` has received an announcement from the node `leader`.
#[derive(Debug)]
struct Heard {
    by: usize,
    leader: usize,
}

struct Announcer {
    /// Which of the three nodes this is.
    number: usize,
    nodes: Box<dyn NodesHandle>,
    network: Box<dyn NetworkHandle>,
    heard: mpsc::UnboundedSender<Heard>,
}

#[derive(Debug)]
enum Input {
    Role(Role),
    Received(Bytes),
}

impl Subsystem for Announcer {
    const NAME: &'static str = "announcer";
    type Message = Input;
    fn initial(&mut self) -> Target<Self> {
        Standby.into()
    }
}

/// The parent of both states. It handles what they have in common.
#[derive(Debug, Default)]
struct Running;

impl State<Announcer> for Running {
    type Parent = Top;
    fn handle(&mut self, event: Event<Input>, cx: &mut Context<Announcer>) -> Outcome<Announcer> {
        match event {
            Message(Input::Role(Role::Leading { .. })) => goto(Announcing),
            Message(Input::Role(_)) => goto(Standby),
            Message(Input::Received(payload)) => {
                if let [leader] = payload[..] {
                    let heard = Heard { by: cx.subsystem.number, leader: leader.into() };
                    let _ = cx.subsystem.heard.send(heard);
                }
                Handled
            }
            other => Parent(other),
        }
    }
}

/// Another node leads, or none does.
#[derive(Debug)]
struct Standby;

impl State<Announcer> for Standby {
    type Parent = Running;
}

/// This node leads.
#[derive(Debug)]
struct Announcing;

impl State<Announcer> for Announcing {
    type Parent = Running;
    fn enter(&mut self, cx: &mut Context<Announcer>) {
        let Announcer { number, nodes, network, .. } = &*cx.subsystem;
        // The report of a lost lease may still be in the mailbox, so ask just before acting.
        if nodes.is_leader() {
            for peer in network.connected_peers() {
                // A message that is refused is sent again at the next timeout.
                let _ = network.send(peer, Bytes::from(vec![*number as u8]));
            }
        }
        cx.timeout(ANNOUNCE_INTERVAL);
    }
    fn handle(&mut self, event: Event<Input>, _: &mut Context<Announcer>) -> Outcome<Announcer> {
        match event {
            Timeout => goto(Announcing),
            other => Parent(other),
        }
    }
}

/// Turns the reports of nodes and of the network into messages for the announcer.
struct Reports(Address<Announcer>);

impl NodesConsumer for Reports {
    fn role_changed(&self, role: Role) {
        self.0.tell(Input::Role(role));
    }
}

impl NetworkConsumer for Reports {
    fn message_received(&self, _from: NodeId, payload: Bytes) {
        // `try_send` drops the message if the mailbox is full, so a peer cannot exhaust memory.
        let _ = self.0.try_send(Input::Received(payload));
    }
}

async fn start_node(
    number: usize,
    port: NetworkConfig,
    cluster: NodesConfig,
    heard: mpsc::UnboundedSender<Heard>,
) -> Result<System, Error> {
    let system = System::new();
    let storage = storage::start(&system, StorageConfig::in_memory()).await?;
    let network = network::start(&system, &storage, port).await?;
    let nodes = nodes::start(&system, &storage, &network, cluster).await?;
    let announcer = system.actor().start(move |scope| {
        scope.spawn("roles", nodes.report_to(Reports(scope.address().clone())));
        scope.spawn("messages", network.report_to(Reports(scope.address().clone())));
        let heard = heard.clone();
        Announcer {
            number,
            nodes: Box::new(nodes.clone()),
            network: Box::new(network.clone()),
            heard,
        }
    });
    announcer.await?;
    Ok(system)
}

/// Waits until `followers` nodes have heard one leader that is not `stopped`, and returns that leader.
async fn next_leader(
    heard: &mut mpsc::UnboundedReceiver<Heard>,
    followers: usize,
    stopped: Option<usize>,
) -> Option<usize> {
    let mut listeners: [BTreeSet<usize>; 3] = Default::default();
    loop {
        let Heard { by, leader } = heard.recv().await?;
        listeners[leader].insert(by);
        if Some(leader) != stopped && listeners[leader].len() == followers {
            println!("node {leader} leads, and has been heard by {:?}", listeners[leader]);
            return Some(leader);
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Bind first, so that each node can be given the addresses of all three.
    let bind = |_| NetworkConfig::default().listen(([127, 0, 0, 1], 0).into()).bind();
    let ports = (0..3).map(bind).collect::<Result<Vec<_>, _>>()?;
    let addresses = ports.iter().filter_map(NetworkConfig::local_address).map(|it| it.to_string());
    let cluster = NodesConfig::default().peers(addresses).cluster_secret("a long random secret");

    let (sender, mut heard) = mpsc::unbounded_channel();
    let mut systems = Vec::new();
    for (number, port) in ports.into_iter().enumerate() {
        systems.push(start_node(number, port, cluster.clone(), sender.clone()).await?);
    }
    drop(sender);

    let first = next_leader(&mut heard, 2, None).await.ok_or("every node has stopped")?;
    systems[first].stop().await?;
    println!("node {first} has stopped");
    next_leader(&mut heard, 1, Some(first)).await.ok_or("every node has stopped")?;

    for system in systems {
        system.stop().await?;
    }
    Ok(())
}
