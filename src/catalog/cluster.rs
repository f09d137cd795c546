//! Applies `Cluster` entries to the catalog. They create and redeem join tokens, which admit new
//! nodes, raise the cluster's format level, and switch its secrets key.
//!
//! These commands are idempotent, so they need no `Stamp` to guard against being applied twice.

use serde::{Deserialize, Serialize};

use super::invitation::{Invitation, InvitationError};
use super::{ApplyResult, Catalog, CatalogUpdate, SubscriptionAction};
use crate::model::{FORMAT_LEVEL, KeyId, LogIndex, NodeId, Timestamp, TokenHash, limits};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClusterCommand {
    /// Creates a join token.
    Invite { token: TokenHash, expires: Timestamp },
    /// Marks a join token as used by `node`.
    Redeem { token: TokenHash, node: NodeId },
    /// Removes every join token.
    RevokeInvitations,
    /// Raises the format level, because every member supports this one.
    Level(u32),
    /// Pauses every subscription. Only a restore writes it.
    PauseAll,
    /// Encrypts secrets with this key from now on, because every member has it as its first.
    SecretsKey(KeyId),
}

impl Catalog {
    /// Returns an error if the command needs a newer release.
    pub(super) fn apply_cluster_command(
        &mut self,
        at: LogIndex,
        command: ClusterCommand,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        match command {
            ClusterCommand::Invite { token, expires } => {
                self.invitations.retain(|_, it| {
                    self.now.since(it.expires) < limits::EXPIRED_JOIN_TOKEN_RETENTION
                });
                self.invitations.entry(token).or_insert(Invitation { expires, used_by: None });
            }
            ClusterCommand::Redeem { token, node } => {
                match self.check_join_token(&token, node, self.now) {
                    Ok(()) => {
                        _ = self.invitations.entry(token).and_modify(|it| it.used_by = Some(node))
                    }
                    Err(error) => return Ok(ApplyResult::Uninvited(error)),
                }
            }
            ClusterCommand::SecretsKey(id) => {
                self.adopt_secrets_key(at, id).map_err(|it| it.to_string())?
            }
            ClusterCommand::RevokeInvitations => self.invitations.clear(),
            ClusterCommand::PauseAll => {
                for topic in self.topics.select_mut(|it| !it.subscriptions.is_empty()) {
                    for subscription in topic.subscriptions.by_id.select_mut(|_| true) {
                        _ = subscription.queue_action(at, SubscriptionAction::Pause);
                        updates.push(CatalogUpdate::ActionQueued(topic.id, subscription.id));
                    }
                }
            }
            ClusterCommand::Level(level) if level > FORMAT_LEVEL => {
                return Err(format!("it raises the format level to {level}"));
            }
            ClusterCommand::Level(level) => {
                let had_tables = self.has_tables();
                self.level = self.level.max(level);
                if self.has_tables() && !had_tables {
                    self.move_to_tables(updates);
                }
            }
        }
        Ok(ApplyResult::Done)
    }

    /// Checks that `node` may join with `token`. The node that has used a token may use it again,
    /// because it may have missed the response.
    pub(crate) fn check_join_token(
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

    /// The cluster's format level.
    pub(crate) fn format_level(&self) -> u32 {
        self.level
    }
}
