//! The users subsystem: logins, passwords and tokens. It also renews this node's *lease on
//! credentials*, the short time for which the node may trust its copy of them after catching up
//! with the leader. Permissions are decided elsewhere, by the catalog.
//!
//! `handle.rs` is what the HTTP API calls. `states.rs` admits login attempts, within the limits of
//! `login_limits.rs`. `hashing.rs` hashes passwords, and `keys.rs` verifies logins by public key.

#[cfg(test)]
pub(crate) mod exploration;
mod handle;
mod hashing;
mod keys;
mod login_limits;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::{StartError, System};

pub(crate) use self::handle::{Login, NewToken, UserAdmin};
#[cfg(test)]
use self::subsystem::MockUsersIo;
use self::subsystem::{KeyProof, LoginAttempt, Users, UsersIo, UsersMessage};
use crate::consensus::ReadBarrier;
use crate::model::Entropy;
use crate::storage::NodeMetadata;
use crate::topics::{CatalogReader, ChangeWriter};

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
        io: Box::new(hashing::Hashers::new(scope, barrier.clone(), salts.clone())),
    });
    Ok(UserAdmin { actor: started.await?, reader, changes, metadata, entropy })
}

/// Feeds arbitrary text to the parsers of keys, signatures and challenges, to test that none
/// panics.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn exercise_login_parsers(text: &str) {
    keys::verify(keys::parse(text).unwrap_or_default(), "", text);
    keys::check_challenge(crate::model::Authority([0; 32]), "", text, Default::default());
}
