//! Tests the storage state machine against a mock of its I/O. Each scenario sends messages,
//! including the I/O's answers, and returns a trace of the transitions and I/O calls. The trace is
//! compared with the file of the same name in `snapshots/`.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};

use crate::catalog::tests::entry;
use crate::catalog::{Catalog, SealedKeys};
use crate::model::{EntryKind, LogIndex, NodeId, Vote};
use crate::storage::StorageMessage::{self, *};
use crate::storage::{
    Checkpoint, Installation, LogWrite, Maintenance, MockLogStorage, Reclaim, Replacement,
    SealedChunk, StorageSubsystem, SyncPolicy, WriteCallback, WriteJob,
};

crate::scenarios::scenarios!(
    writes_that_come_during_a_flush_share_the_next,
    periodic_syncs_within_its_period_and_a_vote_at_once,
    a_seal_and_a_deletion_wait_for_a_sync_under_any_policy,
    a_stop_writes_all_that_came_before_it,
    an_install_has_the_log_to_itself,
    a_write_that_finds_no_room_is_tried_again_before_later_ones,
    a_folder_that_cannot_be_used_ends_the_subsystem,
);

/// A machine that has just started. Its mock notes each call in the trace, except for checks of the
/// disk space.
fn recovering(policy: SyncPolicy) -> Rig<StorageSubsystem> {
    let mut log = MockLogStorage::new();
    let trace = Trace::new();
    log.expect_check_disk_space().return_const(());
    let [a, b, c, d, e, f, g] = std::array::from_fn(|_| trace.clone());
    log.expect_recover().once().returning(move || a.note("recover"));
    log.expect_flush().returning(move |jobs, sync| {
        b.note(format!("flush {jobs:?}{}", if sync { " and sync" } else { "" }))
    });
    log.expect_archive().returning(move |sealed| c.note(format!("archive {sealed:?}")));
    log.expect_run_maintenance().returning(move |task| d.note(format!("{task:?}")));
    log.expect_install().returning(move |it| f.note(format!("install {it:?}")));
    log.expect_handle_full_disk().returning(move || g.note("handle the full disk"));
    log.expect_close().returning(move || e.note("close"));
    Rig::with_trace(StorageSubsystem { log: Box::new(log), policy }, trace)
}

/// A machine that has recovered its log and is idle.
fn open(policy: SyncPolicy) -> Rig<StorageSubsystem> {
    let mut rig = recovering(policy);
    rig.send(Recovered);
    rig
}

fn write(write: LogWrite) -> StorageMessage {
    StorageMessage::Write(WriteJob { write, done: WriteCallback::new(|_| {}) })
}

/// A request to append one entry of events at `index`.
fn events(index: u64) -> StorageMessage {
    write(LogWrite::Append(vec![entry(index, EntryKind::Events, "")]))
}

fn writes_that_come_during_a_flush_share_the_next() -> Trace {
    open(SyncPolicy::Always)
        .send(events(1))
        .send(events(2))
        .send(events(3))
        .send(Flushed)
        .send(Flushed)
        .trace()
}

fn periodic_syncs_within_its_period_and_a_vote_at_once() -> Trace {
    let mut rig = open(SyncPolicy::Periodic);
    rig.send(events(1)).send(Flushed).advance(Duration::from_secs(3));
    rig.send(events(2)).send(Flushed).advance(Duration::from_secs(2)).send(Flushed);
    let vote = Vote { term: 2, leader: NodeId(1), committed: false };
    rig.send(write(LogWrite::Vote(vote))).send(Flushed).advance(Duration::from_secs(6)).trace()
}

fn a_seal_and_a_deletion_wait_for_a_sync_under_any_policy() -> Trace {
    let mut catalog = Catalog::default();
    let chunk = Arc::new(
        catalog.apply(&entry(0, EntryKind::Seal, ""), &SealedKeys::new()).unwrap().sealed.unwrap(),
    );
    let sealed = SealedChunk {
        chunk,
        checkpoint: Checkpoint::of(&catalog).unwrap(),
        catalog: Default::default(),
        _permit: None,
    };
    let mut rig = open(SyncPolicy::Os);
    rig.send(events(1)).send(Archive(sealed)).send(Flushed).send(Flushed);
    rig.send(StorageMessage::Maintain(Maintenance::Free(Reclaim::Whole(LogIndex(0)))))
        .send(Flushed)
        .trace()
}

fn a_stop_writes_all_that_came_before_it() -> Trace {
    let mut rig = open(SyncPolicy::Always);
    rig.send(events(1))
        .send(events(2))
        .dispatch(Event::Stop)
        .send(Flushed)
        .send(Flushed)
        .send(Closed)
        .trace()
}

fn a_folder_that_cannot_be_used_ends_the_subsystem() -> Trace {
    recovering(SyncPolicy::Always).dispatch(Event::Stop).send(Unusable).trace()
}

fn an_install_has_the_log_to_itself() -> Trace {
    let mut catalog = Catalog::default();
    catalog.apply(&entry(9, EntryKind::Seal, ""), &SealedKeys::new()).unwrap();
    let installation = Installation {
        replacement: Replacement::History(Checkpoint::of(&catalog).unwrap(), Vec::new()),
        done: WriteCallback(None),
    };
    let vote = write(LogWrite::Vote(Vote { term: 2, leader: NodeId(1), committed: false }));
    open(SyncPolicy::Always)
        .send(events(1))
        .send(Install(installation))
        .send(Flushed)
        .send(vote)
        .send(Installed)
        .trace()
}

fn a_write_that_finds_no_room_is_tried_again_before_later_ones() -> Trace {
    let mut rig = open(SyncPolicy::Os);
    let retry_delay = Duration::from_millis(100);
    let disk_full = || {
        DiskFull(vec![WriteJob {
            write: LogWrite::Append(vec![entry(1, EntryKind::Events, "")]),
            done: WriteCallback::new(|_| {}),
        }])
    };
    rig.send(events(1)).send(events(2)).send(disk_full()).advance(retry_delay).send(Flushed);
    rig.send(events(1))
        .send(disk_full())
        .dispatch(Event::Stop)
        .advance(retry_delay)
        .send(Closed)
        .trace()
}
