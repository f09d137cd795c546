//! The inputs with which the explorer drives the fleet tip of the log.

use std::time::Duration;

use nightdesk_states::Exploration;

use super::LogFleetMessage::{self, *};
use super::register::{BoardSnapshot, TipError};
use super::{Board, LogFleet, MockLogFleetIo, NodeHealth};
use crate::exploration::{accept_calls, explorer};
use crate::model::{LogIndex, NodeId};

const LEASE: Duration = Duration::from_secs(2);

/// The register's answer when `node` alone has a lease.
fn leased_to(node: u64) -> LogFleetMessage {
    let reports = [(NodeId(node), (LogIndex(5)..=LogIndex(5), LEASE))].into();
    Answered(Ok(BoardSnapshot(Board { tip: Some(LogIndex(5)), reports }, true)))
}

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockLogFleetIo::new();
        accept_calls!(io: expect_release_before, expect_set_report_interval);
        io.expect_retain_positions().return_const(LogIndex(0)..=LogIndex(5));
        // The node is impaired at every second renewal.
        let mut impaired = false;
        io.expect_health().returning(move || {
            impaired = !impaired;
            NodeHealth { impaired, ..NodeHealth::default() }
        });
        let replies = replies.clone();
        io.expect_send_to_register().returning(move |_| {
            assert_eq!(replies.count(), 0, "two operations are in flight");
            replies.one_of([leased_to(1), leased_to(2), Answered(Err(TipError::NoLeader))]);
        });
        LogFleet { io: Box::new(io), node: NodeId(1), lease: LEASE }
    })
    .messages(|_| [Applied])
    .distinguish(|machine| machine.state::<super::states::Running>().map(|it| it.flags()))
    .run()
}
