//! The leader's duties to the members. It makes one change at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use nightdesk_actors::Reply;
use nightdesk_states::prelude::*;

use super::{Cx, Leaving, Member};
use crate::consensus::{FollowerProgress, MembershipChange};
use crate::model::{self, FORMAT_LEVEL, LogIndex, NodeId, limits};
use crate::network::PeerEvent;
use crate::nodes::request::{JoinCandidate, LeaderRequest};
use crate::nodes::{MembershipError, NodesMessage, NodesSubsystem};

#[derive(Debug, Default)]
pub(in crate::nodes) struct Leading {
    /// The change that is under way, and who waits for it.
    amending: Option<Option<Reply<Result<(), MembershipError>>>>,
    /// What had been applied at the last review. A learner that has it has caught up.
    mark: Option<LogIndex>,
}

impl NodesSubsystem {
    fn live(&self) -> BTreeSet<NodeId> {
        let answering = self
            .cluster
            .followers()
            .into_iter()
            .filter(|(id, pace)| pace.answers && self.view.up.contains(id));
        answering.map(|(id, _)| id).chain([self.id]).collect()
    }

    /// `None` if nothing needs to change. With `true`, that change is all that was asked.
    fn weigh(
        &self,
        motion: LeaderRequest,
    ) -> Result<Option<(MembershipChange, bool)>, MembershipError> {
        let members = &self.view.members;
        let JoinCandidate { id, member, level, replaces } = match motion {
            LeaderRequest::Remove(id) if members.nodes.contains_key(&id) => {
                return self.removal(id).map(|it| Some((it, true)));
            }
            LeaderRequest::Remove(_) => return Ok(None),
            LeaderRequest::Admit(applicant) if members.nodes.contains_key(&applicant.id) => {
                return Ok(None);
            }
            LeaderRequest::Admit(applicant) => applicant,
        };
        if level < self.cluster.level() {
            return Err(MembershipError::Refused(
                "its release is older than the cluster's format level; upgrade it".into(),
            ));
        }
        let in_use = |by| {
            format!(
                "its name or its address, {}, is that of the node {by}, which is running",
                member.address
            )
        };
        match members.nodes.iter().find(|(id, old)| {
            Some(**id) == replaces || old.name == member.name || old.address == member.address
        }) {
            None => Ok(Some((MembershipChange::AddLearner(id, member), true))),
            Some((old, _)) if *old == self.id => Err(MembershipError::Refused(in_use(old))),
            Some((old, _)) if self.live().contains(old) => Err(MembershipError::Later(in_use(old))),
            // It has come back empty, so it is another node, and what the old one promised is void.
            Some((old, _)) => self.removal(*old).map(|it| Some((it, false))),
        }
    }

    fn removal(&self, id: NodeId) -> Result<MembershipChange, MembershipError> {
        let voters = self
            .view
            .members
            .nodes
            .keys()
            .filter(|it| **it != id && self.view.members.is_voter(**it));
        let voters: BTreeSet<_> = voters.copied().collect();
        let (live, all) = (voters.intersection(&self.live()).count(), voters.len());
        if live * 2 <= all {
            return Err(MembershipError::Refused(format!(
                "without {id} there would be no quorum: {live} of the {all} voters left would be live"
            )));
        }
        Ok(if self.view.members.is_voter(id) {
            MembershipChange::RemoveVoter(id)
        } else {
            MembershipChange::RemoveLearner(id)
        })
    }

    fn moved(&self) -> Option<MembershipChange> {
        self.view.members.nodes.iter().find_map(|(id, member)| {
            let address =
                if *id == self.id { &self.me.address } else { &self.view.heard.get(id)?.address };
            (*address != member.address).then(|| {
                MembershipChange::Move(
                    *id,
                    model::Member { address: address.clone(), ..member.clone() },
                )
            })
        })
    }

    /// The highest that every member can apply, once all have said. A member that is away may come
    /// back with an older release.
    fn common_level(&self) -> Option<u32> {
        let level_of = |id: &NodeId| {
            if *id == self.id {
                Some(FORMAT_LEVEL)
            } else {
                self.view.heard.get(id).filter(|_| self.view.up.contains(id)).map(|it| it.level)
            }
        };
        self.view.members.nodes.keys().map(level_of).min()?
    }

