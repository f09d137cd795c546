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
use crate::model::Secret;
use crate::topics::Desk;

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

pub(crate) async fn start(system: &System, desk: Desk) -> Result<UserAdmin, StartError> {
    let started = system
        .actor()
        .start(move |scope| Users { clerk: Box::new(hashing::Hashers::new(scope, desk.clone())) });
    started.await.map(UserAdmin)
}

#[cfg(any(test, feature = "testing"))]
pub(crate) fn read_proof(text: &str) {
    keys::verify(keys::parse(text).unwrap_or_default(), "", text);
    keys::is_ours(crate::model::Authority([0; 32]), "", text, Default::default());
}
