//! The `Leading` state, in which the leader manages the cluster's members, one change at a time. It
//! admits and removes nodes on request. By itself it promotes learners that have caught up, records
//! changed addresses, raises the format level (the version of the data format), and adopts a secrets key. It hands over
//! leadership when it stops or runs out of disk space.

use std::collections::BTreeSet;
use std::time::Duration;

use nightdesk_actors::Reply;
use nightdesk_states::prelude::*;

use super::{Cx, Leaving, Member};
use crate::consensus::{FollowerProgress, MembershipChange};
use crate::model::{self, FORMAT_LEVEL, KeyId, LogIndex, NodeId, limits};
use crate::network::PeerEvent;
use crate::nodes::request::{JoinCandidate, LeaderRequest};
use crate::nodes::{MembershipError, NodesMessage, NodesSubsystem};

#[derive(Debug, Default)]
pub(in crate::nodes) struct Leading {
    /// `Some` while a change is in progress. The inner value is the reply to whoever requested the
    /// change, if anyone waits for it.
    pending_change: Option<Option<Reply<Result<(), MembershipError>>>>,
    /// The leader's applied index at the last review. A learner that has reached it has caught up.
    catch_up_target: Option<LogIndex>,
}

impl NodesSubsystem {
    /// This node, and the followers that are connected and have answered recently.
    fn live(&self) -> BTreeSet<NodeId> {
        let answering =
            self.io.followers().into_iter().filter(|(id, progress)| {
                progress.is_responsive && self.view.connected.contains(id)
            });
        answering.map(|(id, _)| id).chain([self.id]).collect()
    }

    /// Decides which change `request` needs, or `None` if it needs none. The flag is true if that
    /// change completes the request. It is false if an old member must be removed first, in which
    /// case the requester must ask again.
    fn plan_change(
        &self,
        request: LeaderRequest,
    ) -> Result<Option<(MembershipChange, bool)>, MembershipError> {
        let members = &self.view.members;
        let JoinCandidate { id, member, level, replaces } = match request {
            LeaderRequest::Remove(id) if members.nodes.contains_key(&id) => {
                return self.plan_removal(id).map(|it| Some((it, true)));
            }
            LeaderRequest::Remove(_) => return Ok(None),
            LeaderRequest::Admit(candidate) if members.nodes.contains_key(&candidate.id) => {
                return Ok(None);
            }
            LeaderRequest::Admit(candidate) => candidate,
        };
        if level < self.io.format_level() {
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
            // The old member is down, and the candidate replaces it. The candidate lacks that
            // member's vote and log, so it must join as a new node after the removal.
            Some((old, _)) => self.plan_removal(*old).map(|it| Some((it, false))),
        }
    }

