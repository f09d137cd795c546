//! The states of the users subsystem. They decide which login attempts get their password verified,
//! given the rate limits and the hashing queue. They also renew the node's *lease on credentials*,
//! by regularly catching up with the leader so that no revocation is missed for long. `Current` and
//! `Lapsed` only display the lease's status: requests check it through `ReadBarrier::is_current`.

use nightdesk_states::prelude::*;

use super::login_limits::LoginLimiter;
use super::{KeyProof, Users, UsersMessage, keys};
use crate::model::{Timestamp, limits};

/// The timer for the next renewal of the lease.
const RENEW: &str = "renew";

type Cx<'a, 'b> = &'a mut Context<'b, Users>;

impl Subsystem for Users {
    const NAME: &'static str = "users";
    type Message = UsersMessage;

    fn initial(&mut self) -> Target<Self> {
        Lapsed.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Running {
    login_limiter: LoginLimiter,
    /// How many passwords are queued for hashing or verification, or are being processed.
    pending_hashes: usize,
}

/// Whether the user's key has signed an unexpired challenge that this cluster issued for the user.
fn is_valid_proof(proof: &KeyProof, now: Timestamp) -> bool {
    let KeyProof { user, key, authority, challenge, signature } = proof;
    // If the user has no key, verify against a dummy, so that timing does not reveal who has one.
    let signed = keys::verify(key.unwrap_or([0; 32]), challenge, signature).and(*key);
    signed.and(keys::check_challenge(*authority, user, challenge, now)).is_some()
}

impl State<Users> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.renew();
    }

    fn handle(&mut self, event: Event<UsersMessage>, cx: Cx) -> Outcome<Users> {
        let io = &cx.subsystem.io;
        let is_busy = self.pending_hashes >= limits::HASHES_WAITING;
        match event {
            Message(UsersMessage::Verify { reply, .. }) if is_busy => {
                reply.send(Err(limits::HASHER_BUSY_RETRY_AFTER))
            }
            Message(UsersMessage::Verify { attempt, password, hash, reply }) => {
                match self.login_limiter.begin(&attempt, cx.now()) {
                    Ok(()) => {
                        self.pending_hashes += 1;
                        io.verify(attempt, password, hash, reply);
                    }
                    Err(wait) => reply.send(Err(wait)),
                }
            }
            Message(UsersMessage::Verified(attempt, matches, reply)) => {
                self.pending_hashes -= 1;
                if matches {
                    self.login_limiter.succeeded(&attempt);
                }
                reply.send(Ok(matches));
            }
            Message(UsersMessage::VerifySignature(proof, reply)) => {
                reply.send(is_valid_proof(&proof, cx.wall().into()))
            }
            // New passwords have a higher limit, so that a flood of logins cannot block a change.
            Message(UsersMessage::Hash(_, reply))
                if self.pending_hashes >= 2 * limits::HASHES_WAITING =>
            {
                reply.send(None)
            }
            Message(UsersMessage::Hash(password, reply)) => {
                self.pending_hashes += 1;
                io.hash(password, reply);
            }
            Message(UsersMessage::Hashed) => self.pending_hashes -= 1,
            Message(UsersMessage::Renewed(caught_up)) => {
                cx.start_timer(RENEW, limits::ACCESS_LEASE / 4);
                if caught_up {
                    return goto(Current);
                }
            }
            Timer(RENEW) => io.renew(),
            other => return Parent(other),
        }
        Handled
    }
}

/// The node has no lease, and may have missed a revocation. A request with a credential must wait
/// until the node has caught up.
#[derive(Debug)]
pub(super) struct Lapsed;

impl State<Users> for Lapsed {
    type Parent = Running;
}

/// The node has caught up recently enough to trust the credentials that it knows.
#[derive(Debug)]
pub(super) struct Current;

impl State<Users> for Current {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::ACCESS_LEASE);
    }

    fn handle(&mut self, event: Event<UsersMessage>, _: Cx) -> Outcome<Users> {
        match event {
            Timeout => goto(Lapsed),
            other => Parent(other),
        }
    }
}
