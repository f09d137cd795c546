use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};
use parking_lot::Mutex;

use super::{Client, MockVenue, Receipt, Step, parse};
use crate::market::tests::{line, pass};
use crate::market::{Admission, Code, Fault, Standing};

crate::stories::stories!(
    a_wrong_token_can_be_followed_by_a_right_one_until_that_is_revoked,
    a_first_frame_that_is_no_auth_asks_to_be_anonymous_and_has_a_rate,
    one_that_says_nothing_is_closed
);

fn connected() -> (Rig<Client>, Arc<Mutex<Standing>>) {
    let (mut venue, trace, standing) =
        (MockVenue::new(), Trace::new(), Arc::new(Mutex::new(Standing::Good)));
    let ([a, b, c], present) = (std::array::from_fn(|_| trace.clone()), standing.clone());
    venue.expect_admit().returning(move |token| a.note(format!("admit {token:?}")));
    venue.expect_order().returning(move |_, order| b.note(format!("{order:?}")));
    venue.expect_leave().returning(move |_| c.note("leave"));
    venue.expect_standing().returning(move |_| *present.lock());
    (
        Rig::with_trace(
            Client {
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

fn said(text: &str) -> Step {
    let (reference, command) = parse(text);
    Step::Frame(command, Receipt { reference, room: None })
}

fn admitted() -> Step {
    Step::Admitted(Ok(Admission { pass: pass("ann", None), token: None }))
}

const SUBSCRIBE: &str = r#"{"op":"subscribe","channel":"request/*"}"#;

fn a_wrong_token_can_be_followed_by_a_right_one_until_that_is_revoked() -> Trace {
    let ((mut rig, standing), auth) = (connected(), r#"{"op":"auth","token":"secret","ref":1}"#);
    rig.send(said(auth))
        .send(Step::Admitted(Err(Fault::of(Code::Unauthorized, "no"))))
        .send(said(auth))
        .send(admitted());
    *standing.lock() = Standing::Unsure;
    rig.send(said(SUBSCRIBE));
    *standing.lock() = Standing::Ended;
    rig.advance(Duration::from_secs(1)).dispatch(Event::Stop).trace()
}

fn a_first_frame_that_is_no_auth_asks_to_be_anonymous_and_has_a_rate() -> Trace {
    let (mut rig, _) = connected();
    rig.send(said(SUBSCRIBE)).send(admitted()).send(said("{")).send(said(SUBSCRIBE));
    rig.advance(Duration::from_millis(500)).send(said(SUBSCRIBE)).send(Step::Overflowed).trace()
}

fn one_that_says_nothing_is_closed() -> Trace {
    connected().0.advance(Duration::from_secs(10)).trace()
}

#[test]
fn one_that_answers_no_ping_is_closed() {
    let (mut rig, _) = connected();
    rig.send(admitted())
        .advance(Duration::from_secs(89))
        .send(Step::Pong)
        .advance(Duration::from_secs(89));
    assert_eq!(
        rig.assert_in::<super::states::Ready>().trace().to_string().matches("Ping").count(),
        5
    );
    rig.advance(Duration::from_secs(1)).assert_in::<super::states::Closing>();
}
