//! The users subsystem's data, its messages, and the trait through which its states do I/O.

use std::net::IpAddr;
use std::time::Duration;

use nightdesk_actors::Reply;

use crate::model::{Authority, Secret};

pub(super) struct Users {
    pub(super) clerk: Box<dyn UsersIo>,
}

#[derive(Debug)]
pub(super) enum UsersMessage {
    /// Whether the password is that of the hash. With none it takes as long, and is not.
    Verify {
        attempt: LoginAttempt,
        password: Secret,
        hash: Option<Secret>,
        reply: Reply<Result<bool, Duration>>,
    },
    Verified(LoginAttempt, bool, Reply<Result<bool, Duration>>),
    /// Asks whether a signed challenge proves who the user is.
    VerifySignature(KeyProof, Reply<bool>),
    Hash(Secret, Reply<Option<Secret>>),
    Hashed,
    /// With whether it has caught up.
    Renewed(bool),
}

#[derive(Clone, Debug)]
pub(super) struct LoginAttempt {
    /// As it was typed, so that a limit shows nothing of who exists.
    pub(super) user: String,
    pub(super) from: IpAddr,
}

/// A login with a key.
pub(super) struct KeyProof {
    pub(super) user: String,
    /// The user's Ed25519 public key, if there is such a user and it has one.
    pub(super) key: Option<[u8; 32]>,
    /// The cluster's authority, which authenticates the challenges that its nodes make.
    pub(super) authority: Authority,
    pub(super) challenge: String,
    pub(super) signature: String,
}

impl std::fmt::Debug for KeyProof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyProof").field("user", &self.user).finish_non_exhaustive()
    }
}

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
pub(super) trait UsersIo: Send {
    /// Answers `Verified`.
    fn verify(
        &self,
        attempt: LoginAttempt,
        password: Secret,
        hash: Option<Secret>,
        reply: Reply<Result<bool, Duration>>,
    );
    /// Answers `Hashed`, and gives the hash to `reply`.
    fn hash(&self, password: Secret, reply: Reply<Option<Secret>>);
    /// Answers `Renewed`.
    fn renew(&self);
}
