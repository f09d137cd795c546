//! The inputs with which the explorer drives consensus.

use nightdesk_states::Exploration;

use super::ConsensusMessage::*;
use super::{Consensus, EngineState, EngineStatus, MockRaftEngine, VoterLogEnds};
use crate::exploration::{accept_calls, answer, explorer};
use crate::model::{LogId, LogIndex, NodeId};

pub(crate) fn explore() -> Exploration {
    let polled = |own| {
        let last = |index| Some(LogId { term: 1, leader: NodeId(2), index: LogIndex(index) });
        VotersPolled(VoterLogEnds {
            own: last(own),
            others: [(NodeId(2), last(5))].into(),
            silent: 0,
        })
    };
    explorer(move |replies| {
        let mut engine = MockRaftEngine::new();
        accept_calls!(engine: expect_publish_role, expect_campaign, expect_stop_abstaining);
        answer!(replies, engine.expect_start(), () => [Started(false), Started(true)]);
        answer!(replies, engine.expect_poll_voters(), () => [polled(4), polled(5)]);
        answer!(replies, engine.expect_compact_log(), (_, _) => [LogCompacted]);
        answer!(replies, engine.expect_shut_down(), () => [ShutDown]);
        Consensus { engine: Box::new(engine) }
    })
    .messages(|machine| {
        let states = [
            EngineState::Candidate,
            EngineState::Leader { has_applied_own_term: true, has_lease: true },
            EngineState::Follower { hears_leader: true },
        ];
        let statuses =
            states.map(|state| StatusChanged(EngineStatus { term: 1, leader: NodeId(2), state }));
        let all = statuses.into_iter().chain([Checkpointed { newer: LogIndex(9), older: None }]);
        (machine.postponed() == 0).then_some(all).into_iter().flatten()
    })
    .run()
}
