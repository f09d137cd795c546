//! Tests of the users states with mock I/O: renewing the lease on credentials, and the limits on
//! login attempts.

use std::time::Duration;

use nightdesk_actors::Reply;
use nightdesk_states::{Rig, Trace};

use super::{LoginAttempt, MockUsersIo, Users, UsersMessage};
use crate::model::Secret;

crate::scenarios::scenarios!(the_lease_is_renewed_and_lapses_when_that_takes_too_long);

fn started() -> Rig<Users> {
    let mut io = MockUsersIo::new();
    let trace = Trace::new();
    let notes = trace.clone();
    io.expect_renew().returning(move || notes.note("renew"));
    io.expect_verify().return_const(());
    Rig::with_trace(Users { io: Box::new(io) }, trace)
}

fn the_lease_is_renewed_and_lapses_when_that_takes_too_long() -> Trace {
    started()
        .send(UsersMessage::Renewed(true))
        .advance(Duration::from_secs(3))
        .send(UsersMessage::Renewed(false))
        .advance(Duration::from_secs(1))
        .trace()
}

/// Attempts a login from `10.0.0.<host>`, and returns whether the states let its password be
/// verified. `matches` is the result of that verification, or `None` if it never finishes.
fn is_tried(rig: &mut Rig<Users>, user: &str, host: u8, matches: Option<bool>) -> bool {
    let attempt = LoginAttempt { user: user.into(), from: [10, 0, 0, host].into() };
    let (reply, mut answer) = Reply::channel();
    rig.send(UsersMessage::Verify {
        attempt: attempt.clone(),
        password: Secret("guess".into()),
        hash: None,
        reply,
    });
    let tried = answer.try_take().is_none();
    if let Some(matches) = matches.filter(|_| tried) {
        rig.send(UsersMessage::Verified(attempt, matches, Reply::channel().0));
    }
    tried
}

#[test]
fn failures_are_limited_by_name_and_address_and_successes_are_not() {
    let mut rig = started();
    assert!((0..200).all(|_| is_tried(&mut rig, "a", 1, Some(true))));
    assert_eq!((0..200).filter(|_| is_tried(&mut rig, "a", 1, Some(false))).count(), 10);
    assert!(is_tried(&mut rig, "a", 2, Some(true)), "the user is not locked out by one guesser");
    assert_eq!((2..250).filter(|host| is_tried(&mut rig, "a", *host, Some(false))).count(), 90);
    assert_eq!((0..200).filter(|n| is_tried(&mut rig, &n.to_string(), 1, Some(false))).count(), 50);
    assert!(
        is_tried(rig.advance(Duration::from_secs(12)), "a", 1, Some(false))
            && !is_tried(&mut rig, "a", 1, Some(true))
    );
}

#[test]
fn the_queue_of_password_checks_is_bounded() {
    let mut rig = started();
    assert_eq!((0..200).filter(|n| is_tried(&mut rig, &n.to_string(), *n, None)).count(), 64);
}
