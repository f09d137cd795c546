//! The inputs with which the explorer drives the users subsystem.

use nightdesk_actors::Reply;
use nightdesk_states::Exploration;

use super::UsersMessage::*;
use super::{LoginAttempt, MockUsersIo, Users};
use crate::exploration::{answer, explorer};
use crate::model::Secret;

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockUsersIo::new();
        answer!(replies, io.expect_renew(), () => [Renewed(true), Renewed(false)]);
        answer!(replies, io.expect_hash(), (_, _) => [Hashed]);
        answer!(replies, io.expect_verify(), (attempt, _, _, reply) => [Verified(attempt, false, reply)]);
        Users { io: Box::new(io) }
    })
    .messages(|_| {
        let attempt = LoginAttempt { user: "ann".into(), from: [10, 0, 0, 1].into() };
        let password = Secret("guess".into());
        [Hash(password.clone(), Reply::channel().0), Verify { attempt, password, hash: None, reply: Reply::channel().0 }]
    })
    .run()
}
