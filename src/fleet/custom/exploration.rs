//! The inputs with which the explorer drives the fleet tip of a host's store.

use std::time::Duration;

use nightdesk_states::Exploration;

use super::consumer::MockFleetConsumer;
use super::register::StepResult;
use super::subsystem::CustomFleetMessage::*;
use super::subsystem::{CustomFleet, MockCustomFleetIo};
use crate::error::{Error, ErrorKind};
use crate::exploration::{accept_calls, answer, explorer};

pub(crate) fn explore() -> Exploration {
    let answered = |has_lease| Answered(Ok(StepResult { tip: Some('a'), has_lease }));
    explorer(move |replies| {
        let mut io = MockCustomFleetIo::<Vec<char>>::new();
        accept_calls!(io: expect_publish);
        answer!(replies, io.expect_ask(), (_) => [answered(true), answered(false), Answered(Err(Error::new(ErrorKind::Unavailable, "down")))]);
        let mut store = MockFleetConsumer::<Vec<char>>::new();
        accept_calls!(store: expect_tip_changed, expect_retain);
        store.expect_holds().return_const(true);
        // The store is unhealthy from its second report on.
        let mut views = Some(vec!['a']);
        store.expect_views().returning(move || views.take());
        let lease = Duration::from_secs(2);
        CustomFleet { io: Box::new(io), store: Box::new(store), node: "n".into(), lease, tip: None }
    })
    .messages(|_| [StoreChanged])
    .distinguish(|machine| machine.transitions().min(4))
    .run()
}
