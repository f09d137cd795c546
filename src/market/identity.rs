//! The identity and the rights of an authenticated WebSocket client. `authenticator.rs` creates
//! them. The market uses them to decide which requests and offers a client may publish and receive.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::subject::Pattern;
use crate::model::{Caller, Secret, Timestamp};

/// The prefix of every anonymous identity.
pub(super) const ANONYMOUS_PREFIX: &str = "0 anonymous:";

/// A number, a space and a name, such as `7 ann`. For a user, the number is the user's id, which
/// distinguishes it from a deleted user of the same name. For other clients it is 0. Clients see
/// only the name.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SocketIdentity(pub(super) Arc<str>);

/// What a client's credential allows, and until when.
#[derive(Clone)]
pub(crate) struct SocketGrant {
    pub(crate) identity: SocketIdentity,
    /// The subjects that the client may use. `None` allows all.
    pub(super) subjects: Option<Vec<Pattern>>,
    /// The id of the session or token. `None` for a JWT or an anonymous client.
    pub(crate) caller: Option<Caller>,
    /// When a JWT expires. The expiry of a session or a token is read from the catalog instead.
    pub(super) expires: Option<Timestamp>,
}

/// The result of a successful authentication.
#[derive(Debug)]
pub(crate) struct AuthResult {
    pub(crate) grant: SocketGrant,
    /// For an anonymous client, the token with which it can reconnect under the same identity.
    pub(super) token: Option<Secret>,
}

/// Whether a grant is still valid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GrantStatus {
    Valid,
    /// This node has not heard from a leader recently, so it may have missed a revocation.
    Unsure,
    /// The credential has expired or been revoked.
    Ended,
}

impl SocketIdentity {
    pub(super) fn new(number: u64, name: impl fmt::Display) -> Self {
        SocketIdentity(format!("{number} {name}").into())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once(' ').unwrap_or_default().1
    }

    /// The whole identity, including its number.
    pub(super) fn as_key(&self) -> &str {
        &self.0
    }

    /// The key under which this identity's records count against `MARKET_BYTES_PER_SENDER`. All
    /// anonymous clients share one key, because a client can get any number of anonymous
    /// identities.
    pub(super) fn quota_key(&self) -> Arc<str> {
        if self.0.starts_with(ANONYMOUS_PREFIX) { Arc::default() } else { self.0.clone() }
    }
}

impl fmt::Display for SocketIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for SocketGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.identity.name())
    }
}

impl SocketGrant {
    pub(super) fn new(identity: SocketIdentity, subjects: Option<&[String]>) -> Self {
        let subjects =
            subjects.map(|patterns| patterns.iter().filter_map(|it| Pattern::parse(it)).collect());
        SocketGrant { identity, subjects, caller: None, expires: None }
    }

    pub(super) fn may_use(&self, subject: &str) -> bool {
        self.subjects.as_ref().is_none_or(|patterns| patterns.iter().any(|it| it.matches(subject)))
    }

    /// Whether the client may subscribe to `pattern`. One allowed subject in it is enough, because
    /// each record is checked again before it is sent.
    pub(super) fn may_subscribe(&self, pattern: &Pattern) -> bool {
        self.subjects.as_ref().is_none_or(|patterns| patterns.iter().any(|it| it.overlaps(pattern)))
    }
}
