use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};
use parking_lot::Mutex;

use super::{MockProtocolIo, PageReceipt, ProtocolMessage, SocketProtocol, parse};
use crate::market::tests::{line, pass};
use crate::market::{AuthResult, ErrorCode, FrameError, GrantStatus};

crate::scenarios::scenarios!(
    a_wrong_token_can_be_followed_by_a_right_one_until_that_is_revoked,
    a_first_frame_that_is_no_auth_asks_to_be_anonymous_and_has_a_rate,
    one_that_says_nothing_is_closed
);

fn connected() -> (Rig<SocketProtocol>, Arc<Mutex<GrantStatus>>) {
    let (mut venue, trace, standing) =
        (MockProtocolIo::new(), Trace::new(), Arc::new(Mutex::new(GrantStatus::Good)));
    let ([a, b, c], present) = (std::array::from_fn(|_| trace.clone()), standing.clone());
    venue.expect_admit().returning(move |token| a.note(format!("admit {token:?}")));
    venue.expect_order().returning(move |_, order| b.note(format!("{order:?}")));
    venue.expect_leave().returning(move |_| c.note("leave"));
    venue.expect_standing().returning(move |_| *present.lock());
    (
        Rig::with_trace(
            SocketProtocol {
                number: 1,
                line: line("it", &trace),
                venue: Box::new(venue),
                rate: Some(2),
                admission: None,
            },
            trace,
        ),
        standing,
    )
}

fn said(text: &str) -> ProtocolMessage {
    let (reference, command) = parse(text);
    ProtocolMessage::Frame(command, PageReceipt { reference, room: None })
}

fn admitted() -> ProtocolMessage {
    ProtocolMessage::Admitted(Ok(AuthResult { pass: pass("ann", None), token: None }))
}

const SUBSCRIBE: &str = r#"{"op":"subscribe","channel":"request/*"}"#;

fn a_wrong_token_can_be_followed_by_a_right_one_until_that_is_revoked() -> Trace {
    let ((mut rig, standing), auth) = (connected(), r#"{"op":"auth","token":"secret","ref":1}"#);
    rig.send(said(auth))
        .send(ProtocolMessage::Admitted(Err(FrameError::of(ErrorCode::Unauthorized, "no"))))
        .send(said(auth))
        .send(admitted());
    *standing.lock() = GrantStatus::Unsure;
    rig.send(said(SUBSCRIBE));
    *standing.lock() = GrantStatus::Ended;
    rig.advance(Duration::from_secs(1)).dispatch(Event::Stop).trace()
}

fn a_first_frame_that_is_no_auth_asks_to_be_anonymous_and_has_a_rate() -> Trace {
    let (mut rig, _) = connected();
    rig.send(said(SUBSCRIBE)).send(admitted()).send(said("{")).send(said(SUBSCRIBE));
    rig.advance(Duration::from_millis(500))
        .send(said(SUBSCRIBE))
        .send(ProtocolMessage::Overflowed)
        .trace()
}

fn one_that_says_nothing_is_closed() -> Trace {
    connected().0.advance(Duration::from_secs(10)).trace()
}

#[test]
fn one_that_answers_no_ping_is_closed() {
    let (mut rig, _) = connected();
    rig.send(admitted())
        .advance(Duration::from_secs(89))
        .send(ProtocolMessage::Pong)
        .advance(Duration::from_secs(89));
    assert_eq!(
        rig.assert_in::<super::states::Ready>().trace().to_string().matches("Ping").count(),
        5
    );
    rig.advance(Duration::from_secs(1)).assert_in::<super::states::Closing>();
}
