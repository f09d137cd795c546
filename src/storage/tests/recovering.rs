//! Tests what a start does with a data folder after a crash, a power cut or damage. A torn last
//! write is cut off the log. Damage to data that was synced makes a single node refuse to start,
//! and makes a cluster member abstain from voting.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{all_entries, append, file_path, flip_bit, open};
use crate::catalog::tests::entry;
use crate::model::{Authority, ClusterId, Entry, EntryKind, LogIndex, NodeId, NodeIdentity, Vote};
use crate::storage::{Disk, MemoryDisk, RecordedDisk, SimulatedDisk, StorageError};

/// The size on disk of a `plain_entry`: its frame header and its data.
const FRAME_BYTES: u64 = 60 + 100;
/// The size of the header of a segment, which is a file of log entries.
const HEADER_BYTES: u64 = 24;

fn plain_entry(index: u64) -> Entry {
    entry(index, EntryKind::Events, vec![index as u8 + 1; 100])
}

fn vote(term: u64) -> Vote {
    Vote { term, leader: NodeId(1), committed: false }
}

/// A disk with a vote and three entries, each synced separately. Unless `stopped_cleanly` is true,
/// the `end` file that records a clean stop is removed.
async fn disk_with_three_entries(stopped_cleanly: bool) -> Arc<MemoryDisk> {
    let disk = Arc::new(MemoryDisk::default());
    let (system, store) = open(disk.clone()).await.unwrap();
    store.metadata.save_vote(vote(1)).await.unwrap();
    for index in 0..3 {
        append(&store, &[plain_entry(index)]).await;
    }
    system.stop().await.unwrap();
    if !stopped_cleanly {
        disk.remove("group-0/end").unwrap();
    }
    disk
}

/// Asserts that opening `disk` fails and changes no file's size. Returns the error's text.
async fn open_error(disk: &Arc<MemoryDisk>) -> String {
    let sizes = || {
        Vec::from_iter(
            disk.list("group-0")
                .unwrap()
                .iter()
                .map(|it| disk.open(&format!("group-0/{it}")).unwrap().len().unwrap()),
        )
    };
    let before = sizes();
    let error = open(disk.clone()).await.err().expect("it opened");
    assert_eq!(sizes(), before, "a folder that is refused stays as it was");
    error.to_string()
}

#[tokio::test]
async fn a_torn_last_write_of_any_length_is_cut_off_and_appends_continue() {
    for partial_bytes in 0..FRAME_BYTES {
        let disk = disk_with_three_entries(false).await;
        disk.open(&file_path(0, "log"))
            .unwrap()
            .set_len(HEADER_BYTES + 2 * FRAME_BYTES + partial_bytes)
            .unwrap();
        let (system, store) = open(disk.clone()).await.unwrap();
        assert_eq!(all_entries(&store).await, [plain_entry(0), plain_entry(1)]);
        assert_eq!(
            disk.list("group-0").unwrap().iter().any(|name| name.ends_with(".cut")),
            partial_bytes > 0
        );
        append(&store, &[plain_entry(2), plain_entry(3)]).await;
        system.stop().await.unwrap();
        assert_eq!(all_entries(&open(disk).await.unwrap().1).await.len(), 4);
    }
}

#[tokio::test]
async fn a_flipped_bit_in_what_was_synced_is_damage_and_nothing_is_cut() {
    // Without a clean stop, only a later frame proves that a frame was synced. So damage in the
    // last frame cannot be told from a torn write.
    for (stopped_cleanly, frames) in [(true, 3), (false, 2)] {
        for position in (0..HEADER_BYTES + frames * FRAME_BYTES).step_by(7) {
            let disk = disk_with_three_entries(stopped_cleanly).await;
            flip_bit(&*disk, &file_path(0, "log"), position);
            assert!(open_error(&disk).await.contains("00.log is damaged"), "byte {position}");
        }
    }
}

#[tokio::test]
async fn a_segment_that_is_cut_or_gone_after_a_clean_stop_is_damage() {
    let disk = disk_with_three_entries(true).await;
    disk.open(&file_path(0, "log")).unwrap().set_len(HEADER_BYTES + 2 * FRAME_BYTES).unwrap();
    assert!(open_error(&disk).await.contains("durable at byte 344"));
    disk.remove(&file_path(0, "log")).unwrap();
    assert!(open_error(&disk).await.contains("it is missing"));
}

