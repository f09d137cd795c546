//! The inputs with which the explorer drives the alerts subsystem.

use nightdesk_states::Exploration;

use super::AlertsMessage::*;
use super::{Alerts, MockAlertsIo, Observation};
use crate::exploration::{ROLES, answer, explorer};
use crate::model::NodeId;

pub(crate) fn explore() -> Exploration {
    let observed = |as_leader: bool, free: u64| {
        Observed(Observation {
            is_partial: !as_leader,
            disk_space: Some((free, 100)),
            ..Observation::default()
        })
    };
    explorer(move |replies| {
        let mut io = MockAlertsIo::new();
        answer!(replies, io.expect_observe(), (as_leader) => [observed(as_leader, 1), observed(as_leader, 90)]);
        answer!(replies, io.expect_raise(), (alert) => [PublishFailed(alert)]);
        Alerts { io: Box::new(io), node: NodeId(1) }
    })
    .messages(|_| ROLES.map(Role))
    .run()
}
