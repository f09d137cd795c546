//! Scenarios for the compaction states.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use parking_lot::Mutex;

use super::CompactionMessage::*;
use super::{Compaction, MockCompactionIo};
use crate::model::{LogIndex, Timestamp, limits};
use crate::storage::PurgeStatus;

const SECOND: Duration = Duration::from_secs(1);

crate::scenarios::scenarios!(
    the_leader_requests_a_compaction_in_time,
    a_purge_is_repeated_after_a_failure_and_after_a_download
);

fn started(is_leader: bool, status: PurgeStatus) -> (Rig<Compaction>, Arc<Mutex<PurgeStatus>>) {
    let (mut io, trace, status) =
        (MockCompactionIo::new(), Trace::new(), Arc::new(Mutex::new(status)));
    let (on_seal, on_purge, current) = (trace.clone(), trace.clone(), status.clone());
    io.expect_is_leader().return_const(is_leader);
    io.expect_status().returning(move || *current.lock());
    io.expect_seal()
        .returning(move |is_request| on_seal.note(format!("seal, as a request: {is_request}")));
    io.expect_purge().returning(move || on_purge.note("purge"));
    (Rig::with_trace(Compaction { io: Box::new(io) }, trace), status)
}

fn the_leader_requests_a_compaction_in_time() -> Trace {
    let (mut rig, status) =
        started(true, PurgeStatus { needed_since: Some(Timestamp(0)), ..PurgeStatus::default() });
    rig.advance(limits::COMPACTION_INTERVAL - SECOND);
    assert!(!rig.trace().to_string().contains("seal"));
    rig.trace().clear();
    rig.advance(SECOND);
    *status.lock() =
        PurgeStatus { requested: LogIndex(9), awaits_seal: true, ..PurgeStatus::default() };
    rig.send(SealEnded).advance(SECOND);
    *status.lock() =
        PurgeStatus { requested: LogIndex(9), is_ready: true, ..PurgeStatus::default() };
    rig.send(SealEnded).advance(SECOND).send(Purged).advance(SECOND).trace()
}

fn a_purge_is_repeated_after_a_failure_and_after_a_download() -> Trace {
    let (mut rig, status) = started(
        false,
        PurgeStatus { requested: LogIndex(9), is_ready: true, ..PurgeStatus::default() },
    );
    rig.advance(SECOND)
        .send(PurgeFailed)
        .advance(limits::COMPACTION_RETRY_DELAY)
        .send(Purged)
        .advance(SECOND);
    status.lock().downloads += 1;
    rig.advance(SECOND).trace()
}
