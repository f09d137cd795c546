//! Defines `Membership`, the handle through which operators list, invite and remove members. It
//! also answers other nodes' requests to join, to report this node's status, or to change the
//! members. Any node accepts a change, and forwards it to the leader's state machine, which
//! decides.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use nightdesk_actors::Address;
use nightdesk_states::Clock;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::request::{
    JoinCandidate, LeaderRequest, MembershipError, MembershipRequest, NodeStatus,
};
use super::{JoinToken, NodesMessage, NodesSubsystem};
use crate::catalog::{ApplyResult, ClusterCommand, from_json, to_json};
use crate::consensus::{ClusterStatus, LogWriter, NoLeader, ReadBarrier, Role};
use crate::model::{
    Entropy, EntryKind, KeyId, LogIndex, Member, NodeId, NodeIdentity, Timestamp, TokenHash, limits,
};
use crate::network::{AuthorityPin, CallKind, Channel, PeerCaller, PeerNetwork, PeerService};
use crate::storage::{CatalogView, NodeMetadata};

#[derive(Clone)]
pub(crate) struct Membership {
    pub(super) actor: Address<NodesSubsystem>,
    pub(super) metadata: NodeMetadata,
    pub(super) catalog: CatalogView,
    pub(super) cluster: ClusterStatus,
    pub(super) writer: LogWriter,
    pub(super) barrier: ReadBarrier,
    pub(super) network: PeerNetwork,
    pub(super) entropy: Entropy,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) me: Member,
    /// Held while the stored identity is read, changed and saved.
    pub(super) identity_update: Arc<tokio::sync::Mutex<()>>,
}

/// One member, as this node sees it.
pub(crate) struct MemberStatus {
    pub(crate) id: NodeId,
    pub(crate) member: Member,
    /// The member's applied index. `None` if it does not answer.
    pub(crate) applied: Option<LogIndex>,
}

/// Decodes a peer's answer, which is a `Result` in JSON. Invalid JSON counts as a temporary
/// failure.
pub(super) fn parse_answer<T: DeserializeOwned>(answer: &[u8]) -> Result<T, MembershipError> {
    serde_json::from_slice(answer).map_err(MembershipError::later)?
}

impl Membership {
    /// Lists the members. It asks each member directly, so it works even without a leader.
    pub(crate) async fn member_statuses(&self) -> Vec<MemberStatus> {
        let members = self.cluster.members();
        let statuses = self.poll_statuses().await;
        let status_of = |(id, member): (&NodeId, &Member)| MemberStatus {
            id: *id,
            member: member.clone(),
            applied: statuses.get(id).map(|it| it.applied),
        };
        members.nodes.iter().map(status_of).collect()
    }

    /// The status of this node, and of each other member that answers in time.
    pub(super) async fn poll_statuses(&self) -> BTreeMap<NodeId, NodeStatus> {
        let others =
            self.cluster.members().nodes.into_keys().filter(|id| *id != self.metadata.node());
        let asked = others.map(|id| {
            timeout(
                self.cluster.lease() * 2,
                self.ask_peer::<NodeStatus>(id, &MembershipRequest::Standing),
            )
        });
        let answers = join_all(asked).await.into_iter().flatten().flatten();
        answers.chain([self.own_status()]).map(|status| (status.id, status)).collect()
    }

    /// Creates a join token that admits one node. Returns its text and its expiry.
    pub(crate) async fn invite(&self) -> Result<(String, Timestamp), MembershipError> {
        let identity = self.metadata.identity().ok_or(MembershipError::later(NoLeader))?;
        let secret =
            (u128::from((self.entropy)()) << 64 | u128::from((self.entropy)())).to_le_bytes();
        let expires = Timestamp::from(self.clock.wall()).plus(limits::JOIN_TOKEN_LIFETIME);
        self.commit_command(ClusterCommand::Invite { token: TokenHash::of(&secret), expires })
            .await?;
        let others =
            self.cluster.members().nodes.into_iter().filter(|(id, _)| *id != self.metadata.node());
        let addresses = [self.network.hello().address]
            .into_iter()
            .chain(others.map(|(_, it)| it.address))
            .collect();
        Ok((
            JoinToken { pin: AuthorityPin::of(identity.authority), secret, addresses }.reveal(),
            expires,
        ))
    }

