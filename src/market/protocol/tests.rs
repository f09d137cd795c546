//! Tests the states of one WebSocket connection against a mock of their I/O. The scenarios' traces
//! are compared with the files in `snapshots/`.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};
use parking_lot::Mutex;

use super::{FrameContext, MockProtocolIo, ProtocolMessage, SocketProtocol, parse};
use crate::market::tests::{grant_for, tracing_sink};
use crate::market::{AuthResult, ErrorCode, FrameError, GrantStatus};

crate::scenarios::scenarios!(
    a_wrong_token_can_be_followed_by_a_right_one_until_that_is_revoked,
    a_first_frame_that_is_no_auth_asks_to_be_anonymous_and_has_a_rate,
    one_that_says_nothing_is_closed
);

/// A new connection that may send two frames a second, and the grant status that its mock reports.
fn connected() -> (Rig<SocketProtocol>, Arc<Mutex<GrantStatus>>) {
    let mut io = MockProtocolIo::new();
    let trace = Trace::new();
    let grant_status = Arc::new(Mutex::new(GrantStatus::Valid));
    let [auth_trace, command_trace, leave_trace] = std::array::from_fn(|_| trace.clone());
    let reported_status = grant_status.clone();
    io.expect_authenticate().returning(move |token| auth_trace.note(format!("admit {token:?}")));
    io.expect_submit().returning(move |_, command| command_trace.note(format!("{command:?}")));
    io.expect_leave().returning(move |_| leave_trace.note("leave"));
    io.expect_grant_status().returning(move |_| *reported_status.lock());
    (
        Rig::with_trace(
            SocketProtocol {
                client_id: 1,
                outbox: tracing_sink("it", &trace),
                io: Box::new(io),
                rate: Some(2),
                authenticated: None,
            },
            trace,
        ),
        grant_status,
    )
}

/// The message for a text frame from the client.
fn client_frame(text: &str) -> ProtocolMessage {
    let (reference, command) = parse(text);
    ProtocolMessage::Frame(command, FrameContext { reference, permit: None })
}

fn authenticated() -> ProtocolMessage {
    ProtocolMessage::Authenticated(Ok(AuthResult { grant: grant_for("ann", None), token: None }))
}

const SUBSCRIBE: &str = r#"{"op":"subscribe","channel":"request/*"}"#;

fn a_wrong_token_can_be_followed_by_a_right_one_until_that_is_revoked() -> Trace {
    let (mut rig, grant_status) = connected();
    let auth = r#"{"op":"auth","token":"secret","ref":1}"#;
    rig.send(client_frame(auth))
        .send(ProtocolMessage::Authenticated(Err(FrameError::from_static(
            ErrorCode::Unauthorized,
            "no",
        ))))
        .send(client_frame(auth))
        .send(authenticated());
    *grant_status.lock() = GrantStatus::Unsure;
    rig.send(client_frame(SUBSCRIBE));
    *grant_status.lock() = GrantStatus::Ended;
    rig.advance(Duration::from_secs(1)).dispatch(Event::Stop).trace()
}

fn a_first_frame_that_is_no_auth_asks_to_be_anonymous_and_has_a_rate() -> Trace {
    let (mut rig, _) = connected();
    rig.send(client_frame(SUBSCRIBE))
        .send(authenticated())
        .send(client_frame("{"))
        .send(client_frame(SUBSCRIBE));
    rig.advance(Duration::from_millis(500))
        .send(client_frame(SUBSCRIBE))
        .send(ProtocolMessage::Overflowed)
        .trace()
}

fn one_that_says_nothing_is_closed() -> Trace {
    connected().0.advance(Duration::from_secs(10)).trace()
}

#[test]
fn a_client_that_answers_no_ping_is_disconnected() {
    let (mut rig, _) = connected();
    rig.send(authenticated())
        .advance(Duration::from_secs(89))
        .send(ProtocolMessage::Pong)
        .advance(Duration::from_secs(89));
    assert_eq!(
        rig.assert_in::<super::states::Ready>().trace().to_string().matches("Ping").count(),
        5
    );
    rig.advance(Duration::from_secs(1)).assert_in::<super::states::Closing>();
}
