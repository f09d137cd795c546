//! The cluster's business with operators and with other nodes.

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
use crate::catalog::{ApplyResult, ClusterCommand, to_json};
use crate::consensus::{ClusterStatus, LogWriter, NoLeader, ReadBarrier, Role};
use crate::model::{
    Entropy, EntryKind, LogIndex, Member, NodeId, NodeIdentity, Timestamp, TokenHash, limits,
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
}

/// One member, as this node sees it.
pub(crate) struct MemberStatus {
    pub(crate) id: NodeId,
    pub(crate) member: Member,

    /// `None` if it does not answer.
    pub(crate) applied: Option<LogIndex>,
}

pub(super) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T, MembershipError> {
    serde_json::from_slice(answer).map_err(MembershipError::later)?
}

impl Membership {
    /// Asks each member itself, so it works with no leader too.
    pub(crate) async fn seats(&self) -> Vec<MemberStatus> {
        let (members, standings) = (self.cluster.members(), self.standings().await);
        let seat = |(id, member): (&NodeId, &Member)| MemberStatus {
            id: *id,
            member: member.clone(),
            applied: standings.get(id).map(|it| it.applied),
        };
        members.nodes.iter().map(seat).collect()
    }

    pub(super) async fn standings(&self) -> BTreeMap<NodeId, NodeStatus> {
        let others =
            self.cluster.members().nodes.into_keys().filter(|id| *id != self.metadata.node());
        let asked = others.map(|id| {
            timeout(
                self.cluster.lease() * 2,
                self.ask::<NodeStatus>(id, &MembershipRequest::Standing),
            )
        });
        let answers = join_all(asked).await.into_iter().flatten().flatten();
        answers.chain([self.standing()]).map(|standing| (standing.id, standing)).collect()
    }

    /// A token for one node, and when it expires.
    pub(crate) async fn invite(&self) -> Result<(String, Timestamp), MembershipError> {
        let identity = self.metadata.identity().ok_or(MembershipError::later(NoLeader))?;
        let secret =
            (u128::from((self.entropy)()) << 64 | u128::from((self.entropy)())).to_le_bytes();
        let expires = Timestamp::from(self.clock.wall()).plus(limits::JOIN_TOKEN_LIFETIME);
        self.command(ClusterCommand::Invite { token: TokenHash::of(&secret), expires }).await?;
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

    /// `which` is an id or a name.
    pub(crate) async fn remove(&self, which: &str) -> Result<(), MembershipError> {
        self.barrier.catch_up().await.map_err(MembershipError::later)?;
        let nodes = self.cluster.members().nodes;
        let by_name = || nodes.iter().find(|(_, it)| it.name == which).map(|(id, _)| *id);
        let id = nodes
            .keys()
            .copied()
            .find(|id| id.to_string() == which)
            .or_else(by_name)
            .ok_or(MembershipError::NoSuchNode)?;
        insist(|| self.put(LeaderRequest::Remove(id))).await
    }

    /// Each command is such that it may be applied twice.
    pub(super) async fn command(
        &self,
        command: ClusterCommand,
    ) -> Result<ApplyResult, MembershipError> {
        let data = to_json(&command);
        insist(|| async {
            self.writer
                .submit(EntryKind::Cluster, data.clone())
                .await
                .map_err(|_| MembershipError::later(NoLeader))
        })
        .await
    }

    /// To the leader, wherever that is.
    async fn put(&self, motion: LeaderRequest) -> Result<(), MembershipError> {
        match self.cluster.role() {
            Role::Following { leader, .. } => {
                self.ask(leader, &MembershipRequest::Motion(motion)).await
            }
            _ => self.decide(motion).await,
        }
    }

    async fn decide(&self, motion: LeaderRequest) -> Result<(), MembershipError> {
        self.actor
            .ask(|reply| NodesMessage::Motion(motion, reply), limits::AVAILABILITY_TIMEOUT)
            .await
            .map_err(MembershipError::later)?
    }

    fn ask<T: DeserializeOwned>(
        &self,
        peer: NodeId,
        petition: &MembershipRequest,
    ) -> impl Future<Output = Result<T, MembershipError>> + use<T> {
        let answer =
            self.network.call(peer, Channel::Control, CallKind::Petition, vec![to_json(petition)]);
        async { parse(&answer.await.map_err(MembershipError::later)?) }
    }

    fn standing(&self) -> NodeStatus {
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

    async fn welcome(
        &self,
        caller: PeerCaller,
        applicant: JoinCandidate,
        invitation: Option<[u8; 16]>,
    ) -> Result<NodeIdentity, MembershipError> {
        let identity = self
            .metadata
            .identity()
            .filter(|it| it.replaces.is_none())
            .ok_or(MembershipError::later("that node is in no cluster yet"))?;
        if caller == PeerCaller::Stranger {
            self.redeem(invitation.unwrap_or_default(), applicant.id).await?;
        }
        // One of the founders needs no leader's word, and there may be none before it is in.
        let committed = self.catalog.read().members().map(|(_, members)| members.clone());
        let members = committed.unwrap_or_else(|| self.cluster.members());
        if applicant.replaces.is_some() || !members.nodes.contains_key(&applicant.id) {
            self.put(LeaderRequest::Admit(applicant)).await?;
        }
        // A log that is still being filled names no members, or those of long ago.
        let members = self.cluster.members();
        let is_current =
            members.nodes.contains_key(&self.metadata.node()) && !self.metadata.is_abstaining();
        Ok(if is_current { identity.with_members(&members) } else { identity })
    }

    /// It is checked first, so that a stranger cannot make the log grow.
    async fn redeem(&self, secret: [u8; 16], node: NodeId) -> Result<(), MembershipError> {
        let token = TokenHash::of(&secret);
        self.barrier.catch_up().await.map_err(MembershipError::later)?;
        let refused =
            |why: crate::catalog::InvitationError| MembershipError::Refused(why.to_string());
        self.catalog
            .read()
            .check_join_token(&token, node, self.clock.wall().into())
            .map_err(refused)?;
        match self.command(ClusterCommand::Redeem { token, node }).await? {
            ApplyResult::Uninvited(why) => Err(refused(why)),
            _ => Ok(()),
        }
    }
}

/// Tries for as long as a sender is held.
async fn insist<T, F: Future<Output = Result<T, MembershipError>>>(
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
            match (serde_json::from_slice(&payload).map_err(|error| error.to_string())?, caller) {
                (MembershipRequest::Standing, PeerCaller::Member(_) | PeerCaller::Certified) => {
                    Ok(to_json(&Ok::<_, MembershipError>(self.standing())))
                }
                (MembershipRequest::Motion(motion), PeerCaller::Member(_)) => {
                    Ok(to_json(&self.decide(motion).await))
                }
                (MembershipRequest::Join { applicant, invitation }, _) => {
                    let (node, address) = (applicant.id, applicant.member.address.clone());
                    let welcome = self.welcome(caller, applicant, invitation).await;
                    if let Err(MembershipError::Refused(why)) = &welcome {
                        tracing::warn!(%node, address, "a node was not let in: {}", why.escape_debug());
                    }
                    Ok(to_json(&welcome))
                }
                _ => Err("only a member may ask that".into()),
            }
        })
    }
}
