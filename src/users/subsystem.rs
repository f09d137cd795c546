//! The data, the messages and the I/O trait of the users subsystem. It verifies logins, hashes
//! passwords, and keeps this node's copy of the credentials up to date.

use std::net::IpAddr;
use std::time::Duration;

use nightdesk_actors::Reply;

use crate::model::{Authority, Secret};

pub(super) struct Users {
    pub(super) io: Box<dyn UsersIo>,
}

#[derive(Debug)]
pub(super) enum UsersMessage {
    /// Asks whether `password` matches `hash`. Without a hash the answer is false, but takes as
    /// long. An error means that the attempt was refused unchecked, and holds the time to wait.
    Verify {
        attempt: LoginAttempt,
        password: Secret,
        hash: Option<Secret>,
        reply: Reply<Result<bool, Duration>>,
    },
    /// The result of [`UsersIo::verify`]: whether the password matched.
    Verified(LoginAttempt, bool, Reply<Result<bool, Duration>>),
    /// Asks whether a signed challenge proves who the user is.
    VerifySignature(KeyProof, Reply<bool>),
    /// Asks for the hash of a new password. The reply is `None` if the queue is full or hashing
    /// fails.
    Hash(Secret, Reply<Option<Secret>>),
    /// [`UsersIo::hash`] has finished.
    Hashed,
    /// The result of [`UsersIo::renew`]: whether the node has caught up with the leader.
    Renewed(bool),
}

#[derive(Clone, Debug)]
pub(super) struct LoginAttempt {
    /// The name as given, whether or not there is such a user, so that rate limits do not reveal
    /// which users exist.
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

/// The slow work of the users states. Each method starts its work and returns at once.
#[cfg_attr(test, mockall::automock)]
pub(super) trait UsersIo: Send {
    /// Checks `password` against `hash`. `Verified` follows, and hands `attempt` and `reply` back.
    fn verify(
        &self,
        attempt: LoginAttempt,
        password: Secret,
        hash: Option<Secret>,
        reply: Reply<Result<bool, Duration>>,
    );
    /// Hashes `password` with a new salt, and sends the hash to `reply`. `Hashed` follows.
    fn hash(&self, password: Secret, reply: Reply<Option<Secret>>);
    /// Catches up with the leader, which renews the node's lease on credentials. `Renewed` follows.
    fn renew(&self);
}