    /// Removes the member that has this id or name.
    pub(crate) async fn remove(&self, id_or_name: &str) -> Result<(), MembershipError> {
        self.barrier.wait_until_current().await.map_err(MembershipError::later)?;
        let nodes = self.cluster.members().nodes;
        let by_name = || nodes.iter().find(|(_, it)| it.name == id_or_name).map(|(id, _)| *id);
        let id = nodes
            .keys()
            .copied()
            .find(|id| id.to_string() == id_or_name)
            .or_else(by_name)
            .ok_or(MembershipError::NoSuchNode)?;
        with_retries(|| self.send_to_leader(LeaderRequest::Remove(id))).await
    }

    /// Commits `command` to the log, and returns the result of applying it. A retry may commit it
    /// twice, so every `ClusterCommand` must be idempotent.
    pub(super) async fn commit_command(
        &self,
        command: ClusterCommand,
    ) -> Result<ApplyResult, MembershipError> {
        let data = to_json(&command);
        with_retries(|| async {
            self.writer
                .submit(EntryKind::Cluster, data.clone())
                .await
                .map_err(|_| MembershipError::later(NoLeader))
        })
        .await
    }

    /// Sends `request` to the leader. If this node follows no leader, its own state machine
    /// answers.
    async fn send_to_leader(&self, request: LeaderRequest) -> Result<(), MembershipError> {
        match self.cluster.role() {
            Role::Following { leader, .. } => {
                self.ask_peer(leader, &MembershipRequest::Motion(request)).await
            }
            _ => self.send_to_actor(request).await,
        }
    }

    /// Passes `request` to this node's state machine, which grants it only if the node is the
    /// leader.
    async fn send_to_actor(&self, request: LeaderRequest) -> Result<(), MembershipError> {
        self.actor
            .ask(
                |reply| NodesMessage::ChangeRequested(request, reply),
                limits::AVAILABILITY_TIMEOUT,
            )
            .await
            .map_err(MembershipError::later)?
    }

    pub(super) fn ask_peer<T: DeserializeOwned>(
        &self,
        peer: NodeId,
        request: &MembershipRequest,
    ) -> impl Future<Output = Result<T, MembershipError>> + use<T> {
        let answer =
            self.network.call(peer, Channel::Control, CallKind::Membership, vec![to_json(request)]);
        async { parse_answer(&answer.await.map_err(MembershipError::later)?) }
    }

    fn own_status(&self) -> NodeStatus {
        let leads = matches!(self.cluster.role(), Role::Leading { .. });
        NodeStatus {
            id: self.metadata.node(),
            member: Member { address: self.network.hello().address, ..self.me.clone() },
            founded: self.metadata.identity().is_some(),
            applied: self.catalog.read().applied_index(),
            leads,
            members: self.cluster.members().addresses(),
        }
    }

    /// Handles a request to join, and returns the identity that the new node must save. A caller
    /// without a cluster certificate must present the secret of a join token as `invitation`.
    async fn handle_join(
        &self,
        caller: PeerCaller,
        applicant: JoinCandidate,
        invitation: Option<[u8; 16]>,
        secrets_keys: &[KeyId],
    ) -> Result<NodeIdentity, MembershipError> {
        let identity = self
            .metadata
            .identity()
            .filter(|it| it.replaces.is_none())
            .ok_or(MembershipError::later("that node is in no cluster yet"))?;
        self.check_secrets_keys(secrets_keys)?;
        if caller == PeerCaller::Stranger {
            self.redeem_join_token(invitation.unwrap_or_default(), applicant.id).await?;
        }
        // A founding member is already in the list, and must not wait for a leader's approval:
        // there may be no leader until it has joined.
        let committed = self.catalog.read().members().map(|(_, members)| members.clone());
        let members = committed.unwrap_or_else(|| self.cluster.members());
        if applicant.replaces.is_some() || !members.nodes.contains_key(&applicant.id) {
            if self.catalog.read().keyring().ids().next().is_some() {
                // This node may not yet know which key the cluster uses.
                self.barrier.wait_until_current().await.map_err(MembershipError::later)?;
                self.check_secrets_keys(secrets_keys)?;
            }
            self.send_to_leader(LeaderRequest::Admit(applicant)).await?;
        } else if self.metadata.identity().is_some_and(|it| !it.also_trusted.is_empty()) {
            // Otherwise a holder of the old key could fetch the new one, with no change of the members to show it.
            return Err(MembershipError::later("the cluster's authority is being rotated"));
        }
        // A rotation of the authority may have begun during the admission.
        let identity = self.metadata.identity().unwrap_or(identity);
        // While this node is still receiving the log, its members are missing or out of date. The
        // new node then gets the contacts that this node has saved.
        let members = self.cluster.members();
        let is_current =
            members.nodes.contains_key(&self.metadata.node()) && !self.metadata.is_abstaining();
        Ok(if is_current { identity.with_members(&members) } else { identity })
    }

