//! Logging in, and keeping this node's knowledge of credentials fresh. Who may do what is the
//! catalog's to say.

mod handle;
mod hashing;
mod keys;
mod login_limits;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use std::net::IpAddr;
use std::time::Duration;

use nightdesk_actors::{Reply, StartError, System};

pub(crate) use self::handle::{Login, NewToken, UserAdmin};
use crate::consensus::ReadBarrier;
use crate::model::{Authority, Entropy, Secret};
use crate::storage::NodeMetadata;
use crate::topics::{CatalogReader, ChangeWriter};

struct Users {
    clerk: Box<dyn UsersIo>,
}

#[derive(Debug)]
enum UsersMessage {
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
struct LoginAttempt {
    /// As it was typed, so that a limit shows nothing of who exists.
    user: String,
    from: IpAddr,
}

/// A login with a key.
struct KeyProof {
    user: String,
    /// The user's Ed25519 public key, if there is such a user and it has one.
    key: Option<[u8; 32]>,
    /// The cluster's authority, which authenticates the challenges that its nodes make.
    authority: Authority,
    challenge: String,
    signature: String,
}

impl std::fmt::Debug for KeyProof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyProof").field("user", &self.user).finish_non_exhaustive()
    }
}

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait UsersIo: Send {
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

pub(crate) async fn start(
    system: &System,
    reader: CatalogReader,
    changes: ChangeWriter,
    barrier: ReadBarrier,
    metadata: NodeMetadata,
    entropy: Entropy,
) -> Result<UserAdmin, StartError> {
    let salts = entropy.clone();
    let started = system.actor().start(move |scope| Users {
        clerk: Box::new(hashing::Hashers::new(scope, barrier.clone(), salts.clone())),
    });
    Ok(UserAdmin { actor: started.await?, reader, changes, metadata, entropy })
}

#[cfg(any(test, feature = "testing"))]
pub(crate) fn read_proof(text: &str) {
    keys::verify(keys::parse(text).unwrap_or_default(), "", text);
    keys::is_ours(crate::model::Authority([0; 32]), "", text, Default::default());
}
