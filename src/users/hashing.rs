//! Does the I/O of the users states. It hashes and verifies passwords with Argon2id on a worker
//! thread, because that is slow. It also catches up with the leader, which renews the node's lease
//! on credentials.

use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use nightdesk_actors::{Reply, Scope, Workers};

use super::{LoginAttempt, Users, UsersIo, UsersMessage};
use crate::consensus::ReadBarrier;
use crate::model::{Entropy, Secret, limits};

pub(super) struct Hashers {
    scope: Scope<Users>,
    barrier: ReadBarrier,
    entropy: Entropy,
    workers: Workers<()>,
}

impl Hashers {
    pub(super) fn new(scope: &Scope<Users>, barrier: ReadBarrier, entropy: Entropy) -> Self {
        Hashers {
            scope: scope.clone(),
            barrier,
            entropy,
            workers: scope.workers("password hasher", [(); limits::HASHING_THREADS]),
        }
    }
}

fn hash(password: &Secret, salt: &[u8]) -> Option<Secret> {
    let hash: PasswordHash =
        Argon2::default().hash_password_with_salt(password.0.as_bytes(), salt).ok()?;
    Some(Secret(hash.to_string()))
}

impl UsersIo for Hashers {
    fn verify(
        &self,
        attempt: LoginAttempt,
        password: Secret,
        stored: Option<Secret>,
        reply: Reply<Result<bool, Duration>>,
    ) {
        let address = self.scope.address().clone();
        self.workers.run(move |()| {
            let matches = match stored.and_then(|it| PasswordHash::new(&it.0).ok()) {
                Some(stored) => {
                    Argon2::default().verify_password(password.0.as_bytes(), &stored).is_ok()
                }
                // Hash anyway and return false, so that the time taken does not reveal whether the
                // user exists or has a password.
                None => std::hint::black_box(hash(&password, &[0; 16])).is_some_and(|_| false),
            };
            address.tell(UsersMessage::Verified(attempt, matches, reply));
        });
    }

    fn hash(&self, password: Secret, reply: Reply<Option<Secret>>) {
        let address = self.scope.address().clone();
        let salt = [(); 2].map(|()| (self.entropy)().to_le_bytes()).concat();
        self.workers.run(move |()| {
            reply.send(hash(&password, &salt));
            address.tell(UsersMessage::Hashed);
        });
    }

    fn renew(&self) {
        let barrier = self.barrier.clone();
        self.scope.spawn_for("renewal", async move {
            UsersMessage::Renewed(barrier.wait_until_current().await.is_ok())
        });
    }
}
