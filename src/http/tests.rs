use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};

use super::{Drained, Http, MockHttpIo};

crate::scenarios::scenarios!(a_stop_waits_for_requests_under_way, but_not_for_long);

fn draining() -> Rig<Http> {
    let (mut port, trace) = (MockHttpIo::new(), Trace::new());
    let (a, b) = (trace.clone(), trace.clone());
    port.expect_serve().once().returning(move || a.note("serve"));
    port.expect_drain().once().returning(move || b.note("drain"));
    let mut rig = Rig::with_trace(Http { port: Box::new(port) }, trace);
    rig.dispatch(Event::Stop);
    rig
}

fn a_stop_waits_for_requests_under_way() -> Trace {
    draining().advance(Duration::from_secs(1)).send(Drained).trace()
}

fn but_not_for_long() -> Trace {
    draining().advance(Duration::from_secs(60)).trace()
}

#[test]
fn a_certificate_and_a_key_that_change_together_are_read_once() {
    let (mut port, pause) = (MockHttpIo::new(), std::time::Duration::from_millis(150));
    port.expect_serve().return_const(());
    port.expect_reload().once().return_const(());
    let mut rig = Rig::new(Http { port: Box::new(port) });
    rig.dispatch(Event::FileChanged("cert".into()))
        .advance(pause)
        .dispatch(Event::FileChanged("key".into()))
        .advance(pause * 9);
}
