//! The inputs with which the explorer drives the compaction subsystem.

use nightdesk_states::Exploration;

use super::CompactionMessage::*;
use super::{Compaction, MockCompactionIo};
use crate::exploration::{answer, explorer};
use crate::model::LogIndex;
use crate::storage::PurgeStatus;

pub(crate) fn explore() -> Vec<Exploration> {
    let explore = |is_leader: bool| {
        explorer(move |replies| {
            let mut io = MockCompactionIo::new();
            let status = PurgeStatus {
                requested: LogIndex(1),
                awaits_seal: true,
                is_ready: true,
                ..PurgeStatus::default()
            };
            io.expect_is_leader().return_const(is_leader);
            io.expect_status().return_const(status);
            answer!(replies, io.expect_seal(), (_) => [SealEnded]);
            answer!(replies, io.expect_purge(), () => [Purged, PurgeFailed]);
            Compaction { io: Box::new(io) }
        })
        .run()
    };
    vec![explore(true), explore(false)]
}
