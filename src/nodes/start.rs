//! Starts the subsystems that make a node a member of a cluster.

use nightdesk_actors::{Policy, Reply, StartError, System};

use super::driver::MembershipDriver;
use super::succession::follow_successor;
use super::{JoinMethod, Membership, Nodes, NodesConfig, NodesSubsystem, PeerView};
use crate::consensus::Group;
use crate::error::{Error, ErrorKind};
use crate::model::{LogId, Member, NodeIdentity, limits};
use crate::network::{Network, PeerCredentials, PeerNetwork};
use crate::storage::{Storage, Store};
use crate::{catchup, clock, consensus};

/// Founds or joins a cluster, or resumes the one that `storage` belongs to.
///
/// It returns once the node is a member. With [`NodesConfig::peers`] it returns at once, because
/// the peers may start later. After an error, stop `system`.
pub async fn start(
    system: &System,
    storage: &Storage,
    network: &Network,
    config: NodesConfig,
) -> Result<Nodes, Error> {
    let system = &storage.with_node_clock(system);
    let Storage { store, clock, entropy } = storage;
    let peers = &network.peers;
    let way = config.check(&network.config, entropy)?;
    refuse_second_log(store, &way)?;
    let me = config.member(&store.metadata, &network.config)?;
    peers.advertise(me.address.clone());

    follow_successor(store, peers, config.election_timeout).await?;
    let group =
        consensus::start(system, store.clone(), peers.clone(), config.election_timeout).await?;
    let clocks = clock::start(
        system,
        clock.clone(),
        group.status.clone(),
        group.writer.clone(),
        peers.clone(),
    )
    .await?;
    let leads_alone = match store.metadata.identity() {
        Some(_) => group.status.is_only_voter(),
        None => matches!(way, JoinMethod::Alone(_)),
    };
    let chunk_server =
        catchup::start(system, store, &group, peers.clone(), entropy.clone(), config.catch_up_rate)
            .await?;
    let authority =
        if let JoinMethod::Peers { authority, .. } = way { Some(authority) } else { None };
    let address = me.address.clone();
    let membership = start_membership(system, storage, &group, peers, me, way).await?;
    Ok(Nodes {
        storage: storage.clone(),
        network: peers.clone(),
        group,
        clocks,
        chunk_server,
        membership,
        leads_alone,
        authority,
        address,
    })
}

/// A node that has entries but no cluster cannot join one, because the two logs would conflict.
fn refuse_second_log(store: &Store, way: &JoinMethod) -> Result<(), Error> {
    let conflicts = |last: LogId| match way {
        JoinMethod::Alone(_) => false,
        JoinMethod::Invited(_) => true,
        // A founding that was interrupted has written one entry, and may be finished.
        _ => last.index.0 > 0,
    };
    if store.metadata.identity().is_none() && store.log.bounds().1.is_some_and(conflicts) {
        let problem = "this node has begun a log of its own; empty its data folder before it joins";
        return Err(Error::new(ErrorKind::Join, problem));
    }
    Ok(())
}

async fn start_membership(
    system: &System,
    storage: &Storage,
    group: &Group,
    network: &PeerNetwork,
    me: Member,
    way: JoinMethod,
) -> Result<Membership, Error> {
    let Store { metadata, catalog, disk, .. } = storage.store.clone();
    let Group { status, writer, barrier, control, .. } = group.clone();
    match (metadata.identity(), &way) {
        (Some(identity), _) => {
            network.identify(PeerCredentials::member(identity.authority), Some(&identity))
        }
        (None, JoinMethod::Again(_)) => {}
        (None, JoinMethod::Invited(token)) => {
            network.identify(PeerCredentials::Pinned(token.pin), None)
        }
        (None, JoinMethod::Alone(authority) | JoinMethod::Peers { authority, .. }) => {
            network.identify(PeerCredentials::member(*authority), None)
        }
    }
    let actor = system.actor().policy(Policy::Stop).start_deadline(limits::JOIN_TIMEOUT * 2);
    let membership = Membership {
        actor: actor.address(),
        metadata: metadata.clone(),
        catalog,
        cluster: status,
        writer,
        barrier,
        network: network.clone(),
        entropy: storage.entropy.clone(),
        clock: system.clock(),
        me: me.clone(),
    };
    let (refuse, mut refusal) = Reply::channel();
    let mut refuse = Some(refuse);
    let handle = membership.clone();
    let started = actor.start(move |scope| {
        let driver = MembershipDriver::new(
            scope,
            handle.clone(),
            control.clone(),
            disk.clone(),
            way.clone(),
            refuse.take(),
        );
        let way = match metadata.identity() {
            Some(NodeIdentity { replaces: Some(old), mut contacts, .. }) => {
                contacts.remove(&old);
                Some(JoinMethod::Again(contacts.into_values().collect()))
            }
            Some(_) => None,
            None => Some(way.clone()),
        };
        NodesSubsystem {
            cluster: Box::new(driver),
            id: metadata.node(),
            me: me.clone(),
            way,
            view: PeerView::default(),
        }
    });
    // The reason for a refusal says more than the failed start that follows from it.
    let explain = |error: StartError| match refusal.try_take() {
        Some(why) => Error::new(ErrorKind::Join, format!("this node cannot join: {why}")),
        None => error.into(),
    };
    started.await.map(|_| membership).map_err(explain)
}
