//! Tests of the order's states, with no node: a `Rig` has the clock, and a mock is the outbox.

use std::time::Duration;

use nightdesk::mocks::MockOutbox;
use nightdesk::states::{Explorer, Rig, Trace};

use crate::order::{Cancelled, Input, Order};

const TIME_TO_PAY: Duration = Duration::from_secs(30 * 60);

fn order(trace: Trace) -> Order {
    let mut outbox = MockOutbox::new();
    outbox.expect_publish().returning(move |event| trace.note(format!("publish {event:?}")));
    Order { key: "/orders/42".into(), outbox: Box::new(outbox), time_to_pay: TIME_TO_PAY }
}

#[test]
fn an_order_is_shipped_only_once_it_is_paid() {
    let trace = Trace::new();
    let mut rig = Rig::with_trace(order(trace.clone()), trace.clone());
    rig.send(Input::Place { cents: 1200 }).send(Input::Pay).send(Input::Ship).send(Input::Charged);
    insta::assert_snapshot!(trace);
}

#[test]
fn an_order_whose_charge_is_declined_is_cancelled_in_time() {
    let mut rig = Rig::new(order(Trace::new()));
    rig.send(Input::Place { cents: 1200 }).send(Input::Pay).send(Input::Declined);
    rig.advance(TIME_TO_PAY).assert_in::<Cancelled>();
}

#[test]
fn every_input_is_handled_in_every_state() {
    let inputs = |_: &_| [Input::Place { cents: 1 }, Input::Pay, Input::Charged, Input::Declined];
    let found = Explorer::new(|_| order(Trace::new())).messages(inputs).run();
    assert!(
        found.is_complete && found.findings.is_empty() && found.unhandled.is_empty(),
        "{found}"
    );
}
