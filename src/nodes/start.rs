//! Starts the subsystems that make a node a member of a cluster: Raft, the comparison of clocks,
//! catch-up from peers, and last the nodes subsystem, which founds or joins the cluster.

use nightdesk_actors::{Policy, Reply, StartError, System};

use super::driver::MembershipDriver;
use super::succession::follow_successor;
use super::{JoinMethod, Membership, Nodes, NodesConfig, NodesSubsystem, PeerView};
use crate::consensus::Group;
use crate::error::{Error, ErrorKind};
use crate::model::{LogId, Member, NodeIdentity, limits};
use crate::network::{Network, PeerCredentials, PeerNetwork};
use crate::storage::{Storage, Store};
use crate::{catchup, clock, compaction, consensus};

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
    let join_method = config.check(&network.config, entropy)?;
    refuse_second_log(store, &join_method)?;
    let me = config.member(&store.metadata, &network.config)?;
    peers.set_advertised_address(me.address.clone());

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
        None => matches!(join_method, JoinMethod::Alone(_)),
    };
    let chunk_server =
        catchup::start(system, store, &group, peers.clone(), entropy.clone(), config.catch_up_rate)
            .await?;
    let compactor =
        compaction::start(system, store, &group, chunk_server.clone(), peers.clone()).await?;
    let authority =
        if let JoinMethod::Peers { authority, .. } = join_method { Some(authority) } else { None };
    let address = me.address.clone();
    let membership = start_membership(system, storage, &group, peers, me, join_method).await?;
    Ok(Nodes {
        storage: storage.clone(),
        network: peers.clone(),
        group,
        clocks,
        chunk_server,
        compactor,
        membership,
        leads_alone,
        authority,
        address,
    })
}

/// Fails if the node is about to join a cluster but already has log entries, because the two logs
/// would conflict.
fn refuse_second_log(store: &Store, join_method: &JoinMethod) -> Result<(), Error> {
    let conflicts = |last: LogId| match join_method {
        JoinMethod::Alone(_) => false,
        JoinMethod::Invited(_) => true,
        // An interrupted founding has written only the entry at index 0, and may be resumed.
        _ => last.index.0 > 0,
    };
    if store.metadata.identity().is_none() && store.log.bounds().1.is_some_and(conflicts) {
        let problem = "this node has begun a log of its own; empty its data folder before it joins";
        return Err(Error::new(ErrorKind::Join, problem));
    }
    Ok(())
}

/// Gives the network its credentials, starts the nodes actor, and waits until that is ready.
async fn start_membership(
    system: &System,
    storage: &Storage,
    group: &Group,
    network: &PeerNetwork,
    me: Member,
    join_method: JoinMethod,
) -> Result<Membership, Error> {
    let Store { metadata, catalog, disk, .. } = storage.store.clone();
    let Group { status, writer, barrier, control, .. } = group.clone();
    match (metadata.identity(), &join_method) {
        (Some(identity), _) => {
            network.set_identity(PeerCredentials::of(&identity), Some(&identity))
        }
        (None, JoinMethod::Rejoin(_)) => {}
        (None, JoinMethod::Invited(token)) => {
            network.set_identity(PeerCredentials::Pinned(token.pin), None)
        }
        (None, JoinMethod::Alone(authority) | JoinMethod::Peers { authority, .. }) => {
            network.set_identity(PeerCredentials::member(*authority), None)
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
        identity_update: Default::default(),
    };
    let (failure_reply, mut join_failure) = Reply::channel();
    let mut failure_reply = Some(failure_reply);
    let handle = membership.clone();
    let started = actor.start(move |scope| {
        let driver = MembershipDriver::new(
            scope,
            handle.clone(),
            control.clone(),
            disk.clone(),
            join_method.clone(),
            failure_reply.take(),
        );
        let join_method = match metadata.identity() {
            Some(NodeIdentity { replaces: Some(old), mut contacts, .. }) => {
                contacts.remove(&old);
                Some(JoinMethod::Rejoin(contacts.into_values().collect()))
            }
            Some(_) => None,
            None => Some(join_method.clone()),
        };
        NodesSubsystem {
            io: Box::new(driver),
            id: metadata.node(),
            me: me.clone(),
            join_method,
            view: PeerView::default(),
        }
    });
    // Prefer the reason why the join failed to the generic error of the failed start.
    let explain = |error: StartError| match join_failure.try_take() {
        Some(why) => Error::new(ErrorKind::Join, format!("this node cannot join: {why}")),
        None => error.into(),
    };
    started.await.map(|_| membership).map_err(explain)
}
