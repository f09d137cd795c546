//! Which passwords are looked at, and when the node renews its lease on credentials.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::attempts::Attempts;
use super::{Request, Users};
use crate::model::limits;

const RENEW: &str = "renew";
const BUSY: Duration = Duration::from_secs(1);

type Cx<'a, 'b> = &'a mut Context<'b, Users>;

impl Subsystem for Users {
    const NAME: &'static str = "users";
    type Message = Request;

    fn initial(&mut self) -> Target<Self> {
        Lapsed.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Running {
    attempts: Attempts,
    hashing: usize,
}

impl State<Users> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.clerk.renew();
    }

    fn handle(&mut self, event: Event<Request>, cx: Cx) -> Outcome<Users> {
        let (clerk, is_busy) = (&cx.subsystem.clerk, self.hashing >= limits::HASHES_WAITING);
        match event {
            Message(Request::Verify { reply, .. }) if is_busy => reply.send(Err(BUSY)),
            Message(Request::Verify { attempt, password, hash, reply }) => {
                match self.attempts.begin(&attempt, cx.now()) {
                    Ok(()) => {
                        self.hashing += 1;
                        clerk.verify(attempt, password, hash, reply);
                    }
                    Err(wait) => reply.send(Err(wait)),
                }
            }
            Message(Request::Verified(attempt, matches, reply)) => {
                self.hashing -= 1;
                if matches {
                    self.attempts.succeeded(&attempt);
                }
                reply.send(Ok(matches));
            }
            // A flood of logins leaves room for an admin to change a password.
            Message(Request::Hash(_, reply)) if self.hashing >= 2 * limits::HASHES_WAITING => {
                reply.send(None)
            }
            Message(Request::Hash(password, reply)) => {
                self.hashing += 1;
                clerk.hash(password, reply);
            }
            Message(Request::Hashed) => self.hashing -= 1,
            Message(Request::Renewed(caught_up)) => {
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

    fn handle(&mut self, event: Event<Request>, _: Cx) -> Outcome<Users> {
        match event {
            Timeout => goto(Lapsed),
            other => Parent(other),
        }
    }
}
