//! The I/O half of the nodes subsystem: `MembershipDriver` implements `MembershipIo` with calls to
//! Raft, the network and storage. Slow calls run in tasks, and most of those send their result to
//! the state machine as a message. `hand_over` and `replace_dead_leader` send none, because their
//! effect arrives as a change of role. `save_contacts` sends none either.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use nightdesk_actors::{Reply, Scope};

use super::membership::parse_answer;
use super::request::{JoinCandidate, MembershipError, MembershipRequest};
use super::{JoinMethod, Membership, MembershipIo, NodesMessage, NodesSubsystem};
use crate::catalog::{ClusterCommand, to_json};
use crate::consensus::{FollowerProgress, MemberControl, MembershipChange};
use crate::model::{
    ClusterId, FORMAT_LEVEL, KeyId, LogIndex, Member, Members, NodeId, NodeIdentity, limits,
};
use crate::network::{CallKind, PeerCredentials};
use crate::storage::DiskSpace;

pub(super) struct MembershipDriver {
    scope: Scope<NodesSubsystem>,
    membership: Membership,
    control: MemberControl,
    join_method: JoinMethod,
    /// Tells [`nodes::start`](super::start()) why the node could not join, so that it can return
    /// that reason as its error. `fail_start` uses it once, and leaves `None`.
    join_failure: Option<Reply<String>>,
}

impl MembershipDriver {
    /// Creates the driver, and starts to accept connections from peers. From then on, the state
    /// machine gets a message when the role, the members or a peer changes, and while the disk is
    /// full.
    pub(super) fn new(
        scope: &Scope<NodesSubsystem>,
        membership: Membership,
        control: MemberControl,
        disk: DiskSpace,
        join_method: JoinMethod,
        join_failure: Option<Reply<String>>,
    ) -> Self {
        let address = scope.address().clone();
        membership.cluster.report_members_to(scope, NodesMessage::Members);
        membership.cluster.report_role_to(scope, NodesMessage::Role);
        membership.network.watch(move |event| _ = address.tell(NodesMessage::Peer(event)));
        membership.network.serve(&[CallKind::Membership], Arc::new(membership.clone()));
        membership.network.listen();
        let address = scope.address().clone();
        scope.spawn("disk space watcher", async move {
            loop {
                disk.out_of_space().await;
                address.tell(NodesMessage::OutOfSpace);
                tokio::time::sleep(limits::OUT_OF_SPACE_REPORT_INTERVAL).await;
            }
        });
        MembershipDriver { scope: scope.clone(), membership, control, join_method, join_failure }
    }

    fn commit(&self, command: ClusterCommand) {
        self.spawn("cluster command", async move |membership| {
            let committed = membership.commit_command(command).await;
            NodesMessage::ChangeFinished(committed.map(drop).map_err(|why| why.to_string()))
        });
    }

    /// Runs `task`, and sends its result to the state machine.
    fn spawn<F: Future<Output = NodesMessage> + Send + 'static>(
        &self,
        name: &'static str,
        task: impl FnOnce(Membership) -> F,
    ) {
        self.scope.spawn_for(name, task(self.membership.clone()));
    }
}

/// Makes this node a member with `identity`. The identity is saved before the network uses it, so
/// that no peer deals with a node that could forget its cluster in a crash.
///
/// A failure to save it is reported as `Refused`, although no peer has refused anything. That
/// variant stands for any permanent failure, including a local one.
async fn adopt_identity(
    membership: &Membership,
    identity: NodeIdentity,
) -> Result<(), MembershipError> {
    // Record this node's own address. Clear `replaces`, which marks a node that has yet to be
    // admitted in place of its former id: if it stayed set, the next start would ask to join again.
    let identity =
        NodeIdentity { address: membership.network.hello().address, replaces: None, ..identity };
    membership
        .metadata
        .save_identity(identity.clone())
        .await
        .map_err(|error| MembershipError::Refused(error.to_string()))?;
    membership.network.set_identity(PeerCredentials::of(&identity), Some(&identity));
    Ok(())
}

fn join_result_message(result: Result<(), MembershipError>) -> NodesMessage {
    result.map_or_else(NodesMessage::JoinFailed, |()| NodesMessage::Joined)
}

impl MembershipIo for MembershipDriver {
    fn found_cluster(&self, members: Members) {
        let (JoinMethod::Alone(authority) | JoinMethod::Peers { authority, .. }) = self.join_method
        else {
            return;
        };
        let control = self.control.clone();
        self.spawn("founding", async move |membership| {
            // The address is left empty here, because `adopt_identity` fills it in.
            let identity =
                NodeIdentity::new(authority, ClusterId((membership.entropy)()), String::new())
                    .with_members(&members);
            // A crash between these two steps leaves the first log entry and no identity. The next
            // start then founds the cluster again: `create_cluster` keeps that entry, and the
            // cluster gets a new id. No peer has seen the old id.
            match control.create_cluster(members).await {
                Ok(()) => join_result_message(adopt_identity(&membership, identity).await),
                // This failure is local. `Refused` only marks it as permanent.
                Err(why) => NodesMessage::JoinFailed(MembershipError::Refused(why)),
            }
        });
    }

