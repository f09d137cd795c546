//! Applying commands about the cluster. Each may be applied twice, so they need no stamp.

use serde::{Deserialize, Serialize};

use super::{ApplyResult, Catalog};
use crate::model::{FORMAT_LEVEL, NodeId, Timestamp, TokenHash, limits};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClusterCommand {
    Invite {
        token: TokenHash,
        expires: Timestamp,
    },
    Redeem {
        token: TokenHash,
        node: NodeId,
    },
    /// Every member can apply the commands of this level.
    Level(u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Invitation {
    expires: Timestamp,
    used_by: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InvitationError {
    #[error("the cluster does not know this join token; make one with `nightdesk cluster invite`")]
    Unknown,
    #[error("the join token has expired; make another with `nightdesk cluster invite`")]
    Expired,
    #[error(
        "the join token has been used by another node; make another with `nightdesk cluster invite`"
    )]
    Used,
}

impl Invitation {
    /// The log's time has been set `back`, to `now`.
    pub(super) fn reset_clock(&mut self, now: Timestamp, back: std::time::Duration) {
        if self.expires.since(now) > limits::INVITATION {
            self.expires = self.expires.minus(back);
        }
    }
}

impl Catalog {
    pub(super) fn command(&mut self, command: ClusterCommand) -> Result<ApplyResult, String> {
        match command {
            ClusterCommand::Invite { token, expires } => {
                self.invitations
                    .retain(|_, it| self.now.since(it.expires) < limits::INVITATION_MEMORY);
                self.invitations.entry(token).or_insert(Invitation { expires, used_by: None });
            }
            ClusterCommand::Redeem { token, node } => {
                match self.invitation(&token, node, self.now) {
                    Ok(()) => {
                        _ = self.invitations.entry(token).and_modify(|it| it.used_by = Some(node))
                    }
                    Err(why) => return Ok(ApplyResult::Uninvited(why)),
                }
            }
            ClusterCommand::Level(level) if level > FORMAT_LEVEL => {
                return Err(format!("it raises the format level to {level}"));
            }
            ClusterCommand::Level(level) => self.level = self.level.max(level),
        }
        Ok(ApplyResult::Done)
    }

    /// The node that has used a token may ask again, since it may have missed the answer.
    pub(crate) fn invitation(
        &self,
        token: &TokenHash,
        node: NodeId,
        now: Timestamp,
    ) -> Result<(), InvitationError> {
        match self.invitations.get(token).ok_or(InvitationError::Unknown)? {
            Invitation { used_by: Some(other), .. } if *other != node => Err(InvitationError::Used),
            Invitation { expires, .. } if *expires <= now => Err(InvitationError::Expired),
            _ => Ok(()),
        }
    }

    pub(crate) fn level(&self) -> u32 {
        self.level
    }
}
