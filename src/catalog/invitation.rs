//! A join token as the catalog stores it, and why one can be refused.

use serde::{Deserialize, Serialize};

use crate::model::{NodeId, Timestamp, limits};

/// The state of one join token.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Invitation {
    pub(super) expires: Timestamp,
    pub(super) used_by: Option<NodeId>,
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
    /// Adjusts the expiry after the log's time has been set back to `now`. An expiry that is
    /// further away than a token's full lifetime must have come from the wrong clock.
    pub(super) fn reset_clock(&mut self, now: Timestamp, set_back_by: std::time::Duration) {
        if self.expires.since(now) > limits::JOIN_TOKEN_LIFETIME {
            self.expires = self.expires.minus(set_back_by);
        }
    }
}
