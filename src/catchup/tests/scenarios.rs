//! Scenarios for the catch-up state machine, and for the machine that fetches one chunk. Each
//! returns a trace of the transitions and I/O calls, which is compared with a file in `snapshots/`.

use std::time::Duration;

use nightdesk_actors::Reply;
use nightdesk_states::{Rig, Trace};

use super::{
    Bench, CatchUpGoal, CatchUpMessage, Comparison, FetchError, FetchId, Source, requirement,
};
use crate::catalog::tests::entry;
use crate::catalog::{Catalog, SealedKeys};
use crate::catchup::chunk_fetch::{ChunkFetch, FetchMessage};
use crate::consensus::OfferedSnapshot;
use crate::model::{EntryKind, LogIndex, NodeId, Vote};
use crate::storage::Checkpoint;

crate::scenarios::scenarios!(
    chunks_are_handed_on_in_order,
    a_snapshot_comes_before_mending_but_never_into_an_install,
    mending_that_fails_is_tried_ever_more_slowly,
    the_scrub_keeps_its_pace
);

const SECOND: Duration = Duration::from_secs(1);

/// The message for a snapshot that the leader offers.
pub(in crate::catchup) fn snapshot() -> CatchUpMessage {
    let mut catalog = Catalog::default();
    catalog.apply(&entry(9, EntryKind::Seal, ""), &SealedKeys::new()).unwrap();
    let vote = Vote { term: 1, leader: NodeId(1), committed: true };
    let snapshot =
        OfferedSnapshot { vote, checkpoint: Checkpoint::of(&catalog).unwrap(), chunks: Vec::new() };
    CatchUpMessage::Begin(CatchUpGoal::Snapshot(snapshot.into(), Reply::channel().0))
}

fn chunks_are_handed_on_in_order() -> Trace {
    let mut bench = Bench::fetching([0, 7], &[10], Vec::new());
    bench.step(|_, _| None);
    bench.step(|_, chunk| (chunk == 7).then_some(Ok(())));
    bench.step(|_, _| Some(Ok(())));
    bench.rig.send(CatchUpMessage::Finished(true)).trace()
}

fn a_snapshot_comes_before_mending_but_never_into_an_install() -> Trace {
    let mut bench = Bench::idle();
    let nothing_needed = || CatchUpMessage::Compared(Ok(Comparison::default()));
    bench
        .rig
        .send(CatchUpMessage::Begin(CatchUpGoal::Repair))
        .send(snapshot())
        .send(nothing_needed());
    bench.rig.send(snapshot()).send(CatchUpMessage::Finished(true)).advance(Duration::ZERO);
    bench
        .rig
        .send(nothing_needed())
        .send(CatchUpMessage::Finished(true))
        .advance(Duration::ZERO)
        .trace()
}

fn mending_that_fails_is_tried_ever_more_slowly() -> Trace {
    let mut bench = Bench::idle();
    bench.rig.send(CatchUpMessage::Begin(CatchUpGoal::Repair));
    for run in 1..3 {
        bench
            .rig
            .send(CatchUpMessage::Compared(Err("no peers".into())))
            .send(CatchUpMessage::Finished(false))
            .advance(SECOND * run as u32);
    }
    bench.rig.trace()
}

fn the_scrub_keeps_its_pace() -> Trace {
    let mut bench = Bench::idle();
    bench
        .rig
        .advance(SECOND)
        .send(CatchUpMessage::Scrubbed(Some((LogIndex(0), 32 << 20))))
        .advance(SECOND * 2);
    bench.rig.send(CatchUpMessage::Scrubbed(None)).advance(SECOND * 86_400).trace()
}

/// One chunk's fetch: the node has no local copy, the first peer times out, and the second peer
/// succeeds although verification is slow.
pub(crate) fn a_range() -> Trace {
    let mut rig = Rig::new(ChunkFetch {
        requirement: requirement(0),
        local_source: None,
        failed_peers: Vec::new(),
        failed_attempts: 0,
        received_bytes: 0,
        ended_attempt: None,
    });
    let assign = |source| FetchMessage::Assign(FetchId(1), source);
    rig.send(assign(Source::Local(false))).send(FetchMessage::Fetched(Err(FetchError::Absent)));
    rig.send(assign(Source::Peer(NodeId(1))))
        .advance(SECOND * 2)
        .send(FetchMessage::BytesReceived(9))
        .advance(SECOND * 4);
    rig.send(assign(Source::Peer(NodeId(2))))
        .send(FetchMessage::BytesReceived(0))
        .advance(SECOND * 9);
    rig.send(FetchMessage::Fetched(Ok(Vec::new()))).send(FetchMessage::QueuedForInstall).trace()
}

#[test]
fn a_range_goes_stale_and_is_reset() {
    insta::assert_snapshot!("a_range", a_range());
}
