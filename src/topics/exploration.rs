//! The inputs with which the explorer drives the topics subsystem.

use std::time::Duration;

use nightdesk_states::Exploration;

use super::TopicsMessage::*;
use super::proposals::PendingProposals;
use super::{MockTopicsIo, QueuedEvent, TopicsSubsystem};
use crate::catalog::{ApplyResult, EventResult, Origin};
use crate::consensus::ProposalError;
use crate::exploration::{ROLES, answer, explorer};
use crate::model::{NodeId, Offset};
use crate::storage::LogFill;

pub(crate) fn explore() -> Exploration {
    let stored = || Ok(ApplyResult::Events(vec![EventResult::Stored(Offset(0))]));
    explorer(move |replies| {
        let mut log = MockTopicsIo::new();
        answer!(replies, log.expect_propose(), (id, _, _) => [Answered(id, stored()), Answered(id, Err(ProposalError::Unknown))]);
        answer!(replies, log.expect_seal(), () => [SealFinished]);
        log.expect_fill().return_const(LogFill { bytes: 1000, ..LogFill::default() });
        log.expect_topic_ages().returning(Vec::new);
        let proposals = PendingProposals::new(Origin { node: NodeId(1), boot: 1 });
        TopicsSubsystem { log: Box::new(log), proposals, chunk_bytes: 1000 }
    })
    .messages(|_| ROLES.map(Role))
    .messages(|machine| {
        let event = QueuedEvent { record: "x".into(), received_at: Duration::ZERO, reply: None, permit: None };
        machine.subsystem().proposals.is_empty().then_some(Publish(event))
    })
    .distinguish(|machine| (machine.subsystem().proposals.is_empty(), machine.subsystem().proposals.has_waiting()))
    .run()
}
