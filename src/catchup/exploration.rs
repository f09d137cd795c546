//! The inputs with which the explorer drives the catch-up, and the fetch of one chunk.

use std::sync::Arc;

use nightdesk_states::Exploration;

use super::CatchUpMessage::*;
use super::chunk_fetch::{ChunkFetch, FetchMessage, New, Parsed, Scheduled};
use super::tests::requirement;
use super::tests::scenarios::snapshot;
use super::{CatchUp, CatchUpGoal, Comparison, FetchError, FetchId, MockCatchUpIo, Source};
use crate::exploration::{accept_calls, answer, explorer};
use crate::model::NodeId;

fn one_chunk() -> Comparison {
    Comparison { requirements: vec![requirement(0)], ..Comparison::default() }
}

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockCatchUpIo::new();
        accept_calls!(io: expect_queue_for_install, expect_report_progress);
        answer!(replies, io.expect_finish(), (_) => [Finished(true), Finished(false)]);
        answer!(replies, io.expect_scrub(), (_) => [Scrubbed(None)]);
        let [compared, fetched] = [replies.clone(), replies.clone()];
        io.expect_compare().returning(move |_, until| {
            let results = [Ok(one_chunk()), Ok(Comparison::default()), Err("no peers".into())];
            compared.one_of_unless(until, results.map(Compared));
        });
        let fetch = Arc::<parking_lot::Mutex<nightdesk_states::CancelToken>>::default();
        let to_cancel = fetch.clone();
        io.expect_fetch().returning(move |id, _, _| {
            let results = [Ok(Vec::new()), Err(FetchError::Absent)];
            fetched.one_of_unless(fetch.lock().clone(), results.map(|it| Fetched(id, it)));
        });
        io.expect_cancel().returning(move |_| std::mem::take(&mut *to_cancel.lock()).cancel());
        CatchUp { io: Box::new(io), entropy: Arc::new(|| 0) }
    })
    .messages(|machine| (machine.postponed() == 0).then(snapshot))
    .messages(|_| [Begin(CatchUpGoal::Repair)])
    .run()
}

pub(crate) fn explore_fetch() -> Exploration {
    explorer(|_| ChunkFetch {
        requirement: requirement(0),
        local_source: None,
        failed_peers: Vec::new(),
        failed_attempts: 0,
        received_bytes: 0,
        ended_attempt: None,
    })
    // The queue sends each message only in the state that takes it.
    .messages(|it| {
        let sources = [Source::Local(false), Source::Peer(NodeId(1))];
        it.is_active::<New>()
            .then(|| sources.map(|it| FetchMessage::Assign(FetchId(1), it)))
            .into_iter()
            .flatten()
    })
    .messages(|it| {
        let progress = [
            FetchMessage::BytesReceived(9),
            FetchMessage::BytesReceived(0),
            FetchMessage::PeerIsResponding,
            FetchMessage::Fetched(Ok(Vec::new())),
            FetchMessage::Fetched(Err(FetchError::Absent)),
        ];
        it.is_active::<Scheduled>().then_some(progress).into_iter().flatten()
    })
    .messages(|it| it.is_active::<Parsed>().then_some(FetchMessage::QueuedForInstall))
    .run()
}