#[tokio::test]
async fn one_intact_vote_file_is_enough_but_losing_every_copy_is_an_error() {
    let disk = disk_with_three_entries(true).await;
    for copy in ["group-0/vote-a", "group-0/vote-b"] {
        flip_bit(&*disk, copy, 20);
        let (system, store) = open(disk.clone()).await.unwrap();
        assert_eq!(store.metadata.vote(), Some(vote(1)));
        system.stop().await.unwrap();
    }
    flip_bit(&*disk, "group-0/vote-a", 20);
    disk.remove("group-0/vote-b").unwrap();
    disk.remove("group-0/identity").unwrap();
    assert!(open_error(&disk).await.contains("vote-b"));
}

#[tokio::test]
async fn a_folder_in_use_or_of_a_newer_format_is_refused() {
    let disk = disk_with_three_entries(true).await;
    let (system, _store) = open(disk.clone()).await.unwrap();
    assert!(matches!(open(disk.clone()).await, Err(StorageError::Locked(_))));
    system.stop().await.unwrap();
    disk.create("format").unwrap().write(0, b"3\n").unwrap();
    assert!(open_error(&disk).await.contains("of format 3"));
}

#[tokio::test]
async fn a_power_cut_at_any_step_leaves_the_log_of_before_that_call_or_after_it() {
    let disk = RecordedDisk::default();
    let (_system, store) = open(Arc::new(disk.clone())).await.unwrap();
    let other = |index| entry(index, EntryKind::Events, "of another leader");
    // After each call: the number of disk operations so far, the log, and the vote.
    let mut history = vec![(0, Vec::new(), None)];
    for call in 0..7 {
        match call {
            0 | 3 => store.metadata.save_vote(vote(call)).await.unwrap(),
            1 => {
                append(
                    &store,
                    &[
                        plain_entry(0),
                        plain_entry(1),
                        entry(2, EntryKind::Seal, ""),
                        plain_entry(3),
                    ],
                )
                .await
            }
            2 => append(&store, &[entry(4, EntryKind::Seal, ""), plain_entry(5)]).await,
            4 => store.log.truncate(LogIndex(1)).await.unwrap(),
            5 => append(&store, &[other(1)]).await,
            _ => append(&store, &[other(2), entry(3, EntryKind::Seal, "")]).await,
        }
        history.push((disk.steps(), all_entries(&store).await, store.metadata.vote()));
    }
    let mut rng = SmallRng::seed_from_u64(1);
    for pair in history.windows(2) {
        let [(from, before, old_vote), (to, after, new_vote)] = pair else { unreachable!() };
        let (shorter, longer) =
            if before.len() < after.len() { (before, after) } else { (after, before) };
        for step in (*from..=*to).flat_map(|step| [step; 4]) {
            let opened = open(Arc::new(disk.after_power_cut(step, &mut rng))).await;
            let (system, store) = opened.unwrap_or_else(|error| panic!("step {step}: {error}"));
            let found = all_entries(&store).await;
            let vote = store.metadata.vote();
            assert!(
                found.starts_with(shorter) && longer.starts_with(&found),
                "step {step}: {found:?}"
            );
            assert!(vote == *old_vote || vote == *new_vote, "step {step}");
            assert!(step < *to || (&found, vote) == (after, *new_vote), "step {step}: {found:?}");
            system.stop().await.unwrap();
        }
    }
}

#[tokio::test]
async fn entries_recovered_after_a_failed_sync_survive_a_power_cut() {
    let disk = SimulatedDisk::default();
    let start = async || open(Arc::new(disk.for_process(Arc::new(true.into())))).await.unwrap();
    let (system, store) = start().await;
    append(&store, &[plain_entry(0)]).await;
    disk.contents().fails_next_sync = true;
    store.log.append(vec![plain_entry(1)], drop);
    system.stopped().await.unwrap_err();
    for _ in 0..2 {
        let (system, store) = start().await;
        assert_eq!(all_entries(&store).await, [plain_entry(0), plain_entry(1)]);
        system.stop().await.unwrap();
        disk.contents().lose_power(&mut SmallRng::seed_from_u64(0));
    }
}

#[tokio::test]
async fn a_member_that_lacks_the_segment_after_a_seal_abstains() {
    let disk = disk_with_three_entries(true).await;
    let (system, store) = open(disk.clone()).await.unwrap();
    let alone = NodeIdentity::new(Authority([0; 32]), ClusterId(1), String::new());
    store
        .metadata
        .save_identity(NodeIdentity { voters: [store.metadata.node(), NodeId(1)].into(), ..alone })
        .await
        .unwrap();
    append(&store, &[entry(3, EntryKind::Seal, ""), plain_entry(4)]).await;
    system.stop().await.unwrap();
    [file_path(4, "log"), "group-0/end".into()].iter().for_each(|it| disk.remove(it).unwrap());
    assert!(open(disk).await.unwrap().1.metadata.is_abstaining());
}
