//! The states' partner: their calls, made on consensus, the network and the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use nightdesk_actors::{Reply, Scope};

use super::membership::parse;
use super::request::{JoinCandidate, MembershipError, MembershipRequest};
use super::{JoinMethod, Membership, MembershipIo, NodesMessage, NodesSubsystem};
use crate::catalog::{ClusterCommand, to_json};
use crate::consensus::{FollowerProgress, MemberControl, MembershipChange};
use crate::model::{
    ClusterId, FORMAT_LEVEL, LogIndex, Member, Members, NodeId, NodeIdentity, limits,
};
use crate::network::{CallKind, PeerCredentials};
use crate::storage::DiskSpace;

pub(super) struct MembershipDriver {
    scope: Scope<NodesSubsystem>,
    office: Membership,
    control: MemberControl,
    way: JoinMethod,
    refuse: Option<Reply<String>>,
}

impl MembershipDriver {
    pub(super) fn new(
        scope: &Scope<NodesSubsystem>,
        office: Membership,
        control: MemberControl,
        disk: DiskSpace,
        way: JoinMethod,
        refuse: Option<Reply<String>>,
    ) -> Self {
        let address = scope.address().clone();
        office.cluster.report_members_to(scope, NodesMessage::Members);
        office.cluster.report_to(scope, NodesMessage::Role);
        office.network.watch(move |news| _ = address.tell(NodesMessage::Peer(news)));
        office.network.serve(&[CallKind::Petition], Arc::new(office.clone()));
        office.network.listen();
        let address = scope.address().clone();
        scope.spawn("watch on disk space", async move {
            loop {
                disk.out_of_space().await;
                address.tell(NodesMessage::OutOfSpace);
                tokio::time::sleep(limits::OUT_OF_SPACE_REPORT_INTERVAL).await;
            }
        });
        MembershipDriver { scope: scope.clone(), office, control, way, refuse }
    }

    fn spawn<F: Future<Output = NodesMessage> + Send + 'static>(
        &self,
        name: &'static str,
        task: impl FnOnce(Membership) -> F,
    ) {
        self.scope.spawn_for(name, task(self.office.clone()));
    }
}

/// On disk first, so that no peer deals with a node which may forget what cluster it is of.
async fn settle(office: &Membership, identity: NodeIdentity) -> Result<(), MembershipError> {
    let identity =
        NodeIdentity { address: office.network.hello().address, replaces: None, ..identity };
    office
        .metadata
        .save_identity(identity.clone())
        .await
        .map_err(|error| MembershipError::Refused(error.to_string()))?;
    office.network.identify(PeerCredentials::member(identity.authority), Some(&identity));
    Ok(())
}

fn joined(result: Result<(), MembershipError>) -> NodesMessage {
    result.map_or_else(NodesMessage::Rebuffed, |()| NodesMessage::Joined)
}

impl MembershipIo for MembershipDriver {
    fn found(&self, members: Members) {
        let (JoinMethod::Alone(authority) | JoinMethod::Peers { authority, .. }) = self.way else {
            return;
        };
        let control = self.control.clone();
        self.spawn("founding", async move |office| {
            let welcome =
                NodeIdentity::new(authority, ClusterId((office.entropy)()), String::new())
                    .with_members(&members);
            match control.found(members).await {
                Ok(()) => joined(settle(&office, welcome).await),
                Err(why) => NodesMessage::Rebuffed(MembershipError::Refused(why)),
            }
        });
    }

    fn survey(&self) {
        let JoinMethod::Peers { addresses, .. } = self.way.clone() else { return };
        self.spawn("survey", async |office| {
            let office = &office;
            let ask = |address: String| async move {
                let answer = office
                    .network
                    .visit(&address, to_json(&MembershipRequest::Standing))
                    .await
                    .map_err(MembershipError::later);
                (address, answer.and_then(|answer| parse(&answer)).map_err(|why| why.to_string()))
            };
            NodesMessage::Surveyed(join_all(addresses.into_iter().map(ask)).await)
        });
    }

