//! Who is at the other end of a socket, and for how long.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::subject::Pattern;
use crate::model::{Caller, Secret, Timestamp};

pub(super) const ANONYMOUS: &str = "0 anonymous:";

/// A number, a space and a name. The number sets a user apart from an earlier one of that name.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SocketIdentity(pub(super) Arc<str>);

#[derive(Clone)]
pub(crate) struct SocketGrant {
    pub(crate) identity: SocketIdentity,
    /// All, unless given.
    pub(super) subjects: Option<Vec<Pattern>>,
    /// If it is a session or a token of ours.
    pub(crate) caller: Option<Caller>,
    pub(super) expires: Option<Timestamp>,
}

#[derive(Debug)]
pub(crate) struct AuthResult {
    pub(crate) pass: SocketGrant,
    /// For an anonymous client to come back with.
    pub(super) token: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GrantStatus {
    Good,
    /// This node may have missed a revocation.
    Unsure,
    Ended,
}

impl SocketIdentity {
    pub(super) fn new(number: u64, name: impl fmt::Display) -> Self {
        SocketIdentity(format!("{number} {name}").into())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once(' ').unwrap_or_default().1
    }

    pub(super) fn as_key(&self) -> &str {
        &self.0
    }

    /// Whose room its records take. Anonymous identities cost nothing, so they share one.
    pub(super) fn account(&self) -> Arc<str> {
        if self.0.starts_with(ANONYMOUS) { Arc::default() } else { self.0.clone() }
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
        let subjects = subjects.map(|all| all.iter().filter_map(|it| Pattern::parse(it)).collect());
        SocketGrant { identity, subjects, caller: None, expires: None }
    }

    pub(super) fn may_use(&self, subject: &str) -> bool {
        self.subjects.as_ref().is_none_or(|all| all.iter().any(|it| it.matches(subject)))
    }

    /// A wider pattern gives the part that it may use.
    pub(super) fn may_watch(&self, pattern: &Pattern) -> bool {
        self.subjects.as_ref().is_none_or(|all| all.iter().any(|it| it.overlaps(pattern)))
    }
}
