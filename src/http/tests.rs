//! Tests the HTTP subsystem's states against a mock of its I/O.

use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};

use super::{Drained, Http, MockHttpIo};

crate::scenarios::scenarios!(
    a_stop_waits_for_requests_under_way,
    but_not_for_long,
    the_port_stays_open_for_the_stop_delay
);

/// A subsystem that has just been told to stop.
fn draining(stop_delay: Duration) -> Rig<Http> {
    let mut io = MockHttpIo::new();
    let trace = Trace::new();
    let serve_trace = trace.clone();
    let drain_trace = trace.clone();
    io.expect_serve().once().returning(move || serve_trace.note("serve"));
    io.expect_drain().once().returning(move || drain_trace.note("drain"));
    let mut rig = Rig::with_trace(Http { io: Box::new(io), stop_delay }, trace);
    rig.dispatch(Event::Stop);
    rig
}

fn a_stop_waits_for_requests_under_way() -> Trace {
    draining(Duration::ZERO).advance(Duration::from_secs(1)).send(Drained).trace()
}

/// A stop waits no longer than `DRAIN_TIMEOUT` for requests in progress.
fn but_not_for_long() -> Trace {
    draining(Duration::ZERO).advance(Duration::from_secs(60)).trace()
}

fn the_port_stays_open_for_the_stop_delay() -> Trace {
    draining(Duration::from_secs(3)).advance(Duration::from_secs(3)).send(Drained).trace()
}

#[test]
fn a_certificate_and_a_key_that_change_together_are_read_once() {
    let mut io = MockHttpIo::new();
    let pause = std::time::Duration::from_millis(150);
    io.expect_serve().return_const(());
    io.expect_reload_certificate().once().return_const(());
    let mut rig = Rig::new(Http { io: Box::new(io), stop_delay: Duration::ZERO });
    rig.dispatch(Event::FileChanged("cert".into()))
        .advance(pause)
        .dispatch(Event::FileChanged("key".into()))
        .advance(pause * 9);
}