    fn advertise(&self, address: &str) {
        self.office.network.advertise(address.into());
    }

    fn apply(&self, addresses: Vec<String>, member: Member) {
        let invitation =
            if let JoinMethod::Invited(token) = &self.way { Some(token.secret) } else { None };
        let replaces = self.office.metadata.identity().and_then(|it| it.replaces);
        let applicant = JoinCandidate {
            id: self.office.metadata.node(),
            member,
            level: FORMAT_LEVEL,
            replaces,
        };
        let petition = to_json(&MembershipRequest::Join { applicant, invitation });
        self.spawn("application", async move |office| {
            let mut faults = Vec::new();
            for address in addresses {
                match office
                    .network
                    .visit(&address, petition.clone())
                    .await
                    .map(|answer| parse(&answer))
                {
                    Ok(Ok(welcome)) => return joined(settle(&office, welcome).await),
                    Ok(Err(refusal @ MembershipError::Refused(_))) => {
                        return NodesMessage::Rebuffed(refusal);
                    }
                    Ok(Err(later)) => faults.push((format!("{address}: {later}"), false)),
                    Err(fault) => faults.push((format!("{address}: {fault}"), fault.is_final())),
                }
            }
            let (reasons, is_final): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
            let denial = if is_final.contains(&false) {
                MembershipError::Later
            } else {
                MembershipError::Refused
            };
            NodesMessage::Rebuffed(denial(reasons.join("; ")))
        });
    }

    fn give_up(&mut self, why: &str) {
        self.refuse.take().into_iter().for_each(|refuse| refuse.send(why.into()));
    }

    fn keep(&self, peers: BTreeMap<NodeId, String>) {
        self.office.network.keep(peers);
    }

    fn amend(&self, amendment: MembershipChange) {
        tracing::info!("changing the members: {amendment:?}");
        let control = self.control.clone();
        self.spawn("amendment", async move |_| {
            NodesMessage::Amended(control.amend(amendment).await)
        });
    }

    fn raise_level(&self, level: u32) {
        self.spawn("format level", async move |office| {
            NodesMessage::Amended(
                office
                    .command(ClusterCommand::Level(level))
                    .await
                    .map(drop)
                    .map_err(|why| why.to_string()),
            )
        });
    }

    fn hand_over(&self, to: NodeId) {
        let control = self.control.clone();
        self.scope.spawn("handover", async move { control.hand_over(to).await });
    }

    fn succeed(&self, leader: NodeId) {
        let control = self.control.clone();
        self.scope.spawn("succession", async move { control.succeed(leader).await });
    }

    fn poll(&self) {
        self.spawn("poll", async |office| {
            NodesMessage::Polled(office.standings().await.into_values().collect())
        });
    }

    fn warn(&self, text: &str) {
        tracing::warn!("{text}");
    }

    fn followers(&self) -> BTreeMap<NodeId, FollowerProgress> {
        self.office.cluster.followers()
    }

    fn majority_has_space(&self) -> bool {
        self.office.writer.majority_has_space()
    }

    fn remember(&self, members: Members) {
        let metadata = self.office.metadata.clone();
        let changed = metadata
            .identity()
            .and_then(|old| Some(old.clone().with_members(&members)).filter(|new| *new != old));
        if let Some(identity) = changed {
            self.scope.spawn("remembering the members", async move {
                _ = metadata.save_identity(identity).await
            });
        }
    }

    fn contacts(&self) -> BTreeMap<NodeId, String> {
        self.office.metadata.identity().map(|it| it.contacts).unwrap_or_default()
    }

    fn is_abstaining(&self) -> bool {
        self.office.metadata.is_abstaining()
    }

    fn applied(&self) -> LogIndex {
        self.office.catalog.read().applied_index()
    }

    fn level(&self) -> u32 {
        self.office.catalog.read().format_level()
    }
}
