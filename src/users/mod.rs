//! Logging in, and keeping this node's knowledge of credentials fresh. Who may do what is the
//! catalog's to say.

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
        clerk: Box::new(hashing::Hashers::new(scope, barrier.clone(), salts.clone())),
    });
    Ok(UserAdmin { actor: started.await?, reader, changes, metadata, entropy })
}

#[cfg(any(test, feature = "testing"))]
pub(crate) fn read_proof(text: &str) {
    keys::verify(keys::parse(text).unwrap_or_default(), "", text);
    keys::is_ours(crate::model::Authority([0; 32]), "", text, Default::default());
}