    /// The best voter to lead next.
    fn heir(&self) -> Option<(NodeId, FollowerProgress)> {
        let (live, followers) = (self.live(), self.cluster.followers());
        let able = followers
            .into_iter()
            .filter(|(id, _)| live.contains(id) && self.view.members.is_voter(*id));
        able.max_by_key(|(_, pace)| (!pace.is_full, pace.matched))
    }

    fn hand_over_for_space(&mut self, now: Duration) {
        if now >= self.view.next_handover
            && self.cluster.majority_has_space()
            && let Some((heir, FollowerProgress { is_full: false, .. })) = self.heir()
        {
            self.cluster.warn(&format!("this node is out of disk space, so {heir} is to lead"));
            self.cluster.hand_over(heir);
            self.view.next_handover = now + limits::FULL_DISK_HANDOVER_INTERVAL;
        }
    }
}

impl Leading {
    fn review(&mut self, cx: Cx) {
        if self.amending.is_some() {
            return;
        }
        let (nodes, members) = (&*cx.subsystem, &cx.subsystem.view.members);
        let (followers, mark) =
            (nodes.cluster.followers(), self.mark.replace(nodes.cluster.applied()));
        let candidates =
            members.nodes.iter().filter(|(id, it)| !it.learner && !members.is_voter(**id));
        let candidates = Vec::from_iter(candidates.map(|(id, _)| *id));
        let has_caught_up = |id: &NodeId| {
            mark.is_some() && followers.get(id).is_some_and(|it| it.answers && it.matched >= mark)
        };
        // The last leader may have died between the two steps of a change.
        let unsettled = (members.voters.len() > 1).then_some(MembershipChange::Settle);
        let promotion =
            candidates.iter().copied().find(has_caught_up).map(MembershipChange::Promote);
        if let Some(amendment) = unsettled.or(nodes.moved()).or(promotion) {
            nodes.cluster.amend(amendment);
            self.amending = Some(None);
        } else if let Some(level) =
            nodes.common_level().filter(|level| *level > nodes.cluster.level())
        {
            nodes.cluster.raise_level(level);
            self.amending = Some(None);
        } else if !candidates.is_empty() {
            cx.timeout(limits::MEMBERSHIP_REVIEW_INTERVAL);
        }
    }
}

impl State<NodesSubsystem> for Leading {
    type Parent = Member;

    fn enter(&mut self, cx: Cx) {
        self.review(cx);
    }

    fn handle(&mut self, event: Event<NodesMessage>, cx: Cx) -> Outcome<NodesSubsystem> {
        let busy = || MembershipError::later("another change of members is under way");
        match event {
            Message(NodesMessage::Motion(_, reply)) if self.amending.is_some() => {
                reply.send(Err(busy()))
            }
            Message(NodesMessage::Motion(motion, reply)) => match cx.subsystem.weigh(motion) {
                Ok(Some((amendment, is_all))) => {
                    cx.subsystem.cluster.amend(amendment);
                    self.amending = Some(None);
                    if is_all {
                        self.amending = Some(Some(reply))
                    } else {
                        reply.send(Err(MembershipError::later(
                            "the member that it replaces is being removed",
                        )))
                    }
                }
                verdict => reply.send(verdict.map(drop)),
            },
            Message(NodesMessage::Amended(result)) => {
                self.amending
                    .take()
                    .flatten()
                    .into_iter()
                    .for_each(|reply| reply.send(result.clone().map_err(MembershipError::Later)));
                cx.timeout(limits::MEMBERSHIP_REVIEW_INTERVAL);
            }
            Message(
                NodesMessage::Members(_)
                | NodesMessage::Peer(PeerEvent::Heard(_) | PeerEvent::Up(_)),
            ) => {
                cx.timeout(limits::MEMBERSHIP_REVIEW_INTERVAL);
                return Parent(event);
            }
            Message(NodesMessage::OutOfSpace) => {
                let now = cx.now();
                cx.subsystem.hand_over_for_space(now)
            }
            Timeout => self.review(cx),
            Stop => return cx.subsystem.heir().map_or(Stopped, |(heir, _)| goto(Leaving(heir))),
            other => return Parent(other),
        }
        Handled
    }
}