    fn check_secrets_keys(&self, keys: &[KeyId]) -> Result<(), MembershipError> {
        match self.catalog.read().secrets_key().filter(|it| !keys.contains(it)) {
            Some(key) => Err(MembershipError::Refused(format!(
                "the cluster's secrets are encrypted with the key {key}, which its secrets_key lacks"
            ))),
            None => Ok(()),
        }
    }

    /// Uses up a join token for `node`. The token is checked before anything is proposed, so that
    /// an unauthenticated caller cannot make the log grow.
    async fn redeem_join_token(
        &self,
        secret: [u8; 16],
        node: NodeId,
    ) -> Result<(), MembershipError> {
        let token = TokenHash::of(&secret);
        self.barrier.wait_until_current().await.map_err(MembershipError::later)?;
        let refused =
            |why: crate::catalog::InvitationError| MembershipError::Refused(why.to_string());
        self.catalog
            .read()
            .check_join_token(&token, node, self.clock.wall().into())
            .map_err(refused)?;
        match self.commit_command(ClusterCommand::Redeem { token, node }).await? {
            ApplyResult::Uninvited(why) => Err(refused(why)),
            _ => Ok(()),
        }
    }
}

/// Repeats `attempt` after each temporary failure, for up to `AVAILABILITY_TIMEOUT`.
pub(super) async fn with_retries<T, F: Future<Output = Result<T, MembershipError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, MembershipError> {
    let deadline = Instant::now() + limits::AVAILABILITY_TIMEOUT;
    loop {
        match tokio::time::timeout_at(deadline, attempt())
            .await
            .unwrap_or(Err(MembershipError::later(NoLeader)))
        {
            Err(MembershipError::Later(_))
                if Instant::now() + limits::MEMBERSHIP_RETRY_DELAY < deadline =>
            {
                sleep(limits::MEMBERSHIP_RETRY_DELAY).await
            }
            result => return result,
        }
    }
}

impl PeerService for Membership {
    fn call(
        self: Arc<Self>,
        caller: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move {
            match (from_json(&payload)?, caller) {
                (MembershipRequest::Standing, PeerCaller::Member(_) | PeerCaller::Certified) => {
                    Ok(to_json(&Ok::<_, MembershipError>(self.own_status())))
                }
                (MembershipRequest::Motion(request), PeerCaller::Member(_)) => {
                    Ok(to_json(&self.send_to_actor(request).await))
                }
                (MembershipRequest::Rotate(rotation, step), PeerCaller::Member(_)) => {
                    Ok(to_json(&self.apply_rotation_step(rotation, step).await))
                }
                (MembershipRequest::Join { applicant, invitation, secrets_keys }, _) => {
                    let node = applicant.id;
                    let address = applicant.member.address.clone();
                    let result =
                        self.handle_join(caller, applicant, invitation, &secrets_keys).await;
                    if let Err(MembershipError::Refused(why)) = &result {
                        tracing::warn!(%node, address, "a node's request to join was refused: {}", why.escape_debug());
                    }
                    Ok(to_json(&result))
                }
                _ => Err("only a member may ask that".into()),
            }
        })
    }
}