    /// The change that removes `id`. It is refused unless a majority of the remaining voters is
    /// live.
    fn plan_removal(&self, id: NodeId) -> Result<MembershipChange, MembershipError> {
        let voters = self
            .view
            .members
            .nodes
            .keys()
            .filter(|it| **it != id && self.view.members.is_voter(**it));
        let voters: BTreeSet<_> = voters.copied().collect();
        let live = voters.intersection(&self.live()).count();
        let all = voters.len();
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

    /// The change for the first member whose current address differs from the one in the log.
    fn address_change(&self) -> Option<MembershipChange> {
        self.view.members.nodes.iter().find_map(|(id, member)| {
            let address =
                if *id == self.id { &self.me.address } else { &self.view.hellos.get(id)?.address };
            (*address != member.address).then(|| {
                MembershipChange::ChangeAddress(
                    *id,
                    model::Member { address: address.clone(), ..member.clone() },
                )
            })
        })
    }

    /// The highest format level that every member supports. `None` unless all members are
    /// connected, because an absent one may come back with an older release.
    fn common_format_level(&self) -> Option<u32> {
        let level_of = |id: &NodeId| {
            if *id == self.id {
                Some(FORMAT_LEVEL)
            } else {
                self.view
                    .hellos
                    .get(id)
                    .filter(|_| self.view.connected.contains(id))
                    .map(|it| it.level)
            }
        };
        self.view.members.nodes.keys().map(level_of).min()?
    }

    /// The secrets key to switch to, once every member is connected and has it as its first.
    fn common_secrets_key(&self) -> Option<KeyId> {
        let key = self.io.unadopted_secrets_key()?;
        let has_it = |id: &NodeId| {
            self.view.connected.contains(id)
                && self.view.hellos.get(id).is_some_and(|it| it.secrets_key == Some(key))
        };
        self.view.members.nodes.keys().all(|id| *id == self.id || has_it(id)).then_some(key)
    }

    /// The best live voter to lead next. It prefers one with disk space, and then the longest log.
    fn best_successor(&self) -> Option<(NodeId, FollowerProgress)> {
        let live = self.live();
        let followers = self.io.followers();
        let eligible = followers
            .into_iter()
            .filter(|(id, _)| live.contains(id) && self.view.members.is_voter(*id));
        eligible.max_by_key(|(_, progress)| (!progress.is_full, progress.matched))
    }

    fn hand_over_for_space(&mut self, now: Duration) {
        if now >= self.view.next_handover
            && self.io.majority_has_space()
            && let Some((successor, FollowerProgress { is_full: false, .. })) =
                self.best_successor()
        {
            self.io.warn(&format!("this node is out of disk space, so {successor} is to lead"));
            self.io.hand_over(successor);
            self.view.next_handover = now + limits::FULL_DISK_HANDOVER_INTERVAL;
        }
    }
}

impl Leading {
    /// Starts the most urgent change that the members need, unless a change is in progress.
    fn review(&mut self, cx: Cx) {
        if self.pending_change.is_some() {
            return;
        }
        let nodes = &*cx.subsystem;
        let members = &cx.subsystem.view.members;
        let followers = nodes.io.followers();
        let catch_up_target = self.catch_up_target.replace(nodes.io.applied_index());
        let candidates =
            members.nodes.iter().filter(|(id, it)| !it.learner && !members.is_voter(**id));
        let candidates = Vec::from_iter(candidates.map(|(id, _)| *id));
        let has_caught_up = |id: &NodeId| {
            catch_up_target.is_some()
                && followers
                    .get(id)
                    .is_some_and(|it| it.is_responsive && it.matched >= catch_up_target)
        };
        // Two sets of voters mean joint consensus: the last leader may have died between the two
        // steps of a change.
        let finish_joint_change =
            (members.voters.len() > 1).then_some(MembershipChange::FinishJointChange);
        let promotion =
            candidates.iter().copied().find(has_caught_up).map(MembershipChange::Promote);
        if let Some(change) = finish_joint_change.or(nodes.address_change()).or(promotion) {
            nodes.io.change_members(change);
            self.pending_change = Some(None);
        } else if let Some(level) =
            nodes.common_format_level().filter(|level| *level > nodes.io.format_level())
        {
            nodes.io.raise_format_level(level);
            self.pending_change = Some(None);
        } else if let Some(key) = nodes.common_secrets_key() {
            nodes.io.adopt_secrets_key(key);
            self.pending_change = Some(None);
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
            Message(NodesMessage::ChangeRequested(_, reply)) if self.pending_change.is_some() => {
                reply.send(Err(busy()))
            }
            Message(NodesMessage::ChangeRequested(request, reply)) => {
                match cx.subsystem.plan_change(request) {
                    Ok(Some((change, completes_request))) => {
                        cx.subsystem.io.change_members(change);
                        self.pending_change = Some(None);
                        if completes_request {
                            self.pending_change = Some(Some(reply))
                        } else {
                            reply.send(Err(MembershipError::later(
                                "the member that it replaces is being removed",
                            )))
                        }
                    }
                    result => reply.send(result.map(drop)),
                }
            }
            Message(NodesMessage::ChangeFinished(result)) => {
                self.pending_change
                    .take()
                    .flatten()
                    .into_iter()
                    .for_each(|reply| reply.send(result.clone().map_err(MembershipError::Later)));
                cx.timeout(limits::MEMBERSHIP_REVIEW_INTERVAL);
            }
            Message(
                NodesMessage::Members(_)
                | NodesMessage::Peer(PeerEvent::HelloReceived(_) | PeerEvent::Up(_)),
            ) => {
                cx.timeout(limits::MEMBERSHIP_REVIEW_INTERVAL);
                return Parent(event);
            }
            Message(NodesMessage::OutOfSpace) => {
                let now = cx.now();
                cx.subsystem.hand_over_for_space(now)
            }
            Timeout => self.review(cx),
            Stop => {
                return cx
                    .subsystem
                    .best_successor()
                    .map_or(Stopped, |(successor, _)| goto(Leaving(successor)));
            }
            other => return Parent(other),
        }
        Handled
    }
}
