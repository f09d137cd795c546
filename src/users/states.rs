//! Which passwords are looked at, and when the node renews its lease on credentials.

use nightdesk_states::prelude::*;

use super::login_limits::LoginLimiter;
use super::{KeyProof, Users, UsersMessage, keys};
use crate::model::{Timestamp, limits};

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
    attempts: LoginLimiter,
    hashing: usize,
}

/// Whether the user's key has signed a challenge that this cluster made for the user, and that has not expired.
fn is_proven(proof: &KeyProof, now: Timestamp) -> bool {
    let KeyProof { user, key, authority, challenge, signature } = proof;
    // A user with no key is checked against a dummy, so that the time does not show who has one.
    let signed = keys::verify(key.unwrap_or([0; 32]), challenge, signature).and(*key);
    signed.and(keys::is_ours(*authority, user, challenge, now)).is_some()
}

impl State<Users> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.clerk.renew();
    }

    fn handle(&mut self, event: Event<UsersMessage>, cx: Cx) -> Outcome<Users> {
        let (clerk, is_busy) = (&cx.subsystem.clerk, self.hashing >= limits::HASHES_WAITING);
        match event {
            Message(UsersMessage::Verify { reply, .. }) if is_busy => {
                reply.send(Err(limits::HASHER_BUSY_RETRY_AFTER))
            }
            Message(UsersMessage::Verify { attempt, password, hash, reply }) => {
                match self.attempts.begin(&attempt, cx.now()) {
                    Ok(()) => {
                        self.hashing += 1;
                        clerk.verify(attempt, password, hash, reply);
                    }
                    Err(wait) => reply.send(Err(wait)),
                }
            }
            Message(UsersMessage::Verified(attempt, matches, reply)) => {
                self.hashing -= 1;
                if matches {
                    self.attempts.succeeded(&attempt);
                }
                reply.send(Ok(matches));
            }
            Message(UsersMessage::VerifySignature(proof, reply)) => {
                reply.send(is_proven(&proof, cx.wall().into()))
            }
            // A flood of logins leaves room for an admin to change a password.
            Message(UsersMessage::Hash(_, reply)) if self.hashing >= 2 * limits::HASHES_WAITING => {
                reply.send(None)
            }
            Message(UsersMessage::Hash(password, reply)) => {
                self.hashing += 1;
                clerk.hash(password, reply);
            }
            Message(UsersMessage::Hashed) => self.hashing -= 1,
            Message(UsersMessage::Renewed(caught_up)) => {
                cx.start_timer(RENEW, limits::ACCESS_LEASE / 4);
                if caught_up {
                    return goto(Current);
                }
            }
            Timer(RENEW) => clerk.renew(),
            other => return Parent(other),
        }
        Handled
    }
}

/// It may have missed a revocation, so a call with a credential waits for it to catch up.
#[derive(Debug)]
pub(super) struct Lapsed;

impl State<Users> for Lapsed {
    type Parent = Running;
}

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