    /// A *survey* is made before this node is a member, and goes to the configured addresses. It
    /// sends `Standing`, which is the protocol's name for a request for a node's status.
    fn survey(&self) {
        let JoinMethod::Peers { addresses, .. } = self.join_method.clone() else { return };
        self.spawn("survey", async |membership| {
            let membership = &membership;
            let ask = |address: String| async move {
                let answer = membership
                    .network
                    .call_membership_at(&address, to_json(&MembershipRequest::Standing))
                    .await
                    .map_err(MembershipError::later);
                (
                    address,
                    answer.and_then(|answer| parse_answer(&answer)).map_err(|why| why.to_string()),
                )
            };
            NodesMessage::Surveyed(join_all(addresses.into_iter().map(ask)).await)
        });
    }

    fn advertise(&self, address: &str) {
        self.membership.network.set_advertised_address(address.into());
    }

    fn request_join(&self, addresses: Vec<String>, member: Member) {
        let invitation = if let JoinMethod::Invited(token) = &self.join_method {
            Some(token.secret)
        } else {
            None
        };
        let replaces = self.membership.metadata.identity().and_then(|it| it.replaces);
        let applicant = JoinCandidate {
            id: self.membership.metadata.node(),
            member,
            level: FORMAT_LEVEL,
            replaces,
        };
        let secrets_keys = self.membership.catalog.read().keyring().ids().collect();
        let request = to_json(&MembershipRequest::Join { applicant, invitation, secrets_keys });
        self.spawn("join request", async move |membership| {
            if addresses.is_empty() {
                let why = "it knows no other node of the cluster; give it peers or a join token";
                return NodesMessage::JoinFailed(MembershipError::Refused(why.into()));
            }
            // For each address that failed: the reason, and whether the failure is permanent.
            let mut failures = Vec::new();
            for address in addresses {
                match membership
                    .network
                    .call_membership_at(&address, request.clone())
                    .await
                    .map(|answer| parse_answer(&answer))
                {
                    Ok(Ok(identity)) => {
                        return join_result_message(adopt_identity(&membership, identity).await);
                    }
                    Ok(Err(refusal @ MembershipError::Refused(_))) => {
                        return NodesMessage::JoinFailed(refusal);
                    }
                    Ok(Err(later)) => failures.push((format!("{address}: {later}"), false)),
                    Err(error) => {
                        failures.push((format!("{address}: {error}"), error.is_permanent()))
                    }
                }
            }
            let (reasons, permanent): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
            // Another try is worthwhile if even one address failed only temporarily.
            let any_is_temporary = permanent.contains(&false);
            let make_error =
                if any_is_temporary { MembershipError::Later } else { MembershipError::Refused };
            NodesMessage::JoinFailed(make_error(reasons.join("; ")))
        });
    }

    fn fail_start(&mut self, why: &str) {
        self.join_failure.take().into_iter().for_each(|reply| reply.send(why.into()));
    }

    fn set_peers(&self, peers: BTreeMap<NodeId, String>) {
        self.membership.network.set_peers(peers);
    }

    fn change_members(&self, change: MembershipChange) {
        tracing::info!("changing the members: {change:?}");
        let control = self.control.clone();
        self.spawn("membership change", async move |_| {
            NodesMessage::ChangeFinished(control.change_members(change).await)
        });
    }

    fn raise_format_level(&self, level: u32) {
        self.commit(ClusterCommand::Level(level));
    }

    fn adopt_secrets_key(&self, key: KeyId) {
        tracing::info!("encrypting the cluster's secrets with the key {key}");
        self.commit(ClusterCommand::SecretsKey(key));
    }

    fn unadopted_secrets_key(&self) -> Option<KeyId> {
        let catalog = self.membership.catalog.read();
        catalog.keyring().ids().next().filter(|it| Some(*it) != catalog.secrets_key())
    }

    fn hand_over(&self, to: NodeId) {
        let control = self.control.clone();
        self.scope.spawn("handover", async move { control.hand_over(to).await });
    }

    fn replace_dead_leader(&self, leader: NodeId) {
        let control = self.control.clone();
        self.scope
            .spawn("leader replacement", async move { control.replace_dead_leader(leader).await });
    }

    /// A *poll* asks for the same status as a survey does, but asks the members of this node's
    /// cluster.
    fn poll_members(&self) {
        self.spawn("poll", async |membership| {
            NodesMessage::Polled(membership.poll_statuses().await.into_values().collect())
        });
    }

    fn warn(&self, text: &str) {
        tracing::warn!("{text}");
    }

    fn followers(&self) -> BTreeMap<NodeId, FollowerProgress> {
        self.membership.cluster.followers()
    }

    fn majority_has_space(&self) -> bool {
        self.membership.writer.majority_has_space()
    }

    fn save_contacts(&self, members: Members) {
        let metadata = self.membership.metadata.clone();
        if metadata.identity().is_some_and(|old| old.clone().with_members(&members) != old) {
            let update = self.membership.identity_update.clone();
            self.scope.spawn("saving the contacts", async move {
                let _alone = update.lock().await;
                // The error can be dropped, because a failed save leaves the old identity in place.
                // The next call then finds the same difference, and saves again.
                if let Some(old) = metadata.identity() {
                    _ = metadata.save_identity(old.with_members(&members)).await;
                }
            });
        }
    }

    fn contacts(&self) -> BTreeMap<NodeId, String> {
        self.membership.metadata.identity().map(|it| it.contacts).unwrap_or_default()
    }

    fn is_abstaining(&self) -> bool {
        self.membership.metadata.is_abstaining()
    }

    fn applied_index(&self) -> LogIndex {
        self.membership.catalog.read().applied_index()
    }

    fn format_level(&self) -> u32 {
        self.membership.catalog.read().format_level()
    }
}
